"""Tells whether returning malloc's free space to the system would last.

A step takes the same space again each time that it runs. So trimming lasts only if no step is to
come, or if the steps have their memory on an accelerator.
"""

from heapgraph.analysis.host.causes import whole_amounts
from heapgraph.analysis.index.tensors import storages_of
from heapgraph.analysis.savings.program import MODULE, NameUse, ProgramCode
from heapgraph.analysis.savings.saving import Saving
from heapgraph.analysis.savings.training import Training
from heapgraph.analysis.source.places import StoredFunction
from heapgraph.graph.schema import HostFigure

# The most that a snapshot and its answers leave free in a process, in multiples of its size.
OWN_FREE_SPACE = 4
SUMMARY = "malloc has kept memory that was freed, and that no step is going to use again."
ADVICE = "Call ctypes.CDLL(None).malloc_trim(0) once, after the work that freed it."


def _is_in_working_loop(program: ProgramCode) -> bool:
    """Tell whether the user's code stands in a loop that does more than wait."""
    waiting = set(program.heap.rules.waiting_calls)
    for function in filter(program.is_users, program.lines):
        code = program.code(function)
        for line in program.lines[function]:
            here = [NameUse(function, at) for at, each in enumerate(code) if each.line == line]
            lines = {code[at].line for u in here for loop in program.loops_around(u) for at in loop}
            if program.calls_on(function, lines) - waiting - {"range"}:
                return True
    return False


def _has_steps_to_come(training: Training) -> bool:
    """Tell whether work that takes host memory may be repeated."""
    heap, program = training.heap, training.program
    if weights := heap.memory.bytes_of(storages_of(heap, training.weights)):
        return "cpu" in weights

    def is_called_back(function: StoredFunction) -> bool:
        """Tell whether other code may call a function again, as pytest calls the running test."""
        callers, is_running = program.calls_of(function), function in program.lines
        return callers.is_open or (is_running and not callers.uses and function.name != MODULE)

    return _is_in_working_loop(program) or any(map(is_called_back, program.users_functions()))


def lasting_trim(training: Training) -> Saving | None:
    """Describe the free space that the job has left in malloc's heaps, and will not use again."""
    heap, facts = training.heap, training.heap.graph.facts
    if facts.malloc != "glibc" or facts.earlier_snapshots < 0:
        return None
    own = facts.earlier_snapshots * OWN_FREE_SPACE * heap.graph.nbytes
    nbytes = facts.host.get(HostFigure.TRIMMABLE, 0) - own
    if nbytes < whole_amounts(heap).min_bytes or not training.program.is_running:
        return None
    if _has_steps_to_come(training):
        return None
    return Saving("cpu", nbytes, SUMMARY, ADVICE)
