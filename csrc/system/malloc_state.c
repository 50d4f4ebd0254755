#if defined(__linux__) && !defined(_GNU_SOURCE)
#define _GNU_SOURCE
#endif

#include "malloc_state.h"

#include "peek.h"

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

typedef struct { size_t heaps, counts[3], mapped, unused[2], in_use, free, top; } GlibcTotals; /* mallinfo2 */

static GlibcTotals (*ask_glibc)(void);
static int (*ask_jemalloc)(const char *name, void *old, size_t *old_size, void *value, size_t size);
static int (*ask_tcmalloc)(const char *name, size_t *value);

/* Where the file that has an address is loaded, or NULL. */
static void *file_of(const void *address)
{
    Dl_info info;
    return address && dladdr(address, &info) ? info.dli_fbase : NULL;
}

/* Whether an address is only a program's stub for a function that it imports. */
static bool is_stub(const void *function)
{
#ifdef __GLIBC__
    Dl_info info;
    const ElfW(Sym) *symbol = NULL;
    return dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT) && (!symbol || symbol->st_shndx == SHN_UNDEF);
#else
    return (void)function, false;
#endif
}

/* The function that calls by this name reach. In a program that is not position-independent,
 * dlsym() may give a stub, which leads to the first library that defines the name. */
static void *definition_of(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);
    if (!function || !is_stub(function))
        return function;
    struct link_map *file = NULL;
    void *program = dlopen(NULL, RTLD_LAZY);
    if (!program || dlinfo(program, RTLD_DI_LINKMAP, &file))
        return NULL;
    while ((file = file->l_next)) {
        void *library = dlopen(file->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (!library)
            continue;
        function = dlsym(library, name);
        dlclose(library);
        if (function && file_of(function) == file_of(file->l_ld))
            return function;
    }
    return NULL;
}

/* A function of the file that malloc is from. Another library may carry an unused allocator. */
static void *beside_malloc(const char *name)
{
    void *function = definition_of(name), *file = file_of(function);
    return file && file == file_of(definition_of("malloc")) ? function : NULL;
}

HgMalloc hg_identify_malloc(void)
{
    if ((*(void **)&ask_jemalloc = beside_malloc("mallctl")))
        return HG_JEMALLOC;
    if ((*(void **)&ask_tcmalloc = beside_malloc("MallocExtension_GetNumericProperty")))
        return HG_TCMALLOC;
    if (!beside_malloc("gnu_get_libc_version"))
        return HG_UNKNOWN_MALLOC;
    *(void **)&ask_glibc = beside_malloc("mallinfo2");
    return HG_GLIBC;
}

static int64_t statistic(const char *name)
{
    size_t value = 0, size = sizeof value;
    ask_jemalloc ? ask_jemalloc(name, &value, &size, NULL, 0) : ask_tcmalloc(name, &value);
    return (int64_t)value;
}

bool hg_malloc_totals(HgMallocTotals *totals)
{
    *totals = (HgMallocTotals){0};
    if (ask_glibc) {
        GlibcTotals told = ask_glibc();
        *totals = (HgMallocTotals){(int64_t)(told.in_use + told.mapped), (int64_t)told.free, 0, (int64_t)told.mapped};
    } else if (ask_jemalloc) {
        uint64_t epoch = 1; /* writing it refreshes the statistics */
        ask_jemalloc("epoch", NULL, NULL, &epoch, sizeof epoch);
        totals->allocated = statistic("stats.allocated");
        totals->releasable = statistic("stats.arenas.4096.pdirty") * statistic("arenas.page"); /* of all */
        totals->free = statistic("stats.active") - totals->allocated + totals->releasable;
    } else if (ask_tcmalloc) {
        totals->allocated = statistic("generic.current_allocated_bytes");
        totals->releasable = statistic("tcmalloc.pageheap_free_bytes");
        totals->free = statistic("generic.heap_size") - statistic("tcmalloc.pageheap_unmapped_bytes") - totals->allocated;
    } else {
        return false;
    }
    return totals->allocated > 0;
}

void *hg_mapped_vector_extend(HgVector *vector, size_t bytes)
{
    if (vector->used + bytes > vector->capacity) {
        size_t capacity = 2 * vector->capacity + HG_PAGE;
        void *data = vector->data ? mremap(vector->data, vector->capacity, capacity, MREMAP_MAYMOVE)
                                  : mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (data == MAP_FAILED)
            return NULL;
        vector->data = data;
        vector->capacity = capacity;
    }
    vector->used += bytes;
    return vector->data + vector->used - bytes;
}

void hg_mapped_vector_free(HgVector *vector)
{
    if (vector->data)
        munmap(vector->data, vector->capacity);
    *vector = (HgVector){0};
}
#else
HgMalloc hg_identify_malloc(void) { return HG_UNKNOWN_MALLOC; }
bool hg_malloc_totals(HgMallocTotals *totals) { return (void)totals, false; }
void *hg_mapped_vector_extend(HgVector *vector, size_t bytes) { return hg_vector_extend(vector, bytes); }
void hg_mapped_vector_free(HgVector *vector) { hg_vector_free(vector); }
#endif
