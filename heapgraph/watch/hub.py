"""Shares one entry of gc.callbacks among all watchers, and ends them when the interpreter exits."""

import atexit
import gc
import logging
from typing import Any

from heapgraph._devices import device_matches
from heapgraph.capture._walker import CollectionHook
from heapgraph.capture.findings import TraitRule
from heapgraph.capture.pytorch.api import Api
from heapgraph.capture.pytorch.history import CudaHistory
from heapgraph.capture.pytorch.stakes import LIBRARY, finished_torch, stakes, suspect_rules
from heapgraph.watch.forecast import Forecast
from heapgraph.watch.log import Guarded, logger
from heapgraph.watch.tensor_cycles import TensorCycles


class Watch:
    """Call it to stop watching."""

    def __init__(self, run: Guarded, cycles: TensorCycles | None) -> None:
        self._run, self._cycles = run, cycles

    @property
    def counts(self) -> dict[str, int]:
        """How many times each reported cycle has occurred, by the name of its loop."""
        counts: dict[str, int] = {}
        for tally in list(self._cycles.tallies.values()) if self._cycles else ():
            counts[tally.name] = counts.get(tally.name, 0) + tally.count
        return counts

    def __call__(self) -> None:
        HUB.remove(self, logging.INFO)

    def __repr__(self) -> str:
        state = "call it to remove it" if self in HUB.watches else "removed"
        return f"<heapgraph watcher: {state}>"


class Hub:
    """Takes no lock, since a collection can start while any lock is held."""

    def __init__(self) -> None:
        self.watches: list[Watch] = []
        self._hook = CollectionHook(LIBRARY, self._find_rules, self._handle)
        self._history = CudaHistory()
        self._api: Api | None = None
        self._ends_at_exit = False

    def add(self, watch: Watch) -> Watch:
        self.watches.append(watch)
        self._update()
        if not self._ends_at_exit:
            self._ends_at_exit = True
            atexit.register(self._exit)
        return watch

    def remove(self, watch: Watch, level: int) -> None:
        try:
            self.watches.remove(watch)
        except ValueError:
            return
        self._update()
        for tally in list(watch._cycles.tallies.values()) if watch._cycles else ():
            if tally.count > 1:
                logger.log(level, "%s", str(tally))

    def _update(self) -> None:
        self._hook.wants_garbage = any(watch._cycles is None for watch in self.watches)
        self._find_rules()
        if self.watches:
            self._hook.arm()
        else:
            self._hook.disarm()

    def _find_rules(self) -> list[TraitRule] | None:
        """Also the moment to see to CUDA's history, as torch may be imported after a watcher."""
        api = self._api = finished_torch()
        if api is None:
            return None
        devices = [watch._cycles.device for watch in self.watches if watch._cycles]
        if any(device_matches("cuda", device and device.partition(":")[0]) for device in devices):
            self._history.start(api)
        else:
            self._history.stop()
        return suspect_rules(api) if devices else []

    def _handle(
        self, generation: int, garbage: list[Any], suspects: list[Any], *tables: bytes
    ) -> None:
        try:
            at_stake = stakes(self._api, suspects) if self._api and suspects else []
            for watch in list(self.watches):
                if garbage and watch._cycles is None:
                    watch._run(list(garbage))
        finally:  # from here on it is garbage again
            garbage.clear()
            suspects.clear()
        if at_stake:
            forecast = Forecast(generation, at_stake, *tables)
            for watch in list(self.watches):
                if watch._cycles is not None:
                    watch._run(forecast)

    def _exit(self) -> None:
        """The interpreter's own last collection comes after logging and threads have ended."""
        if self.watches:
            gc.collect()
        for watch in list(self.watches):
            self.remove(watch, logging.WARNING)


HUB = Hub()
