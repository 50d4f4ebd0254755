"""Shows the frames of an exception as they were when it was raised.

By the time a hook runs they have returned, and a traceback holds them. Every answer would then
blame the traceback, where the user wants to know which variable held the memory.
"""

import threading
from dataclasses import replace
from types import FrameType, TracebackType
from typing import NamedTuple

import numpy as np

from heapgraph._failures import is_our_frame
from heapgraph.adapters.out_of_memory import related_errors
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import KIND_MASK, ROOT_MASK, Flag, FrameColumn, Kind, Root, kinds
from heapgraph.system._process import instances_of
from heapgraph.system.cpython import thread_names


class UnwoundFrames(NamedTuple):
    """The frames that an exception has left, by address."""

    note: str
    hidden: list[int]  # its tracebacks, and heapgraph's own frames
    modules: dict[int, object]  # for each frame, the name of its module

    def add(self, traceback: TracebackType | None) -> None:
        """Add the frames of a traceback, and hide the traceback itself."""
        while traceback is not None:
            self.hidden.append(id(traceback))
            frame = traceback.tb_frame
            if is_our_frame(frame):
                self.hidden.append(id(frame))  # it was watching an operator
            else:
                self.modules[id(frame)] = frame.f_globals.get("__name__")
            traceback = traceback.tb_next


def frames_of_uncaught_error(error: BaseException) -> UnwoundFrames:
    """Collect the frames that an uncaught exception, and those related to it, have left."""
    note = f"Taken at an uncaught {type(error).__name__}, whose frames are shown as still running."
    unwound = UnwoundFrames(note, [], {})
    for each in related_errors(error):
        unwound.add(each.__traceback__)
    return unwound


def frames_of_caught_error(frame: FrameType) -> UnwoundFrames | None:
    """Collect the frames that a new exception has left on its way to `frame`, if any.

    The oldest supported Python makes the exception object only once a frame catches it, and has yet
    to give it its traceback. Later ones make it where it is raised, and this finds nothing.
    """
    handled = {id(each.__traceback__) for each in instances_of(BaseException)}
    note = "The frames that the error had left are shown as still running."
    unwound = UnwoundFrames(note, [], {})
    for traceback in instances_of(TracebackType):
        is_here = traceback.tb_frame is frame and traceback.tb_lasti == frame.f_lasti
        if is_here and id(traceback) not in handled:
            unwound.hidden.append(id(traceback))
            unwound.add(traceback.tb_next)
    return unwound if unwound.modules else None


def with_frames_running(graph: Graph, unwound: UnwoundFrames) -> Graph:
    """Return a graph in which an exception's frames are roots, and its tracebacks are hidden."""
    name = thread_names().get(threading.get_ident())
    threads = graph.frames[:, FrameColumn.THREAD]
    thread = next((text for text in threads.tolist() if graph.string(text) == name), 0)
    note, addresses, modules = unwound
    flags, names = graph.flags.copy(), graph.names.copy()
    hidden = graph.nodes_at(addresses)
    flags[hidden[hidden >= 0]] = Flag.HIDDEN

    libraries, frames = set(graph.facts.libraries), graph.nodes_at(modules)
    is_library = [type(m) is str and m.partition(".")[0] in libraries for m in modules.values()]
    roots = np.where(is_library, Root.LIBRARY_FRAME, Root.USER_FRAME).astype(np.uint8)[frames >= 0]
    frames = frames[frames >= 0]
    flags[frames] = flags[frames] & ~np.uint8(ROOT_MASK) | roots
    edges = graph.edges_of(frames)
    dead = edges[graph.is_kind(edges, kinds(Kind.DEAD_VARIABLE))]
    names[dead] = names[dead] & ~np.uint32(KIND_MASK) | np.uint32(Kind.VARIABLE)

    added = np.column_stack([frames, np.full_like(frames, thread)]).astype(graph.frames.dtype)
    rows = np.concatenate([graph.frames, added])
    facts = replace(graph.facts, notes=[*graph.facts.notes, note], caller=-1)
    rows = rows[np.argsort(rows[:, FrameColumn.NODE])]
    return replace(graph, flags=flags, names=names, frames=rows, facts=facts).seal()
