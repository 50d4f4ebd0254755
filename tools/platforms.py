"""Runs the native tests on other C libraries and on aarch64.

    platforms.py [--checkout DIR] [--prepare] [PLATFORM ...] [-- PYTEST ARGS]

The glibc platforms run this machine's kernel with a real loader and C library of that version. The
aarch64 ones boot a Debian kernel under full emulation, since qemu-user would not give a process the
high addresses that it has there. Each tests a build of a copy of the checkout. The environments are
kept in .envs/platforms, or under HEAPGRAPH_ENVS. An argument for pytest that starts with `tests`
replaces the usual choice of tests.

Emulation is tens of times slower, and each import of torch takes minutes. HEAPGRAPH_WITHOUT_TORCH=1
leaves torch out there.

It runs as root on x86-64 Debian 12, with Python 3.11 and the development tools. It needs
micromamba, and the packages debootstrap, patchelf, cpio, qemu-system-arm and gcc-aarch64-linux-gnu.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HOME = Path(os.environ.get("HEAPGRAPH_ENVS", ROOT / ".envs")).resolve() / "platforms"
NATIVE_TESTS = ["tests/capture", "tests/system", "tests/graph/test_kernels.py"]
PACKAGES = ["networkx", "rich", "pytest", "pytest-xdist", "hypothesis", "greenlet", "psutil"]
PACKAGES += ["zstandard"]
TORCH, ARM_TORCH = "torch==2.13.0", "torch==2.10.0"  # later ones for aarch64 need CUDA's libraries
TORCH_NEEDS = ["filelock", "typing-extensions", "sympy", "jinja2", "fsspec", "setuptools"]

SYSROOTS = ("2.17", "2.28")  # the versions of glibc that come from conda-forge
SUITES = {"2.31": "bullseye", "2.43": "sid"}  # and those from Debian
GLIBC_PARTS = ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
KERNELS = {
    "aarch64": ("bookworm", "linux-image-arm64"),
    "aarch64-16k": ("trixie", "linux-image-arm64-16k"),  # Debian has none with 64 KiB pages
}
MODULES = ("virtio_mmio", "virtio_blk", "crc32c_generic", "ext4")
SITE = "site-packages"  # under any other name, hypothesis parses every module that is imported
STATUS = "pytest's exit status:"

# Debian's own python3 is not position-independent, so its heap would have low addresses.
LAUNCHER = (
    "int Py_BytesMain(int, char **); int main(int n, char **a) { return Py_BytesMain(n, a); }"
)
INIT = """#!/busybox sh
/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in $(cat /modules/order); do insmod /modules/$module; done
mount -t ext4 /dev/vda /root
cp -a /checkout /root/
cd /root
rm -rf proc; mkdir proc  # debootstrap makes it a link in a container
mount -t proc proc proc; mount -t sysfs sys sys; mount -t devtmpfs dev dev
mkdir dev/shm; mount -t tmpfs shm dev/shm; ln -s /proc/self/fd dev/fd
ip link set lo up
uname -srm
env -i PATH=/usr/local/bin:/usr/bin:/bin HOME=/root LANG=C.UTF-8 TERM=dumb \\
    PYTHONPATH=/checkout:/packages/{site}:/torch/{site} \\
    /bin/chroot /root /bin/sh -c {command} < /dev/null
