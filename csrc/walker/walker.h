/* The state of a walk, which all its parts share.
 *
 * Every object is enumerated twice by the same code. The first pass only discovers addresses and
 * counts edges. The second runs in address order, with every node's id known, and writes rows
 * into arrays of the right size.
 *
 * On a large heap two walkers share each pass: the calling thread's, and a helper's (helper.h).
 * What may need the interpreter, such as an extension type's traverse, is done by the caller in
 * the first pass and recorded, so that either can replay it in the second. */
#ifndef HG_WALKER_H
#define HG_WALKER_H

#include "compat.h"

#include "address_set.h"
#include "helper.h"
#include "tables.h"

#define HG_BATCH 512
#define HG_RECENT_TEXTS 1024
#define HG_RECENT_DESCRIPTORS 2048
#define HG_RECENT_PHRASES 512
#define HG_CODE_FIELDS 9
#define HG_SEGMENTS 64
#define HG_ORDERED_TABLES 3 /* address runs, arrays and inspected objects */

#define HG_BLOCK_TEXTS 512

/* Texts with consecutive numbers. Each walker fills a block of its own, and so seldom waits. */
typedef struct {
    uint32_t first, count, ends[HG_BLOCK_TEXTS];
    HgVector bytes;
} HgTextBlock;

/* A run of chunks, which one walker records. The caller's takes them upwards from the first, and
 * the helper downwards from the last, until they meet. */
typedef struct {
    size_t first_chunk;
    int64_t first_node, first_edge;
    int64_t edge_count;                    /* these two only if the helper has taken it: */
    size_t row_ends[HG_ORDERED_TABLES];    /* the bytes of its tables afterwards */
} HgSegment;

/* What the walkers have in common. `lock` guards the layouts, the heap's types, the phrases, the
 * list of blocks, and the growth of the set. */
typedef struct {
    HgAddressSet set;
    HgMap layouts, phrases;
    HgVector text_blocks;      /* of HgTextBlock *, in the order of their numbers */
    HgTextBlock *phrase_block; /* the one that new phrases go into */
    HgMap recorded;      /* by object: one more than its place in `recordings` */
    HgVector recordings; /* of pointers: each list ends with NULL */
    uint32_t *text_of;   /* per node: a string's place in the text table, once it has one */
    HgChunk **seeds;     /* the chunks that have tracked objects */
    size_t seed_count;
    HgSegment segments[HG_SEGMENTS + 1]; /* the last only marks the end */
    size_t segment_count;
    bool has_helper;
    char padding[64]; /* what follows is written often, and so has a cache line of its own */
    size_t next_seed, segments_taken;
    int lock, is_stopped;
    char more_padding[64];
} HgShared;

typedef struct {
    const HgOptions *options;
    HgHeap *heap;
    HgHeap *rows; /* where it appends to the tables whose length is not known in advance */
    HgShared *shared;
    HgAddressSet *set;
    HgStatus status;
    bool discovering, matching, is_helper;
    int lock_depth;
    size_t own_segments;
    HgTextBlock *text_block;
    HgMap layouts, descriptors, constants;
    HgMap itemised_labels; /* those that have their rows in `positions` or `shapes` */
    HgVector undiscovered; /* objects that were found and not yet enumerated */
    HgVector handed_over;  /* those that the helper leaves to the caller */
    HgVector reported;     /* what the current object's traverse gave; NULL once it has a name */
    HgVector cell_names;   /* pairs of a cell's id and its variable's name */
    HgVector corrections;  /* pairs of a node and what to add to its external count */
    HgVector threads;
    int32_t *unnamed;      /* per node, if many are reported: those that no name has claimed yet */
    int64_t edge_count, edge_capacity, node_count, tracked_count, total_nodes;
    int32_t *indptr, *indices, *descriptor, *external; /* the heap's, whose own fields change */
    uint32_t *names;
    uint16_t *address_low;
    uint8_t *flags;
    uintptr_t address_high;
    PyObject *interned_strings;
    uint32_t class_name, dict_name, code_names[HG_CODE_FIELDS]; /* the commonest edge names */
    struct {
        PyObject *path;
        Py_ssize_t name_start;
        bool is_installed;
    } recent_file;
    PyObject *members[HG_CHUNK_WORDS * 32]; /* of the chunk at hand */
    size_t batched;
    struct {
        PyObject *object;
        int32_t edge; /* in the first pass: whether it is known to refer to nothing */
    } batch[HG_BATCH];
    struct {
        PyObject *object;
        uint32_t text;
    } recent_texts[HG_RECENT_TEXTS];
    struct {
        uint32_t text, used;
        char bytes[24];
    } recent_phrases[HG_RECENT_PHRASES];
    struct {
        HgDescriptorRow row; /* all zero at first, which no object's is */
        int32_t id;
    } recent_descriptors[HG_RECENT_DESCRIPTORS];
} HgWalker;

static inline void hg_lock(HgWalker *w)
{
    if (w->shared->has_helper && !w->lock_depth++)
        hg_spin_lock(&w->shared->lock);
}

static inline void hg_unlock(HgWalker *w)
{
    if (w->shared->has_helper && !--w->lock_depth)
        HG_STORE(w->shared->lock, 0);
}

static inline uint32_t hg_name(unsigned kind, size_t payload)
{
    return (uint32_t)Py_MIN(payload, HG_PAYLOAD_MAX) << 4 | kind;
}

static inline void *hg_extend(HgWalker *w, HgVector *vector, size_t bytes)
{
    void *room = hg_vector_extend(vector, bytes);
    if (!room)
        w->status = HG_NO_MEMORY;
    return room;
}

#define HG_PUSH(w, vector, type, ...)                                \
    do {                                                             \
        type *pushed = hg_extend((w), &(vector), sizeof(type));      \
        if (pushed)                                                  \
            *pushed = (type){__VA_ARGS__};                           \
    } while (0)

#endif
