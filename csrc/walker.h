/* What the parts of the walker share.
 *
 * Every object is enumerated twice by the same code. The first pass only discovers addresses and
 * counts edges. The second runs in address order, with every node's id known, and writes rows
 * into arrays of the right size. */
#ifndef HG_WALKER_H
#define HG_WALKER_H

#include "compat.h"

#include "address_set.h"
#include "walk.h"

#define HG_BATCH 512
#define HG_RECENT_TEXTS 256
#define HG_RECENT_DESCRIPTORS 64

/* The built-in layout that a type has or inherits. */
typedef enum {
    HG_OTHER, HG_STR, HG_INT, HG_BYTEARRAY, HG_LIST, HG_TUPLE, HG_DICT, HG_ORDERED_DICT, HG_SET,
    HG_FROZENSET, HG_DEQUE, HG_QUEUE, HG_TYPE, HG_MODULE, HG_FUNCTION, HG_METHOD, HG_CODE, HG_CELL,
    HG_FRAME, HG_GENERATOR, HG_NDARRAY, HG_HAMT_NODE, HG_LRU_CACHE, HG_LRU_LINK,
} HgFamily;

typedef enum {
    HG_LEAF,    /* refers to nothing */
    HG_DIRECT,  /* its layout is known in full, so tp_traverse is not needed */
    HG_MATCHED, /* tp_traverse defines the edges; names are attached by matching pointers */
} HgRoute;

typedef struct {
    Py_ssize_t offset;
    uint32_t name;
} HgField;

/* How to read the instances of one type. */
typedef struct {
    HgFamily family;
    HgRoute route;
    int32_t index;
    uint32_t traits;
    bool has_attributes, is_heap_type;
    Py_ssize_t fixed_size;
    HgVector fields;
} HgPlan;

typedef struct {
    const HgOptions *options;
    HgHeap *heap;
    HgStatus status;
    bool discovering, matching;
    HgAddressSet set;
    HgMap plans, descriptors, phrases, constants;
    HgVector undiscovered; /* objects that were found and not yet enumerated */
    HgVector reported;     /* ids that the current object's traverse gave */
    HgVector cell_names;   /* pairs of a cell's id and its variable's name */
    HgVector threads;
    int32_t *unnamed;      /* per node: reports that no name has claimed yet */
    uint32_t *text_of;     /* per node: a string's place in the text table, once it has one */
    int64_t edge_count, edge_capacity, node_count, tracked_count;
    int32_t *indices, *external;
    uint32_t *names;
    uintptr_t address_high;
    PyObject *interned_strings;
    uint32_t class_name, dict_name; /* the two commonest edge names */
    size_t batched;
    struct {
        PyObject *object;
        int32_t edge;
    } batch[HG_BATCH];
    struct {
        PyObject *object;
        uint32_t text;
    } recent_texts[HG_RECENT_TEXTS];
    struct {
        HgDescriptorRow row; /* all zero at first, which no object's is */
        int32_t id;
    } recent_descriptors[HG_RECENT_DESCRIPTORS];
} HgWalker;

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

/* Returns the new edge's id, or -1 if a traverse said more than it did the first time. */
static inline int32_t hg_start_edge(HgWalker *w, uint32_t name)
{
    if (w->edge_count == w->edge_capacity) {
        w->heap->failed_traversals++;
        return -1;
    }
    w->names[w->edge_count] = name;
    return (int32_t)w->edge_count++;
}

/* Every edge is subtracted from its target's count at the end, so a borrowed one is added here. */
static inline void hg_write_edge(HgWalker *w, int32_t target, uint32_t name, bool counted)
{
    int32_t edge = hg_start_edge(w, name);
    if (edge < 0)
        return;
    w->indices[edge] = target;
    if (!counted)
        w->external[target]++;
}

/* batch.c */
void hg_flush(HgWalker *w);
void hg_holds_now(HgWalker *w, HgSlot slot, uint32_t name);

/* A reference that is certain to be there. */
static inline void hg_holds_slot(HgWalker *w, HgSlot slot, uint32_t name)
{
    if (!slot.object)
        return;
    int32_t edge = 0;
    if (w->discovering) {
        w->edge_count++;
    } else if (w->matching || !slot.counted) {
        hg_holds_now(w, slot, name);
        return;
    } else if ((edge = hg_start_edge(w, name)) < 0) {
        return;
    }
    w->batch[w->batched].object = slot.object;
    w->batch[w->batched].edge = edge;
    if (++w->batched == HG_BATCH)
        hg_flush(w);
}

