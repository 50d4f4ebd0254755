/* Reads memory of this process through the kernel, which refuses an address that is not mapped
 * where a plain read would crash. Nothing here can write to another process. */
#ifndef HG_PEEK_H
#define HG_PEEK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define HG_PAGE 4096 /* the unit of copying, which divides every system's page */
#define HG_CACHED_PAGES 256

/* Returns whether it could copy all the bytes. */
bool hg_peek(uintptr_t address, void *into, size_t bytes);

/* Copies `bytes` bytes from each address. What is not mapped reads as zeros. */
void hg_gather(const int64_t *addresses, size_t count, size_t bytes, char *into);

/* Whether all of a range is mapped. A lone thread can then read it directly, which is quicker. */
bool hg_is_mapped(uintptr_t address, size_t bytes);

/* Reads mapped memory, which may be a sanitizer's red zone. */
#ifdef __GNUC__
__attribute__((no_sanitize_address))
#endif
static inline uint64_t hg_mapped_word(uintptr_t address)
{
    return *(const uint64_t *)address;
}

/* Copies of recently read pages, for following many pointers. They lie in a shared mapping, which
 * a scan for objects passes over, since a copy of an object looks alive. */
typedef struct {
    unsigned char data[HG_CACHED_PAGES][HG_PAGE];
    uintptr_t page[HG_CACHED_PAGES];
    int pipe[2]; /* that they are copied through, or -1 */
    bool reads_ahead; /* which is quicker, but makes a forked child copy the pages for good */
    /* A readable part of malloc's main heap, which a lone thread reads without copying. Any call of
     * free() may shorten that heap, so its end is asked for again at each read. */
    uintptr_t heap_start, heap_bytes;
} HgPages;

HgPages *hg_pages_new(void); /* NULL if there is no memory */
void hg_pages_free(HgPages *pages);
void hg_pages_load(HgPages *pages, uintptr_t page);

#ifdef __GLIBC__
extern void *__curbrk;
#define HG_HEAP_END ((uintptr_t)__curbrk)
#else
#define HG_HEAP_END 0
#endif

/* The page that an address lies in, or a copy. An unmapped page reads as zeros. */
static inline const unsigned char *hg_page(HgPages *pages, uintptr_t address)
{
    uintptr_t page = address / HG_PAGE;
    if (address - pages->heap_start < pages->heap_bytes && address < HG_HEAP_END)
        return (const unsigned char *)(page * HG_PAGE);
    if (pages->page[page % HG_CACHED_PAGES] != page)
        hg_pages_load(pages, page);
    return pages->data[page % HG_CACHED_PAGES];
}

/* Zero if the address is not mapped, or not aligned. */
static inline uint64_t hg_word(HgPages *pages, uintptr_t address)
{
    uint64_t word = 0;
    if (address % sizeof word == 0)
        memcpy(&word, hg_page(pages, address) + address % HG_PAGE, sizeof word);
    return word;
}

static inline uint32_t hg_half_word(HgPages *pages, uintptr_t address)
{
    uint32_t half = 0;
    if (address % sizeof half == 0)
        memcpy(&half, hg_page(pages, address) + address % HG_PAGE, sizeof half);
    return half;
}

static inline uint8_t hg_byte(HgPages *pages, uintptr_t address) { return hg_page(pages, address)[address % HG_PAGE]; }

#endif
