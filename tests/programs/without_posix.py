"""Removes the names that Windows lacks, then imports heapgraph and reads a file in every way."""

import importlib
import os
import select
import signal
import sys

# These look for the names themselves, and know Windows by other signs.
for module in ("concurrent.futures.thread", "logging", "networkx", "numpy", "random", "rich"):
    importlib.import_module(module)
MISSING = {
    os: "fork register_at_fork sysconf chown getuid geteuid set_blocking O_NONBLOCK",
    select: "poll epoll",
    signal: "SIGUSR1 SIGUSR2 SIGKILL SIGSTOP SIGALRM SIGPIPE siginterrupt pthread_sigmask",
}
for module, names in MISSING.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(dict.fromkeys(["resource", "fcntl", "posix", "termios", "pwd", "torch"]))

main, file = importlib.import_module("heapgraph.cli.main").main, sys.argv[1]
for command in (["summary"], ["retainers"], ["cycles"], ["diff", file], ["report", "-o", "a.html"]):
    assert main([*command, file]) == 0
for output in ("a.dot", "a.heapsnapshot", "a.heapgraph"):
    assert main(["export", file, "-o", output]) == 0
