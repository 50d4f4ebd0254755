"""Plants small leaks, and prints the cut and the advice of each as JSON.

The test runs a copy of this file from a checkout, and another from a site-packages folder. Each
function plants one leak around `data()`, and may return a function that does what the advice says.
"""

import asyncio
import atexit
import functools
import gc
import json
import signal
import sys
import tempfile
import types
import weakref

import numpy as np

import heapgraph

SIZE = 50_021
CASES, WATCHED, job = [], [], types.SimpleNamespace()


def case(plant):
    CASES.append(plant)
    return plant


def data():
    array = np.zeros(SIZE, "b")
    WATCHED.append(weakref.ref(array))
    return array


class Part:
    pass


class Slotted:
    __slots__ = ("__weakref__", "above")

    def __init__(self, above):
        self.above = above


class Whole:
    def __init__(self):
        self.table, self.parts = data(), []

    def step(self, *arguments):
        pass

    def steps(self):
        yield

    def add(self, part):
        self.parts.append(part)
        part.teacher = self

    def adopt(self, part):
        self.part = part
        part.whole = self

    def make_part(self):
        self.made = Slotted(self)

    def remember_frame(self):
        again = self  # noqa: F841
        self.where = sys._getframe()


@case
def member_points_back():
    Whole().add(Part())


@case
def members_of_two_classes_point_back():
    whole = Whole()
    whole.add(Part())
    whole.add(types.SimpleNamespace())


@case
def adopted_part_points_back():
    part = Part()
    part.first, part.second, part.third, part.fourth = range(4)
    Whole().adopt(part)


@case
def made_part_points_back():
    Whole().make_part()


@case
def part_with_the_memory_points_back():
    whole = Part()
    whole.by_name = {"only": Whole()}
    whole.by_name["only"].home = whole


@case
def later_line_points_back():
    above, below = Part(), Whole()
    above.first = below
    below.second = above


@case
def own_method():
    whole = Whole()
    whole.parts.append(whole.step)


@case
def own_closure():
    whole = Whole()
    whole.hooks = [lambda: whole]


@case
def own_generator():
    whole = Whole()
    whole.stream = whole.steps()
    next(whole.stream)


@case
def own_frame():
    Whole().remember_frame()


@case
def owner_in_a_handlers_arguments():
    whole = Whole()
    whole.handlers = {"done": [(print, (whole,), {})]}


@case
def cache_made_of_a_method():
    whole = Whole()
    whole.cached = functools.lru_cache(whole.step)


@case
def kept_member_points_back():
    Whole().add(part := Part())
    job.part = part


@case
def at_exit():
    atexit.register((whole := Whole()).step)
    handle = weakref.ref(whole)
    return lambda: atexit.unregister(handle().step)


@case
def argument_at_exit():
    atexit.register(len, data())
    return lambda: atexit.unregister(len)


@case
def signal_handler():
    signal.signal(signal.SIGUSR1, Whole().step)
    return lambda: signal.signal(signal.SIGUSR1, signal.SIG_DFL)


@case
def waiting_task():
    async def wait(whole):
        await asyncio.sleep(3600)

    job.loop = asyncio.new_event_loop()
    task = weakref.ref(job.loop.create_task(wait(Whole())))
    job.loop.run_until_complete(asyncio.sleep(0))

    def cancel():
        task().cancel()
        job.loop.run_until_complete(asyncio.sleep(0))
        job.loop.close()

    return cancel


def memoized(function):
    results = {}

    @functools.wraps(function)
    def wrapper(*arguments):
        return results.setdefault(arguments, function(*arguments))

    wrapper.cache_clear = lambda: results.clear()
    return wrapper


class Memoized:
    def __init__(self, function):
        self.results = {}
        functools.update_wrapper(self, function)

    def __get__(self, instance, owner):
        return functools.partial(self, instance) if instance else self

    def __call__(self, *arguments):
        return self.results.setdefault((arguments, ()), self.__wrapped__(*arguments))


class Cached(Whole):
    @Memoized
    def doubled(self):
        return 2

    @property
    @functools.cache  # noqa: B019
    def size(self):
        return 1

    @functools.lru_cache(maxsize=4)  # noqa: B019
    def scaled(self, factor):
        return factor

    @memoized
    def shifted(self, offset):
        return offset


@functools.cache
def unbounded(name):
    return data()


@functools.lru_cache(maxsize=4)
def bounded(name):
    return data()


