"""The forecast of a collection, with gc.DEBUG_SAVEALL as the oracle. It needs no torch."""

import gc
import random
import signal

import pytest
from support import Box, collector_off

import heapgraph

pytestmark = pytest.mark.usefixtures("no_garbage")


def suspended(neighbours):
    """From 3.14 the value stack only borrows its references to `neighbours`."""
    print(neighbours, neighbours, (yield))


def tangle(rng, pool, kinds):
    """Adds small knots of objects, ties a few to others, and lets go of most."""
    for _ in range(30):
        knot = [(rng.choice(kinds)(links), links) for links in ([], [], [])]
        pool += knot
        for ends in (knot, knot, knot, pool):
            rng.choice(knot)[1].append(rng.choice(ends)[0])
    pool[:] = [entry for entry in pool if rng.random() < 0.3]


def started(links):
    generator = suspended(links)
    next(generator)
    return generator


@pytest.mark.parametrize("generators", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_the_list_is_what_the_collector_finds(seed, generators, thawed):
    rng, pool, foreseen, total = random.Random(seed), [], set(), 0
    kinds = [lambda x: (x,), lambda x: Box(links=x), lambda x: {1: x}, lambda x: lambda: x]
    with collector_off():
        remove = heapgraph.observe_garbage(lambda garbage: foreseen.update(map(id, garbage)))
        try:
            for generation in (0, 0, 1, 0, 1, 0, 2):
                tangle(rng, pool, kinds + [started] * generators)
                foreseen.clear()
                gc.set_debug(gc.DEBUG_SAVEALL)
                gc.collect(generation)
                gc.set_debug(0)
                found = set(map(id, gc.garbage))
                # A generator's finalizer frees some of the garbage before the oracle saves it.
                assert found <= foreseen if generators else found == foreseen
                assert not any(id(part) in foreseen for entry in pool for part in entry)
                total += len(found)
                gc.garbage.clear()
        finally:
            gc.set_debug(0)
            remove()
    assert total > 100


def test_what_a_dead_generator_only_borrows_is_not_garbage():
    alive, seen = [], []
    with collector_off():
        cycle = [suspended(alive)]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        remove = heapgraph.observe_garbage(lambda garbage: seen.extend(map(id, garbage)))
        gc.collect(0)
        remove()
    assert len(seen) == 2 and id(alive) not in seen


def test_objects_come_intact_and_are_freed_by_the_same_collection():
    events = []

    class Mortal:
        def __del__(self):
            events.append("finalized")

    def observer(garbage):
        events.extend(thing.name for thing in garbage if type(thing) is Mortal)

    with collector_off():
        remove = heapgraph.observe_garbage(observer)
        mortal = Mortal()
        mortal.name, mortal.me = "seen", mortal
        del mortal
        gc.collect(0)
        remove()
    assert events == ["seen", "finalized"] and not gc.garbage and not gc.get_debug()


def test_an_observer_may_remove_itself_without_disturbing_other_callbacks():
    phases = []

    def theirs(phase, _):
        phases.append(phase)

    with collector_off():
        before = list(gc.callbacks)
        remove = heapgraph.observe_garbage(lambda _: remove())
        gc.callbacks.append(theirs)
        cycle = []
        cycle.append(cycle)
        del cycle
        gc.collect(0)
        gc.callbacks.remove(theirs)
        gc.collect(0)
    assert phases == ["start", "stop"] and gc.callbacks == before


def test_ctrl_c_inside_an_observer_reaches_the_program(program):
    result = program("interrupted_observer")
    assert (result.stdout, result.stderr) == ("interrupted\n", "")


@pytest.mark.parametrize("function", [heapgraph.observe_garbage, heapgraph.observe_tensor_cycles])
def test_a_callback_must_be_callable(function):
    with pytest.raises(TypeError, match="must be callable, not a list"):
        function([])


def test_what_a_doomed_generator_only_borrows_is_not_doomed():
    from heapgraph.capture._walker import CollectionHook

    class Suspect:
        pass

    def suspended(borrowed, box):
        print(borrowed, (yield))

    suspects, living = [], Suspect()
    hook = CollectionHook(lambda: [(Suspect, 0, False)], lambda *found: suspects.extend(found[2]))
    hook.arm(("sys",))
    box = [Suspect()]
    box.append(suspended(living, box))
    next(box[1])
    del box
    gc.collect()
    hook.disarm()
    assert [suspect is living for suspect in suspects] == [False]


def test_an_observer_can_use_signals_like_any_other_code():
    heard = []

    def observer(_):
        before = signal.signal(signal.SIGINT, lambda *_: heard.append("signal"))
        signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, before)

    with collector_off():
        remove = heapgraph.observe_garbage(observer)
        cycle = []
        cycle.append(cycle)
        del cycle
        gc.collect(0)
        remove()
    assert heard == ["signal"]