poweroff -f
"""


def call(*command: str | Path, cwd: Path | None = None, **variables: str) -> None:
    subprocess.run(command, cwd=cwd, env=os.environ | variables, check=True)


def kept(name: str, make: Callable[[Path], None]) -> Path:
    """Return a folder of the environments, after making it if no earlier run has."""
    folder, mark = HOME / name, HOME / f"{name}.ready"
    if not mark.exists():
        shutil.rmtree(folder, ignore_errors=True)
        HOME.mkdir(parents=True, exist_ok=True)
        make(folder)
        mark.touch()
    return folder


def conda(packages: list[str], folder: Path) -> None:
    create = ["micromamba", "create", "-q", "-y", "-c", "conda-forge"]
    call(*create, "-p", folder, *packages, CONDA_OVERRIDE_GLIBC=SYSROOTS[0])


def debian(suite: str, architecture: str, packages: list[str], folder: Path) -> None:
    """Unpack a minimal Debian with these packages. None of its programs is run."""
    options = ["--foreign", "--variant=minbase", f"--arch={architecture}"]
    call("debootstrap", *options, f"--include={','.join(packages)}", suite, folder)
    for archive in sorted(folder.glob("var/cache/apt/archives/*.deb")):
        files = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", archive])
        subprocess.run(
            ["tar", "-x", "--keep-directory-symlink"], input=files, cwd=folder, check=True
        )
        archive.unlink()


def wheels(packages: list[str], tags: list[str], folder: Path) -> None:
    options = ["--only-binary=:all:", *(f"--platform={tag}" for tag in tags)]
    call(
        sys.executable, "-m", "pip", "install", "-q", "--target", folder / SITE, *options, *packages
    )


def build(checkout: Path, name: str, compiler: str, suffix: str) -> Path:
    """Bring a copy of the checkout up to date, and compile it. Unchanged files keep their times."""
    copy = HOME / "builds" / f"{checkout.name}-{name}"
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=checkout, text=True).splitlines()
    for old in [*copy.glob("heapgraph/**/*.py"), *copy.glob("tests/**/*.py")]:
        old.unlink()
    for each in names:
        if (checkout / each).is_file():
            (copy / each).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(checkout / each, copy / each)
    variables = {"CC": compiler, "LDSHARED": f"{compiler} -shared", "CFLAGS": "-O1"}
    variables["SETUPTOOLS_EXT_SUFFIX"] = suffix
    setup = "import platform, runpy; platform.machine = lambda: {!r}; runpy.run_path('setup.py')"
    command = [sys.executable, "-c", setup.format(name), "-q", "build_ext", "--inplace"]
    call(*command, cwd=copy, **variables)
    call(sys.executable, "-m", "compileall", "-q", copy / "heapgraph")
    return copy


def glibc_folder(version: str) -> Path:
    """Return the folder that has the loader and the libraries of a version of glibc."""
    if version in SYSROOTS:
        prefix = kept(f"sysroot-{version}", partial(conda, [f"sysroot_linux-64={version}"]))
        return prefix / "x86_64-conda-linux-gnu/sysroot/lib64"
    root = kept(SUITES[version], partial(debian, SUITES[version], "amd64", ["libc6"]))
    return root / "lib/x86_64-linux-gnu"


def make_python(version: str, folder: Path) -> None:
    """Make a virtual environment whose interpreter names another loader, as do its children."""
    base = kept("python", partial(conda, ["python=3.11", "numpy", "libstdcxx"]))
    libraries, python = glibc_folder(version), folder / "bin/python"
    call(base / "bin/python", "-m", "venv", "--copies", "--system-site-packages", folder)
    call("patchelf", "--set-interpreter", libraries / "ld-linux-x86-64.so.2", python)
    call("patchelf", "--force-rpath", "--set-rpath", f"{libraries}:{base}/lib", python)
    for library in (*GLIBC_PARTS, "libgcc_s.so.1"):  # or a wheel would load this machine's
        call("patchelf", "--add-needed", library, python)
    paths = [kept("packages", partial(wheels, PACKAGES, ["manylinux2014_x86_64"]))]
    if version != "2.17":  # torch needs 2.28
        paths.append(kept("torch", partial(wheels, [TORCH], ["manylinux_2_28_x86_64"])))
    (folder / "lib/python3.11/site-packages/more.pth").write_text(
        "\n".join(str(path / SITE) for path in paths)
    )


def run_on_glibc(version: str, checkout: Path, options: list[str] | None) -> int:
    python = kept(f"glibc-{version}", partial(make_python, version)) / "bin/python"
    asked = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    found = subprocess.check_output([python, "-c", asked], text=True).strip()
    if found != f"glibc {version}":
        sys.exit(f"{python} runs on {found}, and not on {version}")
    oldest = glibc_folder(SYSROOTS[0]).parent  # one build serves all, as a wheel does
    compiler = f"gcc --sysroot={oldest} -B{oldest}/usr/lib64 -L{oldest}/usr/lib64"
    copy = build(checkout, "x86_64", compiler, ".cpython-311-x86_64-linux-gnu.so")
    if options is None:
        return 0
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    environment["PYTHONPATH"] = str(copy)
    return subprocess.run([python, "-m", "pytest", *options], cwd=copy, env=environment).returncode


def make_disk(folder: Path) -> None:
    packages = ["python3", "libpython3.11-dev", "busybox-static", "g++", "libgomp1"]
    root = kept("arm64", partial(debian, "bookworm", "arm64", packages))
    tags = ["manylinux_2_28_aarch64", "manylinux2014_aarch64"]
    # pip would choose torch's dependencies for this machine, and so ask for CUDA's libraries.
    site = {"packages": [*PACKAGES, "numpy", *TORCH_NEEDS], "torch": ["--no-deps", ARM_TORCH]}
    for name, wanted in site.items():
        call("cp", "-alfT", kept(f"arm64-{name}", partial(wheels, wanted, tags)), root / name)
    folder.mkdir()
    (folder / "python.c").write_text(LAUNCHER)
    library = root / "usr/lib/aarch64-linux-gnu/libpython3.11.so.1.0"
    link: list[str | Path] = [library, "-Wl,--allow-shlib-undefined", "-o", root / "usr/bin/python"]
    call("aarch64-linux-gnu-gcc", "-fPIE", "-pie", folder / "python.c", *link)
    call("ln", "-sf", "gcc", root / "usr/bin/cc")
    call("ln", "-sf", "g++", root / "usr/bin/c++")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    call(sys.executable, "-m", "compileall", "-q", root / "usr/lib/python3.11")
    call("mkfs.ext4", "-q", "-d", root, folder / "disk.img", "6G")


def make_initrd(kernel: Path, copy: Path, options: list[str], folder: Path) -> Path:
    """Pack the checkout, the disk's drivers, and a first process that runs pytest."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(copy, folder / "checkout", ignore=shutil.ignore_patterns("build"))
    for name in ("bin", "dev", "root", "modules"):
        (folder / name).mkdir()
    shutil.copy(HOME / "arm64/bin/busybox", folder)
    release = next(kernel.glob("lib/modules/*")).name
    call("depmod", "-b", kernel, release)
    asked = ["modprobe", "-d", str(kernel), "-S", release, "--show-depends", "-a", *MODULES]
    lines = [line.split() for line in subprocess.check_output(asked, text=True).splitlines()]
    modules = dict.fromkeys(Path(words[1]) for words in lines if words[0] == "insmod")
    for module in modules:
        shutil.copy(module, folder / "modules")
    (folder / "modules/order").write_text(" ".join(module.name for module in modules))
    command = f'cd /checkout; python -m pytest {shlex.join(options)}; echo "{STATUS} $?"'
    if os.environ.get("HEAPGRAPH_WITHOUT_TORCH"):
        command = f"mv /torch /unused; {command}"
    (folder / "init").write_text(INIT.format(command=shlex.quote(command), site=SITE))
    (folder / "init").chmod(0o755)
    call("sh", "-c", 'find . | cpio --quiet -o -H newc > "$0"', f"{folder}.cpio", cwd=folder)
    return Path(f"{folder}.cpio")


