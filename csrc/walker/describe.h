/* An object's type, shallow size, length and label. */
#ifndef HG_DESCRIBE_H
#define HG_DESCRIBE_H

#include "layouts.h"

int32_t hg_describe(HgWalker *w, PyObject *object, HgLayout *layout, int32_t node);

#endif
