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

walker = Extension(
    "heapgraph.capture._walker",
    ["heapgraph/capture/_walker.pyx", *sorted(set(glob("csrc/*.c")) - {*glob("csrc/host.c")})],
    depends=glob("csrc/*.h") + glob("heapgraph/capture/*.pxi"),
    include_dirs=["csrc", os.path.join(sysconfig.get_path("include"), "internal")],
    extra_compile_args=FLAGS,
)
readers = [
    Extension(
        name,
        [name.replace(".", "/") + ".pyx"],
        depends=[
            p
            for name in ("address_set", "containers", "files", "host", "peek")
            for p in glob(f"csrc/{name}.*")
        ],
        include_dirs=["csrc"],
        extra_compile_args=FLAGS,
    )
    for name in (
        "heapgraph.capture.native._scan",
        "heapgraph.capture.host._pages",
        "heapgraph.adapters.torch.direct._traversal",
    )
]
plain = [
    Extension("*", [f"heapgraph/{sources}.pyx"], extra_compile_args=FLAGS)
    for sources in (
        "_guard",
        "adapters/torch/_operands",
        "adapters/torch/direct/_pinning",
        "graph/*",
    )
]
if sys.platform == "linux" and platform.machine() == "x86_64":
    plain.append(
        Extension(
            "heapgraph.jobs.attach._ptrace",
            ["heapgraph/jobs/attach/_ptrace.pyx"],
            depends=["csrc/starter.h"],
            include_dirs=["csrc"],
            extra_compile_args=[*FLAGS, "-fno-lto"],  # which would part the code from its labels
        )
    )

setup(
    ext_modules=cythonize(
        [walker, *readers, *plain],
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
