/* How the instances of each type are read, which is decided once for a type. */
#ifndef HG_LAYOUTS_H
#define HG_LAYOUTS_H

#include "walker.h"

/* The built-in type that a type is or inherits from. */
typedef enum {
    HG_OTHER, HG_STR, HG_INT, HG_ARRAY, HG_BYTES_IO, HG_STRING_IO, HG_BYTEARRAY,
    HG_LIST, HG_TUPLE, HG_DICT, HG_ORDERED_DICT, HG_SET,
    HG_FROZENSET, HG_DEQUE, HG_QUEUE, HG_TYPE, HG_MODULE, HG_FUNCTION, HG_METHOD, HG_CODE, HG_CELL,
    HG_FRAME, HG_GENERATOR, HG_NDARRAY, HG_HAMT_NODE, HG_LRU_CACHE, HG_LRU_LINK,
} HgFamily;

typedef enum {
    HG_LEAF,    /* refers to nothing */
    HG_DIRECT,  /* its layout is known in full, so tp_traverse is not needed */
    HG_MATCHED, /* tp_traverse defines the edges; names are attached by matching pointers */
} HgReading;

typedef struct {
    Py_ssize_t offset;
    uint32_t name;
} HgField;

/* How to read the instances of one type. */
typedef struct {
    HgFamily family;
    HgReading reading;
    int32_t index;
    uint64_t traits;
    bool has_attributes, is_heap_type;
    bool is_foreign; /* its traverse is not known to be one that only reads */
    Py_ssize_t fixed_size;
    HgVector fields;
} HgLayout;

/* For a type that this walker has not met, though the other may have. */
HgLayout *hg_new_layout(HgWalker *w, PyTypeObject *type);
int32_t hg_add_type(HgWalker *w, HgTypeRow row);
void hg_free_layouts(HgMap *layouts);

static inline HgLayout *hg_layout(HgWalker *w, PyTypeObject *type)
{
    HgLayout *layout = (HgLayout *)hg_map_get(&w->layouts, (uintptr_t)type);
    return layout ? layout : hg_new_layout(w, type);
}

#endif
