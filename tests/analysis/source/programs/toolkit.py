"""A library that keeps what it is given, two calls below its interface."""

__version__ = "1.2.3"


class _Queue:
    def __init__(self):
        self._waiting = []

    def _enqueue(self, job):
        self._waiting.append(job)  # stores 1010


class Engine:
    def __init__(self):
        self._queue = _Queue()

    def submit(self, payload):
        self._queue._enqueue({"payload": payload})


class Setting:
    def set(self, value):
        _VALUES[self] = value


_VALUES = {}
