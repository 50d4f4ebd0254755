#include "pages.h"

#include "peek.h"

#ifdef __linux__
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES_AT_ONCE = 4096 };

static bool add_bound(HgVector *runs, uintptr_t address)
{
    int64_t *bound = hg_vector_extend(runs, sizeof *bound);
    if (bound)
        *bound = (int64_t)address;
    return bound != NULL;
}

/* mincore() reads only the page tables, and so is far quicker than /proc/self/smaps. */
bool hg_resident_runs(uintptr_t start, uintptr_t end, HgVector *runs)
{
    unsigned char pages[PAGES_AT_ONCE];
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    bool is_in_run = false;
    for (uintptr_t first = start; first < end; first += PAGES_AT_ONCE * page) {
        size_t count = (end - first) / page < PAGES_AT_ONCE ? (end - first) / page : PAGES_AT_ONCE;
        if (mincore((void *)first, count * page, pages)) /* another thread has unmapped it */
            memset(pages, 0, count);
        for (unsigned char *at = pages; (at = memchr(at, !is_in_run, count - (size_t)(at - pages)));) {
            is_in_run = !is_in_run;
            if (!add_bound(runs, first + (size_t)(at - pages) * page))
                return false;
        }
    }
    return !is_in_run || add_bound(runs, end);
}

/* Whether nothing was mapped in a range, which then has zeros. The address is only a hint, so this
 * replaces nothing. */
static bool map_zeros(uintptr_t start, size_t bytes)
{
    void *data = mmap((void *)start, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data != MAP_FAILED && data != (void *)start)
        munmap(data, bytes);
    return data == (void *)start;
}

/* Each step takes the longest stretch, of the rest or a half of that and so on, that is all mapped
 * or all free. */
bool hg_fill_holes(uintptr_t start, uintptr_t end, HgVector *holes)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (uintptr_t at = start / page, last = (end + page - 1) / page, count; at < last; at += count)
        for (count = last - at; !hg_is_mapped(at * page, count * page); count /= 2) {
            if (map_zeros(at * page, count * page)) {
                if (!add_bound(holes, at * page) || !add_bound(holes, (at + count) * page))
                    return false;
                break;
            }
            if (count == 1)
                return false;
        }
    return true;
}
#else
bool hg_resident_runs(uintptr_t start, uintptr_t end, HgVector *runs) { return (void)start, (void)end, (void)runs, true; }
bool hg_fill_holes(uintptr_t start, uintptr_t end, HgVector *holes) { return (void)start, (void)end, (void)holes, true; }
#endif
