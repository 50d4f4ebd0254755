"""Builds the native modules. Everything else is declared in pyproject.toml."""

import os
import platform
import sys
import sysconfig
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(
        "heapgraph reads the internals of CPython 3.11 to 3.15 with the GIL. It cannot be built "
        f"for free-threaded Python or another implementation, and this is {sys.version}."
    )

FLAGS = [] if os.name == "nt" else ["-fvisibility=hidden"]
SYSTEM, WALKER = "csrc/system", "csrc/walker"
INCLUDES = [SYSTEM, WALKER, os.path.join(sysconfig.get_path("include"), "internal")]
PARTS = glob("csrc/*/*") + glob("heapgraph/*/*.px[di]")
OF_WALKER = [*sorted(glob(f"{WALKER}/*.c")), f"{SYSTEM}/containers.c", f"{SYSTEM}/peek.c"]
OF_PROCESS = "attach calls child detach gpus intercept monitor process reclaim region signals"


def with_c(module, *sources, flags=()):
    """Describe a module that includes C from csrc/, or is linked with these sources."""
    return Extension(
        f"heapgraph.{module}",
        [f"heapgraph/{module.replace('.', '/')}.pyx", *sources],
        depends=PARTS,
        include_dirs=INCLUDES,
        extra_compile_args=[*FLAGS, *flags],
    )


modules = [
    with_c("capture._walker", *OF_WALKER),
    with_c("system._process", *(f"{SYSTEM}/{name}.c" for name in OF_PROCESS.split())),
    with_c("system._memory"),
    with_c("system._bytecode"),
    with_c("system.glibc._chunks"),
    with_c("capture.native._pointer_scan"),
    with_c("adapters.torch.direct._traversal"),
]
OF_TORCH = ("adapters/torch/recording/_operands", "adapters/torch/direct/_pinning")
for sources in ("_guard", *OF_TORCH, "graph/*"):
    modules.append(Extension("*", [f"heapgraph/{sources}.pyx"], extra_compile_args=FLAGS))
if sys.platform == "linux" and platform.machine() == "x86_64":
    # Link-time optimisation would part the starter's code from its labels.
    modules.append(with_c("system._ptrace", flags=["-fno-lto"]))

setup(
    ext_modules=cythonize(
        modules,
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
