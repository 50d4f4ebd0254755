#if defined(__linux__) && !defined(_GNU_SOURCE)
#define _GNU_SOURCE
#endif

#include "peek.h"

#define READ_AHEAD 16 /* pages */

static void gather_singly(const int64_t *addresses, size_t count, size_t bytes, char *into)
{
    for (size_t at = 0; at < count; at++)
        if (!hg_peek((uintptr_t)addresses[at], into + at * bytes, bytes))
            memset(into + at * bytes, 0, bytes);
}

#ifdef _WIN32
#include <stdlib.h>
#include <windows.h>

bool hg_peek(uintptr_t address, void *into, size_t bytes)
{
    return ReadProcessMemory(GetCurrentProcess(), (const void *)address, into, bytes, NULL) != 0;
}

void hg_gather(const int64_t *addresses, size_t count, size_t bytes, char *into)
{
    gather_singly(addresses, count, bytes, into);
}

bool hg_is_mapped(uintptr_t address, size_t bytes)
{
    (void)address, (void)bytes;
    return false;
}

static bool copy_page(HgPages *pages, uintptr_t address, void *into)
{
    (void)pages;
    return hg_peek(address, into, HG_PAGE);
}

HgPages *hg_pages_new(void) { return calloc(1, sizeof(HgPages)); }

void hg_pages_free(HgPages *pages) { free(pages); }
#else
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* The memory may be a sanitizer's red zone, and its write() would report that. */
#ifdef __linux__
#define WRITE(file, data, bytes) syscall(SYS_write, (long)(file), data, bytes)
#define WRITEV(file, parts, count) syscall(SYS_writev, (long)(file), parts, count)
#else
#define WRITE write
#define WRITEV(file, parts, count) writev(file, parts, (int)(count))
#endif

enum { MAX_PARTS = 256, PIPE_BYTES = 1 << 16 };

/* A write to it never waits, since a pipe may hold as little as a page. Its ends are -1 on failure. */
static bool open_pipe(int ends[2])
{
#ifdef __linux__
    bool is_open = !pipe2(ends, O_CLOEXEC | O_NONBLOCK);
#else
    bool is_open = !pipe(ends);
    for (int end = 0; is_open && end < 2; end++) {
        fcntl(ends[end], F_SETFD, FD_CLOEXEC);
        fcntl(ends[end], F_SETFL, O_NONBLOCK);
    }
#endif
    if (!is_open)
        ends[0] = ends[1] = -1;
    return is_open;
}

static void close_pipe(const int ends[2])
{
    close(ends[0]);
    close(ends[1]);
}

/* Writing to a pipe works on any POSIX system, and in any sandbox. The pipe is left empty. */
static bool copy_through(const int ends[2], uintptr_t address, char *into, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        long written = WRITE(ends[1], (const void *)(address + done), bytes - done);
        if (written <= 0 || read(ends[0], into + done, (size_t)written) != written)
            return false;
        done += (size_t)written;
    }
    return true;
}

bool hg_peek(uintptr_t address, void *into, size_t bytes)
{
#ifdef __linux__
    /* This needs no descriptors, but makes a forked child copy each page that it reads. The kernel
     * is asked for the pid, since before glibc 2.25 getpid() gives a bare clone its parent's. */
    struct iovec local = {into, bytes}, remote = {(void *)address, bytes};
    long copied = syscall(SYS_process_vm_readv, syscall(SYS_getpid), &local, 1L, &remote, 1L, 0L);
    if (copied >= 0 || errno == EFAULT)
        return copied == (long)bytes;
#endif
    int ends[2];
    if (!open_pipe(ends))
        return false;
    bool is_copied = copy_through(ends, address, into, bytes);
    close_pipe(ends);
    return is_copied;
}

/* Copies the first of some items with one write. Returns how many came whole. */
static size_t gather_some(const int ends[2], const int64_t *addresses, size_t count, size_t bytes, char *into)
{
    struct iovec parts[MAX_PARTS];
    size_t taken = 0;
    for (; taken < count && taken < MAX_PARTS && taken * bytes < PIPE_BYTES; taken++)
        parts[taken] = (struct iovec){(void *)(uintptr_t)addresses[taken], bytes};
    long written = WRITEV(ends[1], parts, taken);
    return written > 0 && read(ends[0], into, (size_t)written) == written ? (size_t)written / bytes : 0;
}

void hg_gather(const int64_t *addresses, size_t count, size_t bytes, char *into)
{
    int ends[2];
    if (!bytes || !open_pipe(ends)) {
        gather_singly(addresses, count, bytes, into);
        return;
    }
    for (size_t at = 0; at < count;) {
        size_t copied = gather_some(ends, addresses + at, count - at, bytes, into + at * bytes);
        at += copied;
        /* The kernel drops the whole page of the pipe in which it meets a fault. */
        for (size_t last = at + HG_PAGE / bytes; !copied && at <= last && at < count; at++)
            if (!copy_through(ends, (uintptr_t)addresses[at], into + at * bytes, bytes))
                memset(into + at * bytes, 0, bytes);
    }
    close_pipe(ends);
}

bool hg_is_mapped(uintptr_t address, size_t bytes)
{
    uintptr_t start = address & ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);
    return !msync((void *)start, address + bytes - start, MS_ASYNC);
}

static bool copy_page(HgPages *pages, uintptr_t address, void *into)
{
    return pages->pipe[0] < 0 ? hg_peek(address, into, HG_PAGE) : copy_through(pages->pipe, address, into, HG_PAGE);
}

HgPages *hg_pages_new(void)
{
    HgPages *pages = mmap(NULL, sizeof *pages, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    open_pipe(pages->pipe);
    return pages;
}

void hg_pages_free(HgPages *pages)
{
    if (!pages)
        return;
    if (pages->pipe[0] >= 0)
        close_pipe(pages->pipe);
    munmap(pages, sizeof *pages);
}
#endif

static bool is_cached(const HgPages *pages, uintptr_t page) { return pages->page[page % HG_CACHED_PAGES] == page; }

void hg_pages_load(HgPages *pages, uintptr_t page)
{
    uintptr_t first = page - page % READ_AHEAD;
    bool is_in_order = pages->reads_ahead && (is_cached(pages, page - 1) || is_cached(pages, page + 1));
    if (is_in_order) {
        /* A copy that fails may have written some of the pages. */
        bool is_copied = hg_peek(first * HG_PAGE, pages->data[first % HG_CACHED_PAGES], READ_AHEAD * HG_PAGE);
        for (uintptr_t each = first; each < first + READ_AHEAD; each++)
            pages->page[each % HG_CACHED_PAGES] = is_copied ? each : UINTPTR_MAX;
        if (is_copied)
            return;
    }
    unsigned char *copy = pages->data[page % HG_CACHED_PAGES];
    if (!page || !copy_page(pages, page * HG_PAGE, copy))
        memset(copy, 0, HG_PAGE);
    pages->page[page % HG_CACHED_PAGES] = page;
}
