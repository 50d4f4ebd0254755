"""Stores arrays through helpers and libraries. Each array is known by its size in bytes."""

import atexit
import contextlib
import contextvars
import functools
import logging

import numpy
import toolkit


def array(nbytes):
    return numpy.zeros(nbytes, numpy.uint8)


class Tracker:
    def __init__(self):
        self.series, self.plain, self._recent = {}, [], []

    def log(self, name, value):
        self.series.setdefault(name, []).append(value)  # stores 1001 1002 1003 1004

    def log_twice_removed(self, name, value):
        self.log(name, value)

    def push(self, value):
        self.plain.append(value)  # stores 1005

    @property
    def recent(self):
        return self._recent

    def note(self, value):
        self.recent.append(value)  # stores 1006

    def forget(self):
        self.plain = [each for each in self.plain if each is not None]
        self.plain = self.plain[-100:]


class Printer:
    def log(self, name, value):
        return name, value


class Saver:
    def __init__(self):
        self.weights = array(1020)
        atexit.register(self.save)  # stores 1020

    def save(self):
        pass


class Keeping(logging.Handler):
    def __init__(self):
        super().__init__()
        self.records = []

    def emit(self, record):
        self.records.append(record)  # stores 1023


@functools.cache  # stores 1021
def embed(text):
    return array(1021)


def by_key():
    FIRST.log("loss", array(1001))  # passes 1001
    FIRST.log("entropy", array(1002))  # passes 1002
    Printer().log("loss", array(1))


def by_receiver():
    SECOND.log("loss", array(1003))  # passes 1003


def through_two_calls():
    FIRST.log_twice_removed("far", array(1004))  # passes 1004


def by_type():
    FIRST.push("text")
    FIRST.push(1.5)
    FIRST.push(array(1005))  # passes 1005
    FIRST.forget()


def pool():
    return POOL


def through_getters():
    FIRST.note(array(1006))  # passes 1006
    pool()["direct"] = array(1007)  # stores 1007
    found = pool()
    try:
        found[len(found)] = [array(1008)]  # stores 1008
    except MemoryError:
        found[len(found)] = [array(1)]


def through_a_library():
    SETTING.set(array(1011))  # stores 1011
    OTHER_SETTING.set(array(1))
    ENGINE.submit(array(1010))  # passes 1010
    OTHER_ENGINE.submit(None)


def fail():
    payload = array(1025)  # noqa: F841
    raise CLOSED  # stores 1025


def through_a_shared_exception():
    with contextlib.suppress(OSError):
        fail()


def through_the_standard_library():
    Saver()
    embed("text")  # passes 1021
    REQUEST.set(array(1022))  # stores 1022
    logging.getLogger("other")
    logger = logging.getLogger("service")  # stores 1024
    logger.banner = array(1024)
    logger.propagate = False
    logger.addHandler(Keeping())
    logger.warning("got %s", array(1023))  # passes 1023


FIRST, SECOND = Tracker(), Tracker()
ENGINE, OTHER_ENGINE = toolkit.Engine(), toolkit.Engine()
POOL, SETTING, OTHER_SETTING = {}, toolkit.Setting(), toolkit.Setting()
CLOSED = OSError("closed")
REQUEST = contextvars.ContextVar("request")
TABLE = array(1030)  # stores 1030
