#include <Python.h>

#include "detach.h"
#include "maps.h"

#define MAX_MAPPINGS 8192
#define MAX_DESCRIPTORS (1 << 20)

static const char *maps = "";
static char status[8192];

/* What the child found mapped when it began, in ascending order. Memory that a driver keeps from
 * children leaves a hole, where the child's own allocations may land. */
static struct { uintptr_t start, end; } inherited[MAX_MAPPINGS];
static size_t inherited_count;

const char *hg_maps_at_fork(void) { return maps; }

const char *hg_status_at_fork(void) { return status; }

void hg_forget_inherited(void) { inherited_count = 0; }

#ifdef HAVE_FORK

#include <fcntl.h>
#include <sys/mman.h>

static void close_by_number(void)
{
    for (long number = Py_MIN(sysconf(_SC_OPEN_MAX), MAX_DESCRIPTORS); number--;)
        close((int)number);
}

#ifdef __linux__
#include <sys/syscall.h>

enum { CLOSE_RANGE = 436, UNSHARE = 2 }; /* from Linux 5.9, and alike on every processor */
enum { MIN_TEXT = 1 << 19, MAX_TEXT = 1 << 27 };

bool hg_can_unshare_descriptors(void) { return !syscall(CLOSE_RANGE, ~0U, ~0U, 0); }

/* The limit on descriptors may be a million, or less than the number of one that is open. */
static void close_listed(void)
{
    struct Entry { uint64_t inode, offset; uint16_t length; char type, name[]; } *entry;
    _Alignas(struct Entry) char entries[4096];
    close(0); /* in case there is none to spare */
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    if (folder < 0) {
        close_by_number();
        return;
    }
    for (long length; (length = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;)
        for (long at = 0; at < length; at += entry->length) {
            entry = (struct Entry *)(void *)(entries + at);
            if (entry->name[0] != '.' && atoi(entry->name) != folder)
                close(atoi(entry->name));
        }
    close(folder);
}

static void close_all(bool are_shared)
{
    if (!are_shared)
        close_listed();
    else if (syscall(CLOSE_RANGE, 0U, ~0U, UNSHARE))
        _exit(1); /* to go on would be to work with the job's own table */
}

/* Returns the length of the text, which is cut short if it fills the room. */
static size_t read_text(const char *path, char *text, size_t room)
{
    size_t used = 0;
    int file = open(path, O_RDONLY);
    for (ssize_t count; used + 1 < room && (count = read(file, text + used, room - 1 - used)) > 0;)
        used += (size_t)count;
    close(file);
    text[used] = 0;
    return used;
}

/* The text gets a shared mapping, so that it is never counted among the job's anonymous memory. */
static const char *record_maps(void)
{
    for (size_t room = MIN_TEXT; room <= MAX_TEXT; room *= 4) {
        char *text = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (text == MAP_FAILED)
            break;
        if (read_text("/proc/self/maps", text, room) + 1 < room)
            return text;
        munmap(text, room);
    }
    return "";
}

static void add_inherited(uintptr_t start, uintptr_t end)
{
    if (inherited_count && inherited[inherited_count - 1].end == start) {
        inherited[inherited_count - 1].end = end;
    } else if (inherited_count < MAX_MAPPINGS) {
        inherited[inherited_count].start = start;
        inherited[inherited_count++].end = end;
    }
}

static void detach_memory(const void *kept)
{
    HgMapping each;
    read_text("/proc/self/status", status, sizeof status);
    maps = record_maps();
    inherited_count = 0; /* a child may have a child */
    for (const char *line = maps; (line = hg_next_mapping(line, &each));) {
        void *start = (void *)each.start;
        if (each.access[3] == 'p')
            add_inherited(each.start, each.end);
        else if (start != kept && start != maps)
            mmap(start, each.end - each.start, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
}

/* If memory runs out all the same, the kernel should kill this process and not the job. */
static void volunteer_for_oom_killer(void)
{
    int file = open("/proc/self/oom_score_adj", O_WRONLY);
    ssize_t written = write(file, "1000", 4);
    (void)written;
    close(file);
}
#else
bool hg_can_unshare_descriptors(void) { return false; }
static void close_all(bool are_shared) { (void)are_shared, close_by_number(); }
static void detach_memory(const void *kept) { (void)kept; }
static void volunteer_for_oom_killer(void) {}
#endif

void hg_detach(bool shares_descriptors, const void *kept)
{
    close_all(shares_descriptors);
    for (int stream = 0; stream < 3; stream++)
        (void)!open("/dev/null", O_RDWR);
    detach_memory(kept);
    volunteer_for_oom_killer();
}

void hg_discard_pages(uintptr_t address, size_t bytes)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t start = (address + page - 1) / page * page, end = (address + bytes) / page * page;
    size_t low = 0, high = inherited_count;
    while (low < high) { /* finds the first mapping that ends after the start */
        size_t middle = (low + high) / 2;
        if (inherited[middle].end <= start)
            low = middle + 1;
        else
            high = middle;
    }
    if (start < end && low < inherited_count && inherited[low].start <= start && end <= inherited[low].end)
        madvise((void *)start, end - start, MADV_DONTNEED);
}

#else

void hg_discard_pages(uintptr_t address, size_t bytes) {}

#endif
