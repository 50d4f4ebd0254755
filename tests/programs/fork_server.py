"""Imports the modules that its arguments name, and runs each requested program in a fork.

A request is a line of JSON on stdin. The replies are two lines on stdout: the fork's pid, and its
return code. The fork ends as any interpreter does. See `forking.py` for the other side.
"""

import builtins
import json
import os
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader
from types import ModuleType

PAGE = os.sysconf("SC_PAGESIZE")
AROUND = 1 << 16  # what Linux maps around a page of a file that is read


def resident_file_pages():
    """An address in each stretch of the mapped files that is resident."""
    found = {}
    with open("/proc/self/maps") as maps, open("/proc/self/pagemap", "rb", 0) as pagemap:
        for span, access, _, _, inode, *_ in map(str.split, maps):
            if inode != "0" and access.startswith("r"):
                start, end = (int(each, 16) for each in span.split("-"))
                entries = os.pread(pagemap.fileno(), (end - start) // PAGE * 8, start // PAGE * 8)
                for address, flags in zip(range(start, end, PAGE), entries[7::8], strict=True):
                    if flags & 0x80:
                        found[start, address // AROUND] = address
    return list(found.values())


def touch(addresses):
    """Gives a fork its parent's `resident_file_pages()`, so that it is like a new process."""
    with open("/proc/self/mem", "rb", 0) as memory:
        for address in addresses:
            os.pread(memory.fileno(), 1, address)


def reply(number):
    os.write(1, b"%d\n" % number)


def next_request():
    """None once the test process has gone. This leaves nothing in `sys.stdin`'s buffer."""
    line = b""
    while not line.endswith(b"\n"):
        if not (more := os.read(0, 1 << 16)):
            return None
        line += more
    return json.loads(line)


def serve():
    """Returns only in a fork, with its request."""
    pages = resident_file_pages()
    reply(os.getpid())
    while request := next_request():
        if not (pid := os.fork()):
            touch(pages)
            return request
        reply(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def become(arguments, cwd, streams):
    """Sets up what `python ARGUMENTS` would have, and returns the program's code."""
    opened = [os.open(os.devnull, os.O_RDONLY), *(os.open(each, os.O_WRONLY) for each in streams)]
    reply(os.getpid())
    for number, descriptor in enumerate(opened):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    sys.orig_argv[sys.orig_argv.index(sys.argv[0]) :] = arguments
    if arguments[0] == "-c":
        sys.argv[:] = ["-c", *arguments[2:]]
        sys.path.insert(0, "")
        return compile(arguments[1], "<string>", "exec")
    sys.argv[:] = arguments
    path = os.path.abspath(arguments[0])
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    vars(MAIN).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec")


if __name__ == "__main__":
    if os.fork():  # some tests expect their own process to have no children
        os._exit(0)

    # To a snapshot, a module without a file is a library's, and so is its frame.
    sys.modules["fork_server"], MAIN = sys.modules["__main__"], ModuleType("__main__")
    sys.modules["__main__"] = MAIN
    vars(MAIN).update(__builtins__=builtins, __loader__=BuiltinImporter)
    del __file__, sys.path[0]
    for name in sys.argv[1:]:
        __import__(name)

    try:
        exec(become(**serve()), vars(MAIN))
    except BaseException as error:
        error.__traceback__ = error.__traceback__.tb_next
        raise