static inline void hg_holds(HgWalker *w, void *object, uint32_t name)
{
    hg_holds_slot(w, (HgSlot){object, true}, name);
}

/* A name for a reference, if the object's traverse reported one to `slot`. Never read through. */
static inline void hg_offers_slot(HgWalker *w, HgSlot slot, uint32_t name)
{
    if (!w->matching) {
        hg_holds_slot(w, slot, name);
    } else if (!w->discovering) {
        int32_t target = hg_set_rank(&w->set, slot.object);
        if (target >= 0 && w->unnamed[target]) {
            w->unnamed[target]--;
            hg_write_edge(w, target, name, slot.counted);
        }
    }
}

static inline void hg_offers(HgWalker *w, void *object, uint32_t name)
{
    hg_offers_slot(w, (HgSlot){object, true}, name);
}

/* A reference whose target is not safe to read: it counts if something else found the target. */
static inline void hg_mentions(HgWalker *w, HgSlot slot, uint32_t name)
{
    if (w->discovering)
        w->edge_count++;
    else if (slot.object)
        hg_holds_now(w, slot, name);
}

/* text.c. In the first pass the functions that name edges do no work. */
typedef struct {
    size_t used;
    char bytes[1024];
} HgPhrase;

void hg_phrase_add(HgPhrase *phrase, const char *text);
void hg_phrase_add_int(HgPhrase *phrase, long long number);
void hg_phrase_add_str(HgPhrase *phrase, PyObject *text, Py_ssize_t start);
uint32_t hg_new_text(HgWalker *w, const HgPhrase *phrase);
uint32_t hg_phrase_text(HgWalker *w, const HgPhrase *phrase); /* shared with equal phrases */
uint32_t hg_c_text(HgWalker *w, const char *text);
uint32_t hg_str_text(HgWalker *w, PyObject *text);
uint32_t hg_constant_name(HgWalker *w, unsigned kind, const char *constant);
uint32_t hg_key_name(HgWalker *w, PyObject *key);

static inline uint32_t hg_str_name(HgWalker *w, unsigned kind, PyObject *text)
{
    if (w->discovering)
        return 0;
    size_t at = ((uintptr_t)text >> 4) % HG_RECENT_TEXTS;
    if (w->recent_texts[at].object != text) {
        w->recent_texts[at].object = text;
        w->recent_texts[at].text = hg_str_text(w, text);
    }
    return hg_name(kind, w->recent_texts[at].text);
}

/* plans.c */
HgPlan *hg_new_plan(HgWalker *w, PyTypeObject *type);
int32_t hg_add_type(HgWalker *w, HgTypeRow row);
void hg_free_plans(HgWalker *w);

static inline HgPlan *hg_plan(HgWalker *w, PyTypeObject *type)
{
    HgPlan *plan = (HgPlan *)hg_map_get(&w->plans, (uintptr_t)type);
    return plan ? plan : hg_new_plan(w, type);
}

/* references.c */
void hg_enumerate(HgWalker *w, PyObject *object, HgPlan *plan);

/* frames.c */
void hg_enumerate_frame_object(HgWalker *w, PyFrameObject *frame);
void hg_enumerate_generator(HgWalker *w, PyObject *generator);
void hg_name_cells(HgWalker *w, PyFunctionObject *function);
uint32_t hg_frame_label(HgWalker *w, _PyInterpreterFrame *frame);
uint32_t hg_code_label(HgWalker *w, PyCodeObject *code);
void hg_list_threads(HgWalker *w);
void hg_enumerate_roots(HgWalker *w);

/* ndarray.c */
bool hg_ndarray_owns_objects(PyObject *array);
void hg_enumerate_ndarray(HgWalker *w, PyObject *array);
uint32_t hg_describe_ndarray(HgWalker *w, PyObject *array, int32_t node);

/* describe.c */
int32_t hg_descriptor(HgWalker *w, HgDescriptorRow row);
int32_t hg_describe(HgWalker *w, PyObject *object, HgPlan *plan, int32_t node);

#endif
