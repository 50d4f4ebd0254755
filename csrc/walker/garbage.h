/* What a collection is about to free, worked out just before it starts. */
#ifndef HG_GARBAGE_H
#define HG_GARBAGE_H

#include <Python.h>

#include "garbage_edges.h"

/* `rules` is a list of (type, traits, siblings), as for a walk. The cost is that of marking the
 * generations collected. No Python code runs and no reference is taken, so the addresses are good
 * only until some does. No collection may be under way. Returns false when memory runs out. */
bool hg_predict_garbage(int generation, PyObject *rules, HgGarbage *garbage);
void hg_garbage_free(HgGarbage *garbage);

#endif
