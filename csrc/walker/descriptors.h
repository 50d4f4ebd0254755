/* Nodes that agree in type, size, length and label share one descriptor. */
#ifndef HG_DESCRIPTORS_H
#define HG_DESCRIPTORS_H

#include "walker.h"

static inline bool hg_is_same_descriptor(const HgDescriptorRow *a, const HgDescriptorRow *b)
{
    return a->type == b->type && a->label == b->label && a->size == b->size && a->length == b->length;
}

static inline int32_t hg_new_descriptor(HgWalker *w, HgDescriptorRow row)
{
    HG_PUSH(w, w->rows->descriptors, HgDescriptorRow, row.type, row.label, row.size, row.length);
    return (int32_t)HG_COUNT(w->rows->descriptors, HgDescriptorRow) - 1;
}

/* The id of the descriptor with these values, which is added if it is new. */
int32_t hg_descriptor(HgWalker *w, HgDescriptorRow row);

#endif
