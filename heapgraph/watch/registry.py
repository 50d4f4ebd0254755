"""Shares one entry of gc.callbacks among all watchers, and ends them when the interpreter exits."""

import atexit
import gc
import logging
from dataclasses import dataclass
from typing import Any

from heapgraph._guard import guarded
from heapgraph.adapters.registry import ADAPTERS
from heapgraph.capture._walker import CollectionHook, collection_is_running
from heapgraph.capture.doomed import bound_freed, suspect_rules
from heapgraph.capture.walked import TraitRule
from heapgraph.watch.collection import UpcomingCollection
from heapgraph.watch.log import Logged, logger
from heapgraph.watch.tensor_cycles import Tally, TensorCycles


@dataclass(frozen=True, eq=False)
class Subscription:
    """One watcher. Without `cycles` it is given the garbage itself."""

    run: Logged
    cycles: TensorCycles | None

    def tallies(self) -> list[Tally]:
        return list(self.cycles.tallies.values()) if self.cycles else []


class Watch:
    """Call it to stop watching."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    @property
    @guarded
    def counts(self) -> dict[str, int]:
        """How many times each reported cycle has occurred, by the name of its loop."""
        counts: dict[str, int] = {}
        for tally in self._subscription.tallies():
            counts[tally.name] = counts.get(tally.name, 0) + tally.count
        return counts

    @guarded
    def __call__(self) -> None:
        HUB.remove(self._subscription, logging.INFO)

    def __repr__(self) -> str:
        state = "call it to remove it" if self._subscription in HUB.subscriptions else "removed"
        return f"<heapgraph watcher: {state}>"


class Hub:
    """Runs the watchers before each collection.

    A collection can start while any lock is held, so nothing that runs inside one takes a lock.
    """

    def __init__(self) -> None:
        self.subscriptions: list[Subscription] = []
        self._hook = CollectionHook(self._find_rules, self._handle)
        self._rules: list[TraitRule] = []
        self._ends_at_exit = False

    def add(self, run: Logged, cycles: TensorCycles | None) -> Watch:
        subscription = Subscription(run, cycles)
        self.subscriptions.append(subscription)
        self._update()
        if not self._ends_at_exit:
            self._ends_at_exit = True
            atexit.register(self._exit)
        return Watch(subscription)

    def remove(self, subscription: Subscription, level: int) -> None:
        try:
            self.subscriptions.remove(subscription)
        except ValueError:
            return
        self._update()
        for tally in subscription.tallies():
            if tally.count > 1:
                logger.log(level, "%s", str(tally))

    def _update(self) -> None:
        devices = [each.cycles.device for each in self.subscriptions if each.cycles]
        self._hook.wants_garbage = len(devices) < len(self.subscriptions)
        if self.subscriptions:
            self._hook.arm(tuple(adapter.module for adapter in ADAPTERS if devices))
        else:
            self._hook.disarm()
        if not collection_is_running():  # else the history stays as it is until the next change
            for adapter in ADAPTERS:
                adapter.keep_history(devices)

    @guarded
    def _find_rules(self) -> list[TraitRule] | None:
        if any(adapter.is_being_imported() for adapter in ADAPTERS):
            return None
        self._rules = suspect_rules(ADAPTERS)
        return self._rules

    @guarded
    def _handle(
        self, generation: int, garbage: list[Any], suspects: list[Any], *tables: bytes
    ) -> None:
        try:
            bounds = bound_freed(ADAPTERS, self._rules, suspects) if suspects else []
            for subscription in list(self.subscriptions):
                if garbage and subscription.cycles is None:
                    subscription.run(list(garbage))
        finally:  # from here on it is garbage again
            garbage.clear()
            suspects.clear()
        if bounds:
            collection = UpcomingCollection(generation, bounds, *tables)
            for subscription in list(self.subscriptions):
                if subscription.cycles is not None:
                    subscription.run(collection)

    def _exit(self) -> None:
        """The interpreter's own last collection comes after logging and threads have ended."""
        if self.subscriptions:
            gc.collect()
        for subscription in list(self.subscriptions):
            self.remove(subscription, logging.WARNING)


HUB = Hub()
