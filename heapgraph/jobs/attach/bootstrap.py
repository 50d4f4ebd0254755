"""What the target's child runs first: it makes heapgraph importable, from the command.

The target may have no heapgraph, or another. So this is sent as code, and imports only what is
built in. The child asks and the command answers: a question is one of the letters below, and then
its data.
"""

import builtins
import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MODULE = b"M"  # and its name, for what `supplies.describe_module` gives
EXTENSION = b"X"  # and a module's name, for the bytes of its file
LIBRARY = b"L"  # and the name of one that an extension needs, likewise
MORE = b"+"  # for the next piece of a long answer
WRITE = b"W"  # and a piece of the snapshot's file
DONE = b"D"  # and the process's rank
FAILED, TRY_AGAIN = b"F", b"T"  # and the reason, a zero, and any traceback
REFUSED = b"R"  # and why no attempt can succeed

PACKAGE = "heapgraph"
THEIRS = f"{PACKAGE}._of_the_job"  # under which the job's own heapgraph is kept meanwhile
posix: "Any" = sys.modules.get("posix")  # the command imports this module on Windows too
_imp: "Any" = sys.modules["_imp"]
_importlib: "Any" = sys.modules["_frozen_importlib"]


def _identity_of(path: str) -> tuple[int, ...] | None:
    """Return what tells a file from any other, or None if this process cannot read it."""
    try:
        descriptor = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK)
    except OSError:
        return None
    status = posix.fstat(descriptor)
    posix.close(descriptor)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class Command:
    """The command that has attached. It is also the finder and loader of its modules."""

    def __init__(self, process: "Any", packages: list[str], descriptors: str) -> None:
        """Take `_process`, and the folder that lists this process's descriptors, if any."""
        self._process, self._descriptors = process, descriptors
        self.packages, self.request = packages, process.AttachRequest()

    def ask(self, kind: bytes, data: bytes = b"") -> bytes:
        """Send a question, and return the whole answer."""
        piece, is_last = self.request.ask(kind + data)
        pieces = [piece]
        while not is_last:
            piece, is_last = self.request.ask(MORE)
            pieces.append(piece)
        return b"".join(pieces)

    def tell(self, kind: bytes, *texts: str) -> None:
        """Send the outcome, as one of the last four kinds of question."""
        self.ask(kind, "\0".join(texts).encode("utf-8", "replace")[:60_000])

    def memory_file(self, content: bytes) -> str:
        """Return the path of a new file in memory, which needs no writable directory."""
        descriptor = self._process.new_memory_file()
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(content)
        return f"{self._descriptors}{descriptor}"

    def _load_library(self, path: str) -> None:
        """Load a library, and before it each that it needs and this process cannot find."""
        fetched = set()
        while error := self._process.load_library(path.encode("utf-8", "surrogateescape")):
            missing = error.partition(": ")[0]
            if missing in fetched or not (content := self.ask(LIBRARY, missing.encode())):
                raise ImportError(error.replace(path, "a library"))
            fetched.add(missing)
            self._load_library(self.memory_file(content))

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        """Ask the command for a module of one of `packages`."""
        if name.partition(".")[0] not in self.packages:
            return None
        if (found := marshal.loads(self.ask(MODULE, name.encode()))) is None:
            return None
        origin, folders, content = found
        spec = _importlib.ModuleSpec(name, self, origin=origin, loader_state=content)
        spec.submodule_search_locations, spec.has_location = folders, True
        return spec

    def create_module(self, spec: "Any") -> "Any":
        """Load an extension module, from its own file if that is here too."""
        if type(identity := spec.loader_state) is not tuple:
            return None
        # The job may have loaded heapgraph's, and a library has its state only once.
        is_at_hand = not spec.name.startswith(PACKAGE) and _identity_of(spec.origin) == identity
        if self._descriptors and not is_at_hand:
            spec.origin = self.memory_file(self.ask(EXTENSION, spec.name.encode()))
        self._load_library(spec.origin)
        return _imp.create_dynamic(spec)

    def exec_module(self, module: "Any") -> None:
        content, module.__spec__.loader_state = module.__spec__.loader_state, None
        if type(content) is tuple:
            _imp.exec_dynamic(module)
        else:
            module.__builtins__ = vars(builtins)  # and not this module's copy
            exec(content, vars(module))


def _make_package(folder: str) -> None:
    """Put an empty heapgraph in place of any that the job has. A capture needs only a part."""
    for name in [name for name in sys.modules if type(name) is str]:
        if name.partition(".")[0] == PACKAGE:
            sys.modules[THEIRS + name.removeprefix(PACKAGE)] = sys.modules.pop(name)
    sys.modules[PACKAGE] = type(sys)(PACKAGE)
    sys.modules[PACKAGE].__path__ = [folder]


def _import_child(command: Command) -> "Any":
    """Import the rest of the child's code, with none of the job's hooks or modules in the way."""
    usual = sys.meta_path, builtins.__import__
    sys.meta_path = [command, _importlib.BuiltinImporter, _importlib.FrozenImporter]
    builtins.__import__ = _importlib.__import__
    try:
        __import__(f"{PACKAGE}.jobs.loader")
    finally:
        sys.meta_path, builtins.__import__ = usual
    with sys.modules[f"{PACKAGE}.jobs.loader"].imports_for_attach(command):
        __import__(f"{PACKAGE}.jobs.attach.child")
    return sys.modules[f"{PACKAGE}.jobs.attach.child"]


def main(module: "Any", library: str, order: "dict[str, Any]") -> None:
    """Serve a request. `module` is this one, and `library` the path of the loaded `_process`."""
    sys.dont_write_bytecode = True
    _make_package(order["folder"])
    module.__name__ = f"{PACKAGE}.jobs.attach.bootstrap"
    spec = _importlib.ModuleSpec(f"{PACKAGE}.system._process", None, origin=library)
    process = _imp.create_dynamic(spec)
    _imp.exec_dynamic(process)
    sys.modules.update({spec.name: process, module.__name__: module})
    command = Command(process, [PACKAGE, "__future__", "psutil"], order["descriptors"])
    _import_child(command).serve(command, order)
