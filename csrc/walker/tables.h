/* What a walk is given, and the tables that it fills. */
#ifndef HG_TABLES_H
#define HG_TABLES_H

#include <Python.h>

#include "containers.h"

/* These mirror heapgraph/graph/schema.py, which documents them. */
enum {
    HG_INTERNAL, HG_ATTRIBUTE, HG_FIELD, HG_INDEX, HG_ITEM, HG_KEY, HG_KEY_LITERAL, HG_KEY_OBJECT,
    HG_MEMBER, HG_NAMESPACE, HG_VARIABLE, HG_CLOSURE, HG_NATIVE, HG_NATIVE_ATTRIBUTE, HG_PARTS,
    HG_DEAD_VARIABLE,
};
enum { HG_MEMBER_ELEMENT, HG_MEMBER_KEY };
enum { HG_ROOT_INTERPRETER = 5, HG_FROZEN = 8, HG_OPAQUE = 16, HG_HIDDEN = 32, HG_IS_NAMESPACE = 64 };
enum { HG_TRAIT_HIDDEN = 1, HG_TRAIT_PLUMBING = 2, HG_TRAIT_INSPECT = 4, HG_TRAIT_FRAME = 8 };

#define HG_PAYLOAD_MAX 0x0FFFFFFFu

typedef struct {
    PyTypeObject *type;
    uint64_t traits;
    bool siblings; /* also types with the same tp_traverse, for families with no common base */
} HgTraitRule;

typedef struct {
    const HgTraitRule *rules;
    size_t rule_count;
    PyTypeObject *plain_class; /* any class made by a class statement */
    PyTypeObject *ndarray;
    size_t itemsize_offset; /* in numpy's dtype struct, whose layout changed in numpy 2 */
    size_t itemsize_width;
    PyObject *modules; /* sys.modules */
    int64_t limit;     /* on nodes, and on edges */
    const char *standard_library; /* its folder, with the last slash */
    int64_t min_tracked_for_helper; /* the tracked objects from which a second thread is used */
    bool (*takes_ctrl_c)(void);     /* polled to end the walk early; may be NULL */
    PyObject *muted_audit_hooks;    /* the interpreter's list of them, while it is set aside */
} HgOptions;

/* Rows are all int64, so that numpy can view a table as a matrix. */
typedef struct { int64_t type, label, size, length; } HgDescriptorRow;
typedef struct { int64_t name, module, traits, address; } HgTypeRow;
typedef struct { int64_t high, first; } HgAddressRunRow;
typedef struct { int64_t node, thread, globals; } HgFrameRow; /* globals is 0 for a thread's state */
typedef struct { int64_t node, data, nbytes, owns; } HgArrayRow;
typedef struct { int64_t node, traits, address, count; } HgInspectRow;

typedef struct { int64_t label, function, file, line; } HgPositionRow;
typedef struct { int64_t label, dtype, rank, size; } HgShapeRow;

typedef enum { HG_DONE, HG_NO_MEMORY, HG_TOO_LARGE, HG_INTERRUPTED, HG_UNKNOWN_LAYOUT } HgStatus;

typedef struct {
    HgVector indptr, indices;  /* int32 */
    HgVector names;            /* uint32 per edge: payload << 4 | kind */
    HgVector descriptor;       /* int32 per node */
    HgVector flags;            /* uint8 per node */
    HgVector external;         /* int32 per node: its count less the references found */
    HgVector address_low;      /* uint16 per object */
    HgVector text, text_ends;  /* UTF-8 bytes; int64 */
    HgVector address_runs, descriptors, types, frames, arrays, inspect, positions, shapes;
    int64_t failed_traversals;
    bool collecting; /* what a collection is freeing is on none of its lists */
    bool interpreter_is_unknown; /* another release laid its state out otherwise, so it was not read */
} HgHeap;

#endif
