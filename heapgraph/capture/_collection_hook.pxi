# Part of _walker.pyx: the cycle watcher's entry in gc.callbacks.

from cpython.exc cimport PyErr_CheckSignals
from cpython.module cimport PyImport_GetModuleDict

import gc


cdef extern from "garbage.h":
    ctypedef struct HgGarbageObject:
        int64_t address

    ctypedef struct HgGarbage:
        HgVector objects, suspects, references
        size_t garbage_count

    bint hg_predict_garbage(int generation, object rules, HgGarbage *found)
    void hg_garbage_free(HgGarbage *found)


cdef bytes _contents(HgVector vector):
    return vector.data[:vector.used] if vector.used else b""


cdef object _garbage_object(HgGarbage *found, size_t at):
    return <object><PyObject *><uintptr_t>(<HgGarbageObject *>found.objects.data)[at].address


cdef bint has_postponed = False  # an exception, since the hook last returned


cdef postpone(error):
    global has_postponed
    has_postponed = True
    # heapgraph's frames in its traceback would keep the garbage.
    if not _process.raise_after_collection(error.with_traceback(None)):
        raise error


cdef bint release_and_run_handlers() except -1:
    """Returns whether signals were held. What their handlers raise waits for the collection."""
    if not _process.release_signals():
        return False
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        postpone(error)
    return True


def call_with_signals(function, argument):
    cdef bint were_held = release_and_run_handlers()
    try:
        return function(argument)
    finally:
        if were_held:
            _process.hold_signals()


cdef class CollectionHook:
    """Calls `handle` before each collection that will free something of interest.

    Otherwise it runs no bytecode. The collector swallows exceptions, so signal handlers are held
    while it does, and what they raise afterwards is raised when the collection is over.

    `find_rules` names the types of interest. It is asked when another of the `libraries` has been
    imported, until it gives a list. `handle` gets the generation, the garbage if `wants_garbage`,
    the suspects, and the tables of garbage_edges.h.
    """

    cdef public bint wants_garbage
    cdef bint armed, collecting
    cdef list rules
    cdef tuple libraries
    cdef Py_ssize_t imported  # how many of the libraries the rules are for
    cdef object find_rules, handle, callbacks

    def __init__(self, find_rules, handle):
        self.find_rules, self.handle, self.callbacks = find_rules, handle, gc.callbacks

    def arm(self, tuple libraries):
        self.armed, self.libraries, self.rules, self.imported = True, libraries, [], 0
        if self not in self.callbacks:
            self.callbacks.append(self)

    def disarm(self):
        self.armed = False
        # The collector is going through the list by index, and would skip the next callback.
        while not self.collecting and self in self.callbacks:
            self.callbacks.remove(self)

    def __call__(self, phase, info):
        global has_postponed
        cdef bint holds_signals
        self.collecting = phase == "start"
        if self.collecting and self.armed:
            holds_signals = _process.hold_signals()
            try:
                self.look_ahead(info["generation"])
            except KeyboardInterrupt as error:
                postpone(error)
            finally:
                if holds_signals:
                    release_and_run_handlers()
                if has_postponed:  # the interpreter overlooks what is queued while signals are held
                    has_postponed = False
                    _process.schedule_signals()
        elif not self.collecting and not self.armed:
            if self.callbacks[len(self.callbacks) - 1 :] == [self]:
                self.callbacks.pop()

    cdef update_rules(self):
        cdef Py_ssize_t imported = 0
        for library in self.libraries:
            imported += library in <dict>PyImport_GetModuleDict()
        if imported != self.imported:
            rules = self.find_rules()
            if rules is not None:
                self.rules, self.imported = rules, imported

    cdef look_ahead(self, int generation):
        self.update_rules()
        cdef list rules = self.rules, garbage = [], suspects = []
        if not rules and not self.wants_garbage:
            return
        cdef HgGarbage found
        cdef size_t at
        memset(&found, 0, sizeof(found))
        try:
            if not hg_predict_garbage(generation, rules, &found):
                raise MemoryError("not enough memory to watch this collection")
            for at in range(found.garbage_count if self.wants_garbage else 0):
                garbage.append(_garbage_object(&found, at))
            for at in range(found.suspects.used // sizeof(int64_t)):
                suspects.append(_garbage_object(&found, (<int64_t *>found.suspects.data)[at]))
            if not garbage and not suspects:
                return
            positions, objects = _contents(found.suspects), _contents(found.objects)
            references = _contents(found.references)
        finally:
            hg_garbage_free(&found)
        self.handle(generation, garbage, suspects, positions, objects, references)
