"""Builds the native code with AddressSanitizer and UndefinedBehaviorSanitizer, and runs its tests.

Any compiler warning is an error. The build goes to build/sanitize, so the usual one is untouched.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "sanitize"
FLAGS = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
WARNINGS = "-Wall -Wextra -Werror"
TESTS = [
    "graph/test_file.py",
    "graph/test_kernels.py",
    "adapters/direct/test_reader.py",
    "capture/resident/test_ledger.py",
    "capture/native/test_search.py",
    "capture/test_child.py",
    "capture/test_lenders.py",
    "capture/test_native.py",
    "capture/test_verdicts.py",
    "capture/test_walker.py",
    "graph/test_labels.py",
    "system/test_bytecode.py",
    "system/test_procfs.py",
    "test_guard.py",
    "watch/test_observe_garbage.py",
]
# These preload another malloc, measure resident memory, or spend their time in torch.
LEFT_OUT = "not (beside_backward or gives_up_the_pages or each_trigger or real_models or weighs)"
LEFT_OUT += " and (not test_search or planted) and (not test_ledger or grandchild or memmap)"


def runtime(name: str) -> str:
    return subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()


def main() -> int:
    build = ["setup.py", "-q", "build", "--build-base", str(BUILD), "--build-lib", f"{BUILD}/lib"]
    flags = {"CFLAGS": f"{FLAGS} {WARNINGS} -DNDEBUG", "LDFLAGS": FLAGS}
    subprocess.run([sys.executable, *build], cwd=ROOT, env=os.environ | flags, check=True)

    environment = os.environ | {
        # libstdc++ comes along so that ASan can intercept the exceptions that torch throws.
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0",  # CPython does not free everything at exit
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": str(BUILD / "lib"),
    }
    environment.pop("CI", None)  # which forbids skips, and some tests need glibc's malloc
    where = "import heapgraph; print(heapgraph.__file__)"
    used = subprocess.check_output([sys.executable, "-c", where], cwd=BUILD, env=environment)
    if not Path(used.decode().strip()).is_relative_to(BUILD):
        sys.exit(f"the sanitized build is not the one imported: {used!r}")
    tests = ["-k", LEFT_OUT, *(str(ROOT / "tests" / name) for name in TESTS)]
    command = [sys.executable, "-m", "pytest", "-q", "-n", "2", *tests, *sys.argv[1:]]
    return subprocess.run(command, cwd=BUILD, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