@functools.cache
def only_once():
    return data()


@case
def self_in_an_unbounded_cache():
    assert Cached().size
    return lambda: Cached.size.fget.cache_clear()


@case
def self_in_a_bounded_cache():
    Cached().scaled(2)
    return lambda: Cached.scaled.cache_clear()


@case
def self_in_a_decorators_dict():
    Cached().shifted(2)
    return lambda: Cached.shifted.cache_clear()


@case
def self_in_a_decorating_objects_dict():
    Cached().doubled()
    return lambda: Cached.doubled.results.clear()


@case
def unbounded_cache():
    unbounded("a name")
    return lambda: unbounded.cache_clear()


@case
def bounded_cache():
    bounded(7)
    return lambda: bounded.cache_clear()


@case
def cached_constant():
    only_once()
    return lambda: only_once.cache_clear()


@case
def weak_value_has_its_key():
    job.notes, key, value = weakref.WeakKeyDictionary(), Part(), Whole()
    job.notes[key], value.subject = value, key
    return lambda: delattr(next(job.notes.values()), "subject")


@case
def weak_value_has_its_key_beside_the_memory():
    job.notes, key = weakref.WeakKeyDictionary(), Part()
    job.notes[key] = {1: [data()], 2: key.__repr__}
    return lambda: next(job.notes.values()).pop(2) and None


@case
def many_weak_values_have_their_keys():
    job.notes = weakref.WeakKeyDictionary()
    for key in (Part(), Part(), Part()):
        job.notes[key] = Whole()
        job.notes[key].subject = key
    return lambda: [delattr(value, "subject") for value in list(job.notes.values())]


@case
def weak_keys_pile_up():
    job.notes, job.seen = weakref.WeakKeyDictionary(), [Part()]
    job.notes[job.seen[0]] = data()
    return lambda: job.seen.clear()


class Store:
    def __init__(self):
        self._sessions = {}


class Tracked(Whole):
    everyone = []  # noqa: RUF012


@case
def entries_of_a_private_dict():
    job.state = {"engine": 1, "sessions": Store()}
    job.state["sessions"]._sessions.update({f"id-{number}": Whole() for number in range(3)})
    return lambda: job.state["sessions"]._sessions.clear()


@case
def only_entry_of_a_table():
    job.routes = {}
    job.routes["predict"] = Whole().step
    return lambda: job.routes.__delitem__("predict")


@case
def one_entry_of_a_mixed_table():
    job.routes = {"health": print, "version": 2}
    job.routes["predict"] = Whole().step
    return lambda: job.routes.__delitem__("predict")


@case
def class_keeps_its_instances():
    Tracked.everyone += [Tracked(), Tracked()]
    return lambda: Tracked.everyone.clear()


@case
def private_global():
    global _kept
    _kept = data()
    return lambda: globals().pop("_kept").size


@case
def default_argument(seen=[]):  # noqa: B006
    seen.append(data())
    return lambda: default_argument.__defaults__[0].clear()


def _named(name):
    job.holder = Part()
    setattr(job.holder, name, Whole())


for _name in ("teacher", "owner", "last", "weights", "_private"):
    CASES.append(functools.update_wrapper(functools.partial(_named, _name), _named))
    CASES[-1].__name__ = f"attribute_named_{_name}"


def answer(snapshot):
    found = snapshot.retainers(*(each for each in snapshot.storages() if each.nbytes == SIZE))
    return {
        "cut": sorted({reference.name for reference in found.cut}),
        "advice": " ".join(sorted({path.remedy or "" for path in found.paths if path.marked})),
        "freed": found.freed_bytes.get("cpu", 0) // SIZE,
        "text": str(found),
    }


def examine(plant, file):
    fix = plant()
    live = heapgraph.snapshot()
    live.save(file)
    found = answer(live)
    assert found == answer(heapgraph.load(file)), found["text"]
    assert found.pop("freed") == len(WATCHED), found["text"]
    fix() if fix else vars(job).clear()
    gc.collect()
    assert all(each() is None for each in WATCHED), found["text"]
    WATCHED.clear()
    vars(job).clear()
    return found


def main():
    gc.disable()
    with tempfile.TemporaryDirectory() as scratch:
        answers = {plant.__name__: examine(plant, f"{scratch}/saved") for plant in CASES}
    variable = data()  # noqa: F841
    answers["running_variable"] = answer(heapgraph.snapshot())
    print(json.dumps(answers))
