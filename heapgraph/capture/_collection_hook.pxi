# Part of _walker.pyx: the cycle watcher's entry in gc.callbacks.

from cpython.exc cimport PyErr_SetInterrupt
from cpython.module cimport PyImport_GetModuleDict

import gc


cdef extern from "forecast.h":
    ctypedef struct HgDoomedObject:
        int64_t address

    ctypedef struct HgForecast:
        HgVector objects, suspects, references
        size_t garbage_count

    bint hg_forecast(int generation, object rules, HgForecast *forecast)
    void hg_forecast_free(HgForecast *forecast)


cdef bytes _contents(HgVector vector):
    return vector.data[:vector.used] if vector.used else b""


cdef object _doomed(HgForecast *forecast, size_t at):
    return <object><PyObject *><uintptr_t>(<HgDoomedObject *>forecast.objects.data)[at].address


cdef class CollectionHook:
    """Calls `handle` before each collection that will free something of interest.

    Otherwise it runs no bytecode. Bytecode would run the handler of a signal that came during the
    collection, and the collector would swallow the KeyboardInterrupt.

    `find_rules` names the types of interest, and is asked once `library` is imported. `handle` gets
    the generation, the garbage if `wants_garbage`, the suspects, and the tables of forecast.h.
    """

    cdef public bint wants_garbage
    cdef bint armed, collecting, interrupted
    cdef list rules
    cdef object library, find_rules, handle, callbacks

    def __init__(self, library, find_rules, handle):
        self.library, self.find_rules, self.handle = library, find_rules, handle
        self.callbacks = gc.callbacks

    def arm(self):
        self.armed, self.rules = True, None
        if self not in self.callbacks:
            self.callbacks.append(self)

    def disarm(self):
        self.armed = False
        # The collector is going through the list by index, and would skip the next callback.
        while not self.collecting and self in self.callbacks:
            self.callbacks.remove(self)

    def __call__(self, phase, info):
        self.collecting = phase == "start"
        if self.collecting and self.armed:
            try:
                self.look_ahead(info["generation"])
            except KeyboardInterrupt:
                self.interrupted = True
        elif not self.collecting:
            if not self.armed and self.callbacks[len(self.callbacks) - 1 :] == [self]:
                self.callbacks.pop()
            if self.interrupted:
                self.interrupted = False
                PyErr_SetInterrupt()

    cdef look_ahead(self, int generation):
        if self.rules is None and self.library in <dict>PyImport_GetModuleDict():
            self.rules = self.find_rules()
        cdef list rules = self.rules or [], garbage = [], suspects = []
        if not rules and not self.wants_garbage:
            return
        cdef HgForecast forecast
        cdef size_t at
        memset(&forecast, 0, sizeof(forecast))
        try:
            if not hg_forecast(generation, rules, &forecast):
                raise MemoryError("not enough memory to watch this collection")
            for at in range(forecast.garbage_count if self.wants_garbage else 0):
                garbage.append(_doomed(&forecast, at))
            for at in range(forecast.suspects.used // sizeof(int64_t)):
                suspects.append(_doomed(&forecast, (<int64_t *>forecast.suspects.data)[at]))
            if not garbage and not suspects:
                return
            positions, objects = _contents(forecast.suspects), _contents(forecast.objects)
            references = _contents(forecast.references)
        finally:
            hg_forecast_free(&forecast)
        self.handle(generation, garbage, suspects, positions, objects, references)
