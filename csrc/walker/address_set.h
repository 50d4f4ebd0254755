/* The set of object addresses, and each one's rank in address order, which is its node id.
 *
 * Objects are at least 16 bytes long, so one bit per 16 bytes of heap tells them apart. With a
 * running count beside every 32 bits, the whole map is 1/64 of the heap and stays in cache, where
 * a table of ids would not. */
#ifndef HG_ADDRESS_SET_H
#define HG_ADDRESS_SET_H

#include "containers.h"
#include "helper.h"

#define HG_CHUNK_SHIFT 18
#define HG_DIRECT_SLOTS 65536
#define HG_CHUNK_WORDS (1 << (HG_CHUNK_SHIFT - 9))

typedef struct {
    uintptr_t base;
    struct {
        uint32_t present;
        union {
            uint32_t tracked; /* until the set is sealed: the members on the collector's lists */
            uint32_t before;  /* afterwards: how many members come before this word */
        };
    } words[HG_CHUNK_WORDS];
    uint32_t odd[HG_CHUNK_WORDS]; /* aligned to 8 bytes only, as static objects can be */
    int64_t edges;                /* at least as many as its members have */
    uint32_t *frozen;             /* as many words, once there is a frozen member */
} HgChunk;

typedef struct {
    HgMap by_base;
    HgMapSlot *direct; /* in front of the map. Neighbours never collide here, and a slot never changes */
    HgVector chunks; /* of HgChunk * */
    HgVector slabs;  /* of HgVector: chunks lie side by side, so that few pages cover the map */
} HgAddressSet;

bool hg_set_init(HgAddressSet *set);
HgChunk *hg_set_new_chunk(HgAddressSet *set, uintptr_t address);
void hg_set_sort(HgAddressSet *set);
/* Numbers the members and returns how many there are. Nothing may be added afterwards. */
uint64_t hg_set_seal(HgAddressSet *set);
void hg_set_free(HgAddressSet *set);

static inline uint32_t hg_popcount(uint32_t bits)
{
    bits -= (bits >> 1) & 0x55555555u;
    bits = (bits & 0x33333333u) + ((bits >> 2) & 0x33333333u);
    return (((bits + (bits >> 4)) & 0x0F0F0F0Fu) * 0x01010101u) >> 24;
}

static inline size_t hg_word_of(uintptr_t address) { return (address >> 9) & (HG_CHUNK_WORDS - 1); }
static inline uint32_t hg_bit_of(uintptr_t address) { return 1u << ((address >> 4) & 31); }

/* The address that the single bit `bit` of a word stands for. */
static inline uintptr_t hg_address_at(const HgChunk *chunk, size_t word, uint32_t bit)
{
#ifdef __GNUC__
    uintptr_t position = (uintptr_t)__builtin_ctz(bit);
#else
    uintptr_t position = hg_popcount(bit - 1);
#endif
    return chunk->base + (word << 9) + (position << 4) + (chunk->odd[word] & bit ? 8 : 0);
}

static inline HgChunk *hg_set_chunk(const HgAddressSet *set, uintptr_t address)
{
    uint64_t key = address >> HG_CHUNK_SHIFT;
    const HgMapSlot *slot = &set->direct[key % HG_DIRECT_SLOTS];
    return (HgChunk *)(slot->key == key ? slot->value : hg_map_get(&set->by_base, key));
}

/* Returns the chunk if the address is new, else NULL; sets *failed when memory runs out. */
static inline HgChunk *hg_set_add(HgAddressSet *set, uintptr_t address, bool *failed)
{
    HgChunk *chunk = hg_set_chunk(set, address);
    if (!chunk && !(chunk = hg_set_new_chunk(set, address))) {
        *failed = true;
        return NULL;
    }
    size_t word = hg_word_of(address);
    uint32_t bit = hg_bit_of(address);
    if (chunk->words[word].present & bit)
        return NULL;
    chunk->words[word].present |= bit;
    if (address & 8)
        chunk->odd[word] |= bit;
    return chunk;
}

static inline int32_t hg_chunk_rank(const HgChunk *chunk, uintptr_t address)
{
    size_t word = hg_word_of(address);
    uint32_t bit = hg_bit_of(address), present = chunk->words[word].present;
    if (!(present & bit))
        return -1;
    return (int32_t)(chunk->words[word].before + hg_popcount(present & (bit - 1)));
}

/* The rank of an address in a sealed set, or -1. The address itself is not read. */
static inline int32_t hg_set_rank(const HgAddressSet *set, const void *pointer)
{
    const HgChunk *chunk = hg_set_chunk(set, (uintptr_t)pointer);
    return chunk ? hg_chunk_rank(chunk, (uintptr_t)pointer) : -1;
}

#endif
