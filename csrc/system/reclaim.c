#include "compat.h"

#include "detach.h"
#include "maps.h"
#include "numpy_abi.h"
#include "reclaim.h"

#ifdef __linux__

#include <sys/mman.h>

enum { MAX_HOLES = 30000 }; /* the kernel allows about 65,000 mappings */
enum { MIN_BYTES = 1 << 14, MAX_DEPTH = 3, LABEL_BYTES = 1024 };
enum { MIN_RESERVATION = 1 << 22, ARENA_BYTES = 1 << 26 };

/* All are listed before any is unmapped, since an object may be met again. */
static struct { uintptr_t start, end; } holes[MAX_HOLES];
static size_t hole_count;

static void add_hole(uintptr_t address, size_t bytes)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t start = (address + page - 1) / page * page, end = (address + bytes) / page * page;
    if (start < end && hole_count < MAX_HOLES) {
        holes[hole_count].start = start;
        holes[hole_count++].end = end;
    }
}

static int visit(PyObject *object, void *depth)
{
    char *data = NULL;
    size_t bytes = 0;
    if (PyBytes_CheckExact(object))
        data = PyBytes_AS_STRING(object), bytes = (size_t)PyBytes_GET_SIZE(object);
    else if (PyByteArray_CheckExact(object))
        data = PyByteArray_AS_STRING(object), bytes = (size_t)PyByteArray_GET_SIZE(object);
    else if (!strcmp(Py_TYPE(object)->tp_name, "numpy.ndarray"))
        bytes = hg_ndarray_numbers(object, &data);
    else if ((PyDict_CheckExact(object) || PyTuple_CheckExact(object)) && !PyObject_GC_IsTracked(object))
        return depth ? Py_TYPE(object)->tp_traverse(object, visit, (void *)((uintptr_t)depth - 1)) : 0;
    if (bytes >= MIN_BYTES)
        add_hole((uintptr_t)data + LABEL_BYTES, bytes - LABEL_BYTES);
    return 0;
}

/* A code object's tables are byte strings too, and are read. */
static void list_data(void)
{
    for (int generation = 0; generation < HG_GENERATIONS; generation++) {
        PyGC_Head *head = &hg_generation(generation)->head;
        for (PyGC_Head *link = hg_gc_link(head->_gc_next); link != head; link = hg_gc_link(link->_gc_next)) {
            PyObject *object = (PyObject *)(link + 1);
            if (Py_REFCNT(object) > 0 && !PyCode_Check(object))
                Py_TYPE(object)->tp_traverse(object, visit, (void *)MAX_DEPTH);
        }
    }
}

/* Most are the unused parts of malloc's arenas. This thread's own arena may yet grow. */
static void list_reservations(void)
{
    HgMapping each;
    void *block = malloc(LABEL_BYTES * 4); /* too large to come from the thread's cache */
    for (const char *line = hg_maps_at_fork(); (line = hg_next_mapping(line, &each));) {
        bool is_reserved = !each.path_bytes && !memcmp(each.access, "---p", 4);
        bool is_own = each.start / ARENA_BYTES == (uintptr_t)block / ARENA_BYTES;
        if (is_reserved && !is_own && each.end - each.start >= MIN_RESERVATION)
            add_hole(each.start, each.end - each.start);
    }
    free(block);
}

void hg_reclaim(void)
{
    hg_forget_inherited();
    list_data();
    list_reservations();
    for (size_t at = 0; at < hole_count; at++)
        munmap((void *)holes[at].start, holes[at].end - holes[at].start);
}

#else

void hg_reclaim(void) {}

#endif
