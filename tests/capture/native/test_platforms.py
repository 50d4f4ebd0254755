"""Other layouts of glibc's malloc, other kernels' rules and other ways to link a program.

What only another glibc or processor has is laid out word by word. tools/platforms.py has real ones.
"""

import ctypes.util
import mmap
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import TESTS, needs_torch, run_python

from heapgraph.capture.native._pointer_scan import PointerScan
from heapgraph.system.glibc._chunks import MALLOC, cached_blocks, mapped_blocks, mapped_chunks
from heapgraph.system.memory import are_pointers

pytestmark = pytest.mark.skipif(MALLOC != "glibc", reason="needs glibc's malloc")
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
PAGE = mmap.PAGESIZE


def compiled(folder, source, *options):
    command = [
        "cc",
        "-xc",
        "-",
        f"-I{TESTS.parent / 'csrc/system'}",
        "-o",
        folder / "built",
        *options,
    ]
    subprocess.run(command, input=source, text=True, check=True)
    return str(folder / "built")


@pytest.mark.parametrize(
    ("tunable", "layout"),
    [
        ("", ""),
        ("tcache_count=0", ""),
        ("hugetlb=2", ""),
        ("hugetlb=2", "dontfork"),
        ("", "blocked_brk"),
        ("", "foreign_sbrk"),
        ("", "dontfork"),
        ("", "dontfork_header"),
    ],
)
def test_every_block_is_found_in_an_unusual_heap(program, tunable, layout):
    program("malloc_layouts", *layout.split(), env={"GLIBC_TUNABLES": f"layout.malloc.{tunable}"})


@needs_compiler
def test_a_heap_whose_label_starts_before_mallocs_first_chunk(program, tmp_path):
    """Without ASLR, older kernels label the program's variables `[heap]` too."""
    source = """
        #include <string.h>
        #include <unistd.h>
        __attribute__((constructor)) static void start(void) { memset(sbrk(5000), 0xA5, 5000); }
    """
    program("malloc_layouts", env={"LD_PRELOAD": compiled(tmp_path, source, "-shared", "-fPIC")})


def test_a_glibc_whose_arenas_are_not_known_gets_notes():
    source = """
        import heapgraph
        from heapgraph.system.glibc import layout
        layout.NEXT_ARENA += 64
        snapshot = heapgraph.snapshot(native=True)
        print(snapshot.graph.facts.search, snapshot.to_dict()["notes"], snapshot.host)
    """
    text = " ".join(run_python(source).stdout.split())
    assert text.startswith("counted") and "layout of this glibc's malloc is not known" in text
    assert "malloc could not be read" in text


def test_a_main_arena_that_is_found_only_in_part_gets_notes():
    source = """
        import ctypes, heapgraph, mmap
        libc = ctypes.PyDLL(None)
        libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
        end = libc.sbrk(None) + -libc.sbrk(None) % mmap.PAGESIZE
        libc.mmap(ctypes.c_size_t(end), mmap.PAGESIZE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, None)
        blocks = [libc.malloc(100_000) for _ in range(100)]
        first = next(each - 16 for each in blocks if each > end and each % mmap.PAGESIZE == 16)
        ctypes.c_size_t.from_address(first).value = 77  # which malloc never reads
        snapshot = heapgraph.snapshot(native=True)
        print(snapshot.to_dict()["notes"], snapshot.host)
    """
    text = " ".join(run_python(source).stdout.split())
    assert "A part of malloc's heap could not be read" in text
    assert "1.0 MiB of malloc's heaps could not be read" in text


@pytest.mark.parametrize(("first", "less"), [(0, 0), (0, 16), (1, 16)])
def test_a_mapped_block_before_and_from_glibc_2_43(first, less):
    memory = np.frombuffer(mmap.mmap(-1, 20 * PAGE, mmap.MAP_PRIVATE), np.int64)
    start, per_page = memory.ctypes.data, PAGE // 8
    memory[per_page : per_page + 2] = first, 8 * PAGE - less + 2
    memory[10 * per_page : 10 * per_page + 2] = 0, 8 * PAGE - 32 + 2  # data
    whole = np.array([[start, start + 20 * PAGE]])
    assert mapped_chunks(whole).tolist() == [[start + PAGE + 16, 8 * PAGE - 16]]
    found = mapped_blocks(whole, whole[:, 1], 2**30, 100)
    assert found.tolist() == [[start + PAGE, start + 9 * PAGE]]


