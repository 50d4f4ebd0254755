/* The named references of one object. */
#ifndef HG_REFERENCES_H
#define HG_REFERENCES_H

#include "layouts.h"

void hg_enumerate(HgWalker *w, PyObject *object, HgLayout *layout);
void hg_name_common_edges(HgWalker *w);

static inline bool hg_is_static_type(PyObject *object, const HgLayout *layout)
{
    return layout->family == HG_TYPE && !(((PyTypeObject *)object)->tp_flags & Py_TPFLAGS_HEAPTYPE);
}

/* Whether the first pass must enumerate it on the caller's thread. */
static inline bool hg_needs_interpreter(PyObject *object, const HgLayout *layout)
{
    return layout->is_foreign || hg_is_static_type(object, layout);
}

#endif
