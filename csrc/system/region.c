#include <Python.h>

#include <stdbool.h>

#include "region.h"

static char *start, *next;

uintptr_t hg_region_start(void) { return (uintptr_t)start; }

uintptr_t hg_region_end(void) { return (uintptr_t)next; }

#ifdef HAVE_FORK

#include <sys/mman.h>

enum { REGION_BYTES = 48 << 20, ALIGNMENT = 16, MAX_POOLED_BYTES = 512, MAX_BLOCK_BYTES = 1 << 20, CLASSES = 48 };

/* Precedes each block. */
typedef struct Header {
    struct Header *next_free;
    uint32_t size, class;
} Header;

static char *end;
static bool is_open;
static Header *free_blocks[CLASSES];
static PyMemAllocatorEx usual[2]; /* both are called only with the GIL */

/* Small sizes go up in steps of the alignment, and the others in powers of two. */
static void *take(size_t bytes)
{
    if (!is_open || bytes > MAX_BLOCK_BYTES)
        return NULL;
    uint32_t class = (uint32_t)(Py_MIN(bytes, (size_t)MAX_POOLED_BYTES) + ALIGNMENT - 1) / ALIGNMENT;
    uint32_t size = class * ALIGNMENT;
    for (; size < bytes; size *= 2)
        class++;
    Header *header = free_blocks[class];
    if (header) {
        free_blocks[class] = header->next_free;
    } else if (sizeof *header + size < (size_t)(end - next)) {
        header = (Header *)(void *)next;
        *header = (Header){NULL, size, class};
        next += sizeof *header + Py_MAX(size, (uint32_t)ALIGNMENT);
    }
    return header ? header + 1 : NULL;
}

static bool is_inside(void *block) { return (uintptr_t)block - (uintptr_t)start < (uintptr_t)(next - start); }

static void *allocate(void *context, size_t bytes)
{
    PyMemAllocatorEx *other = context;
    void *block = take(bytes);
    return block ? block : other->malloc(other->ctx, bytes);
}

static void *allocate_zeroed(void *context, size_t count, size_t size)
{
    PyMemAllocatorEx *other = context;
    void *block = take(count * size); /* the caller has checked for overflow */
    return block ? memset(block, 0, count * size) : other->calloc(other->ctx, count, size);
}

static void release(void *context, void *block)
{
    PyMemAllocatorEx *other = context;
    if (is_inside(block)) {
        Header *header = (Header *)block - 1;
        header->next_free = free_blocks[header->class];
        free_blocks[header->class] = header;
    } else {
        other->free(other->ctx, block);
    }
}

static void *resize(void *context, void *block, size_t bytes)
{
    PyMemAllocatorEx *other = context;
    if (!is_inside(block))
        return block ? other->realloc(other->ctx, block, bytes) : allocate(context, bytes);
    size_t size = ((Header *)block - 1)->size;
    void *moved = bytes <= size ? block : allocate(context, bytes);
    if (moved && moved != block) {
        memcpy(moved, block, size);
        release(context, block);
    }
    return moved;
}

void hg_open_region(void)
{
    char *mapping = mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return;
    start = next = mapping;
    end = start + REGION_BYTES;
    is_open = true;
    PyMemAllocatorDomain domains[] = {PYMEM_DOMAIN_MEM, PYMEM_DOMAIN_OBJ};
    for (int at = 0; at < 2; at++) {
        PyMem_GetAllocator(domains[at], &usual[at]);
        PyMem_SetAllocator(domains[at], &(PyMemAllocatorEx){&usual[at], allocate, allocate_zeroed, resize, release});
    }
}

void hg_close_region(void)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), unused = ((uintptr_t)next + page - 1) / page * page;
    if (is_open)
        munmap((void *)unused, (uintptr_t)end - unused);
    is_open = false;
}

#else

void hg_open_region(void) {}

void hg_close_region(void) {}

#endif
