"""Shares one entry of gc.callbacks among all watchers, and ends them when the interpreter exits."""

import atexit
import gc
import logging
from dataclasses import dataclass
from typing import Any

from heapgraph._guard import guarded
from heapgraph.adapters.registry import ADAPTERS
from heapgraph.capture._walker import CollectionHook
from heapgraph.capture.garbage_bounds import bound_freed, suspect_rules
from heapgraph.capture.walked import TraitRule
from heapgraph.system._process import collection_is_running
from heapgraph.watch.collection import UpcomingCollection
from heapgraph.watch.log import SafeCallback, logger
from heapgraph.watch.tensor_cycles import CycleCount, TensorCycleWatcher


@dataclass(frozen=True, eq=False)
class Subscription:
    """One registered watcher. If `cycles` is None, it is given the garbage objects themselves."""

    run: SafeCallback
    cycles: TensorCycleWatcher | None

    def cycle_counts(self) -> list[CycleCount]:
        return list(self.cycles.tallies.values()) if self.cycles else []


class Watch:
    """The handle of a watcher. Call it to stop watching."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    @property
    @guarded
    def counts(self) -> dict[str, int]:
        """How many times each reported cycle has occurred, by the name of its loop."""
        counts: dict[str, int] = {}
        for tally in self._subscription.cycle_counts():
            counts[tally.name] = counts.get(tally.name, 0) + tally.count
        return counts

    @guarded
    def __call__(self) -> None:
        WATCHERS.remove(self._subscription, logging.INFO)

    def __repr__(self) -> str:
        is_active = self._subscription in WATCHERS.subscriptions
        return f"<heapgraph watcher: {'call it to remove it' if is_active else 'removed'}>"


class WatcherRegistry:
    """Runs the watchers before each collection.

    A collection can start while any lock is held, so nothing that runs inside one takes a lock.
    """

    def __init__(self) -> None:
        self.subscriptions: list[Subscription] = []
        self._hook = CollectionHook(self._find_rules, self._run_watchers)
        self._rules: list[TraitRule] = []
        self._ends_at_exit = False

    def add(self, run: SafeCallback, cycles: TensorCycleWatcher | None) -> Watch:
        """Register a watcher to run before each garbage collection, and return its handle."""
        subscription = Subscription(run, cycles)
        self.subscriptions.append(subscription)
        self._update_hook()
        if not self._ends_at_exit:
            self._ends_at_exit = True
            atexit.register(self._collect_and_stop_at_exit)
        return Watch(subscription)

    def remove(self, subscription: Subscription, level: int) -> None:
        """Unregister a watcher, and log at `level` how often each repeated cycle has occurred."""
        try:
            self.subscriptions.remove(subscription)
        except ValueError:
            return
        self._update_hook()
        for tally in subscription.cycle_counts():
            if tally.count > 1:
                logger.log(level, "%s", str(tally))

    def _update_hook(self) -> None:
        """Arm or disarm the collector's hook, and allocation history, to suit the watchers."""
        devices = [each.cycles.device for each in self.subscriptions if each.cycles]
        self._hook.wants_garbage = len(devices) < len(self.subscriptions)
        if self.subscriptions:
            self._hook.arm(tuple(adapter.module for adapter in ADAPTERS if devices))
        else:
            self._hook.disarm()
        if not collection_is_running():  # else allocation history waits for the next change
            for adapter in ADAPTERS:
                adapter.keep_history(devices)

    @guarded
    def _find_rules(self) -> list[TraitRule] | None:
        """Return the rules for types that may hold tensors; None during a library's import."""
        if any(adapter.is_being_imported() for adapter in ADAPTERS):
            return None
        self._rules = suspect_rules(ADAPTERS)
        return self._rules

    @guarded
    def _run_watchers(
        self, generation: int, garbage: list[Any], suspects: list[Any], *tables: bytes
    ) -> None:
        """Hand the garbage that a collection is about to free to each watcher."""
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

    def _collect_and_stop_at_exit(self) -> None:
        """Collect and end all watchers: Python's last collection comes after logging has ended."""
        if self.subscriptions:
            gc.collect()
        for subscription in list(self.subscriptions):
            self.remove(subscription, logging.WARNING)


WATCHERS = WatcherRegistry()
