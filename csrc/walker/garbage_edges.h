/* The objects that a collection is about to free, and the references among them. */
#ifndef HG_GARBAGE_EDGES_H
#define HG_GARBAGE_EDGES_H

#include "containers.h"

typedef struct {
    int64_t address;
    int64_t kind; /* a hash of the type's name, and of the code's if it has any */
} HgGarbageObject;

typedef struct {
    int64_t source, target; /* positions among the objects; sources ascend */
    int64_t name;           /* a hash, or 0 */
} HgGarbageReference;

typedef struct {
    HgVector objects;     /* of HgGarbageObject: the garbage, then all that only the garbage holds */
    size_t garbage_count;
    HgVector suspects;    /* of int64_t: the positions of the objects that match a rule */
    HgVector references;  /* of HgGarbageReference; listed only if there are suspects */
} HgGarbage;

/* Fills in `references`, and each object's `kind`. `positions` maps addresses to position + 1. */
bool hg_list_garbage_references(HgGarbage *garbage, const HgMap *positions);

#endif
