#define NEED_OPCODE_TABLES
#include "compat.h"

#include "run_counts.h"

bool hg_may_have_run(PyObject *code) { return hg_counters_allow_a_run((PyCodeObject *)code); }