@pytest.mark.parametrize(
    ("count_type", "is_masked"), [(np.uint8, False), (np.uint16, False), (np.uint16, True)]
)
def test_a_threads_cache_of_glibc_2_28_2_31_and_2_32(count_type, is_masked):
    heap = np.frombuffer(mmap.mmap(-1, 4096), np.int64)
    start, counts = heap.ctypes.data, heap.view(count_type)[:64]
    firsts = heap[counts.nbytes // 8 :][:64]
    places, freed = iter(range(100, 500, 10)), []
    for number, count in {0: 3, 1: 1, 3: 2}.items():
        for at in (next(places) for _ in range(count)):
            block = start + 8 * at
            heap[at - 1], heap[at] = (
                33 + 16 * number,
                firsts[number] ^ (block >> 12 if is_masked else 0),
            )
            firsts[number], counts[number] = block, counts[number] + 1
            freed.append(block)
    cache = np.array([[start, counts.nbytes + firsts.nbytes + 8]])
    assert sorted(cached_blocks(cache).tolist()) == freed
    counts[1] += 1  # its thread is changing this bin
    assert sorted(cached_blocks(cache).tolist()) == freed[:3] + freed[4:]
    counts[0] += 1  # so this is no cache
    assert not len(cached_blocks(cache))


def test_every_threads_stack_is_a_root():
    """From glibc 2.42, on a recent kernel, neighbouring stacks are one mapping."""
    run_python("""
        import threading
        from heapgraph.system._process import paused
        from heapgraph.system.glibc.threads import used_stacks
        threading.stack_size(2**20)
        barrier = threading.Barrier(5)
        threads = [threading.Thread(target=barrier.wait) for _ in range(4)]
        for thread in threads:
            thread.start()
        records = [thread.ident for thread in threads]
        ranges = paused(used_stacks, records).tolist()
        barrier.wait()
        for record in records:
            assert any(record - 2**20 < start < end == record for start, end in ranges), ranges
    """)


def test_the_addresses_of_aarch64_are_pointers():
    words = np.array([0xAAAA_D000_1000, 0xFFFF_8000_1000, 2**52 - 8, 2**52, 8, -8])
    assert are_pointers(words).tolist() == [True, True, True, False, False, False]


def test_a_vector_in_a_mapped_block_may_leave_nearly_a_page_unused():
    """A page of aarch64 may have 16 or 64 KiB."""
    items = np.zeros(2**17, np.int64)
    start = items.ctypes.data
    vector = np.array([start, start + 80, start + items.nbytes - PAGE])
    roots = np.array([[vector.ctypes.data, vector.ctypes.data + vector.nbytes]])
    assert PointerScan(np.array([start]), np.array([items.nbytes])).run(roots)[1].tolist() == [80]


@needs_compiler
@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("", "GLIBC"),
        ("jemalloc", "JEMALLOC"),
        ("tcmalloc_minimal", "TCMALLOC"),
        ("mimalloc", "UNKNOWN_MALLOC"),
    ],
)
def test_malloc_is_identified_in_a_program_that_has_stubs_for_it(tmp_path, library, name):
    if library and not (library := ctypes.util.find_library(library)):
        pytest.skip("needs that malloc")
    source = f"""
        #include "malloc_state.c"
        #include "peek.c"
        #include "containers.c"
        #include <malloc.h>
        int main(void)
        {{
            void *volatile stubs[] = {{malloc, malloc_usable_size}};
            return file_of(stubs[0]) != file_of(main) ? 2 : hg_identify_malloc() != HG_{name};
        }}
    """
    built = compiled(tmp_path, source, "-fno-pie", "-no-pie", "-ldl")
    assert subprocess.run([built], env={"LD_PRELOAD": library}).returncode == 0


@needs_torch
@pytest.mark.long
def test_a_holder_is_traced_under_the_systems_own_python():
    python = shutil.which("python{}.{}".format(*sys.version_info), path=os.defpath)
    if python is None:
        pytest.skip("needs a system Python of this version")
    source = """if True:
        import heapgraph, torch
        held = {"list": torch._C.ScriptList([torch.zeros(1024, 256)])}
        snapshot = heapgraph.snapshot(native=True)
        print(snapshot.graph.facts.malloc, snapshot.retainers(snapshot.storages()[0]).cut[0].name)
    """
    paths = [str(Path(sys.modules[name].__file__).parents[1]) for name in ("heapgraph", "torch")]
    paths += [path for path in sys.path if path.endswith("packages")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    output = subprocess.check_output([python, "-c", source], env=environment, text=True)
    assert output == "glibc ['list']\n"


@needs_compiler
def test_a_child_reads_its_own_memory_where_getpid_gives_its_parents(tmp_path):
    """Before glibc 2.25, it does so after a bare clone."""
    shim = """
        #include <sys/syscall.h>
        #include <unistd.h>
        pid_t getpid(void) { static pid_t cached; return cached ? cached : (cached = syscall(SYS_getpid)); }
    """
    source = """
        import os, numpy as np
        from heapgraph.system._memory import peek
        from heapgraph.system._memory import gather
        words, parent = np.full(100, 1), os.getpid()
        if not (child := os.fork()):
            words[:] = 2
            at = words.ctypes.data
            print(os.getpid() == parent, peek(at, 1), gather(np.array([at]), 100).sum(), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """
    output = run_python(source, env={"LD_PRELOAD": compiled(tmp_path, shim, "-shared", "-fPIC")})
    assert output.stdout == "True [2] 200\n"


@pytest.mark.parametrize("obstacle", ["nothing", "seccomp", "no_descriptors"])
def test_memory_is_read_exactly_despite(program, obstacle):
    if obstacle == "seccomp" and platform.machine() not in ("x86_64", "aarch64"):
        pytest.skip("needs the numbers of this processor's system calls")
    program("obstructed_reads", obstacle)