def run_on_aarch64(name: str, checkout: Path, options: list[str] | None) -> int:
    disk, (suite, package) = kept("arm64-disk", make_disk) / "disk.img", KERNELS[name]
    kernel = kept(f"kernel-{name}", partial(debian, suite, "arm64", [package]))
    headers = f"-I{HOME}/arm64/usr/include/python3.11 -idirafter {HOME}/arm64/usr/include"
    compiler = f"aarch64-linux-gnu-gcc {headers}"
    copy = build(checkout, "aarch64", compiler, ".cpython-311-aarch64-linux-gnu.so")
    if options is None:
        return 0
    command = ["qemu-system-aarch64", "-M", "virt", "-cpu", "neoverse-n1", "-m", "6G"]
    command += ["-nographic", "-no-reboot", "-nic", "none", "-append", "quiet panic=-1"]
    command += ["-kernel", str(next(kernel.glob("boot/vmlinuz-*")))]
    command += ["-initrd", str(make_initrd(kernel, copy, options, Path(f"{copy}-{name}-initrd")))]
    command += ["-drive", f"file={disk},format=raw,if=none,id=disk,snapshot=on"]
    command += ["-device", "virtio-blk-device,drive=disk"]
    output = b""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as machine:
        assert machine.stdout is not None
        while text := os.read(machine.stdout.fileno(), 4096):
            os.write(sys.stdout.fileno(), text)
            output += text
    return 0 if f"{STATUS} 0".encode() in output else 1


PLATFORMS = {f"glibc-{each}": partial(run_on_glibc, each) for each in (*SYSROOTS, *SUITES)}
PLATFORMS |= {name: partial(run_on_aarch64, name) for name in KERNELS}


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("platforms", nargs="*", help=f"of {', '.join(PLATFORMS)}; all by default")
    parser.add_argument("--checkout", type=Path, default=ROOT, help="the checkout to test")
    parser.add_argument("--prepare", action="store_true", help="download and build, but run none")
    chosen, options = parser.parse_args(arguments[:split]), arguments[split + 1 :]
    if unknown := set(chosen.platforms) - set(PLATFORMS):
        parser.error(f"no platform {min(unknown)}; choose from {', '.join(PLATFORMS)}")
    if not any(option.startswith("tests") for option in options):
        options += NATIVE_TESTS
    failed = []
    for name in chosen.platforms or PLATFORMS:
        print(f"== {name}", flush=True)
        if PLATFORMS[name](chosen.checkout.resolve(), None if chosen.prepare else ["-q", *options]):
            failed.append(name)
    print(f"Failed on {', '.join(failed)}" if failed else "No platform failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
