/* The collector's own rule, applied without its consequences: among the generations collected, an
 * object lives if it has more references than those objects explain, or a living one refers to it.
 *
 * Like the collector, this keeps its counts in the objects' back links and then rebuilds them. */
#include "compat.h"

#include "garbage.h"

#define UNDECIDED ((uintptr_t)_PyGC_PREV_MASK_COLLECTING)
#define FINALIZED ((uintptr_t)_PyGC_PREV_MASK_FINALIZED)
#define ONE_REFERENCE ((uintptr_t)1 << _PyGC_PREV_SHIFT)
#define PLENTY (1 << 28)

#define FOR_EACH_LINK(link, generation)                                                   \
    for (PyGC_Head *head_ = &hg_generation(generation)->head, *link = hg_gc_link(head_->_gc_next); \
         link != head_; link = hg_gc_link(link->_gc_next))

static inline PyObject *object_of(PyGC_Head *link) { return (PyObject *)(link + 1); }

static inline bool has_link(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    return PyType_IS_GC(type) && (!type->tp_is_gc || type->tp_is_gc(object));
}

static inline PyGC_Head *undecided_link(PyObject *object)
{
    return object && has_link(object) && _Py_AS_GC(object)->_gc_prev & UNDECIDED ? _Py_AS_GC(object) : NULL;
}

static inline void traverse(PyObject *object, visitproc visit, void *context)
{
    if (Py_TYPE(object)->tp_traverse && Py_TYPE(object)->tp_traverse(object, visit, context))
        PyErr_Clear();
}

/* An overdrawn count wraps round to a large one, which errs on the side of life. */
static int explain(PyObject *object, void *unused)
{
    (void)unused;
    PyGC_Head *link = undecided_link(object);
    if (link)
        link->_gc_prev -= ONE_REFERENCE;
    return 0;
}

/* From 3.14 a generator reports references that it only borrows. */
static void visit_borrowed(PyObject *object, visitproc visit, void *context)
{
    bool is_generator = PyGen_CheckExact(object) || PyCoro_CheckExact(object) || PyAsyncGen_CheckExact(object);
    if (!is_generator || !hg_generator_has_frame(object))
        return;
    _PyInterpreterFrame *frame = hg_generator_frame(object);
    for (Py_ssize_t i = 0, depth = hg_frame_depth(frame); i < depth; i++) {
        HgSlot slot = hg_slot(frame->localsplus[i]);
        if (slot.object && !slot.counted)
            visit(slot.object, context);
    }
}

static int unexplain(PyObject *object, void *unused)
{
    (void)unused;
    PyGC_Head *link = undecided_link(object);
    if (link)
        link->_gc_prev += ONE_REFERENCE;
    return 0;
}

/* The stack of objects still to be traversed is threaded through their links too. */
static int keep(PyObject *object, void *stack)
{
    PyGC_Head *link = undecided_link(object), **top = stack;
    if (link) {
        link->_gc_prev = (uintptr_t)*top | (link->_gc_prev & FINALIZED);
        *top = link;
    }
    return 0;
}

static void mark_living(int oldest)
{
    for (int generation = 0; generation <= oldest; generation++)
        FOR_EACH_LINK(link, generation) {
            Py_ssize_t count = Py_REFCNT(object_of(link));
            uintptr_t references = count > 0 && count < PLENTY ? (uintptr_t)count : PLENTY;
            link->_gc_prev = references * ONE_REFERENCE | UNDECIDED | (link->_gc_prev & FINALIZED);
        }
    for (int generation = 0; generation <= oldest; generation++)
        FOR_EACH_LINK(link, generation) {
            visit_borrowed(object_of(link), unexplain, NULL);
            traverse(object_of(link), explain, NULL);
        }
    for (int generation = 0; generation <= oldest; generation++)
        FOR_EACH_LINK(link, generation) {
            PyGC_Head *top = NULL;
            if (link->_gc_prev & UNDECIDED && link->_gc_prev >= ONE_REFERENCE)
                keep(object_of(link), &top);
            while (top) {
                PyObject *object = object_of(top);
                top = hg_gc_link(top->_gc_prev);
                traverse(object, keep, &top);
            }
        }
}

typedef struct {
    HgGarbage *garbage;
    HgMap positions; /* plus one */
    HgMap lost;      /* how many of its references each other object will lose, plus PLENTY */
    bool failed;
} FreedObjects;

static void add_freed(FreedObjects *freed, PyObject *object)
{
    HgVector *objects = &freed->garbage->objects;
    HgGarbageObject *row = freed->failed ? NULL : hg_vector_extend(objects, sizeof(HgGarbageObject));
    if (row)
        *row = (HgGarbageObject){(int64_t)(uintptr_t)object, 0};
    freed->failed = !row || !hg_map_put(&freed->positions, (uintptr_t)object, HG_COUNT(*objects, HgGarbageObject));
}

static void relink(int oldest, FreedObjects *freed)
{
    for (int generation = 0; generation <= oldest; generation++) {
        PyGC_Head *previous = &hg_generation(generation)->head;
        FOR_EACH_LINK(link, generation) {
            if (link->_gc_prev & UNDECIDED)
                add_freed(freed, object_of(link));
            link->_gc_prev = (uintptr_t)previous | (link->_gc_prev & FINALIZED);
            previous = link;
        }
    }
}

static Py_ssize_t change_lost(FreedObjects *freed, PyObject *object, int change)
{
    uintptr_t known = hg_map_get(&freed->lost, (uintptr_t)object);
    Py_ssize_t lost = (known ? (Py_ssize_t)known - PLENTY : 0) + change;
    freed->failed |= !hg_map_put(&freed->lost, (uintptr_t)object, (uintptr_t)(lost + PLENTY));
    return lost;
}

/* Older and untracked objects go too, once every reference to them has. */
static int release(PyObject *object, void *context)
{
    FreedObjects *freed = context;
    if (!object || PyUnicode_CheckExact(object) || PyLong_CheckExact(object) || PyFloat_CheckExact(object)
        || hg_map_get(&freed->positions, (uintptr_t)object))
        return 0;
    if (change_lost(freed, object, 1) >= Py_REFCNT(object))
        add_freed(freed, object);
    return 0;
}

static int unrelease(PyObject *object, void *freed)
{
    change_lost(freed, object, -1);
    return 0;
}

static bool matches(PyTypeObject *type, PyObject *rules)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(rules); i++) {
        PyObject *rule = PyList_GET_ITEM(rules, i);
        PyTypeObject *wanted = (PyTypeObject *)PyTuple_GET_ITEM(rule, 0);
        bool siblings = PyTuple_GET_ITEM(rule, 2) == Py_True && wanted->tp_traverse;
        if (PyType_IsSubtype(type, wanted) || (siblings && type->tp_traverse == wanted->tp_traverse))
            return true;
    }
    return false;
}

bool hg_predict_garbage(int generation, PyObject *rules, HgGarbage *garbage)
{
    FreedObjects freed = {.garbage = garbage};
    int oldest = hg_oldest_collected(generation);
    mark_living(oldest);
    relink(oldest, &freed);
    garbage->garbage_count = HG_COUNT(garbage->objects, HgGarbageObject);

    for (size_t i = 0; !freed.failed && i < HG_COUNT(garbage->objects, HgGarbageObject); i++) {
        PyObject *object = (PyObject *)(uintptr_t)HG_ITEMS(garbage->objects, HgGarbageObject)[i].address;
        visit_borrowed(object, unrelease, &freed);
        if (has_link(object))
            traverse(object, release, &freed);
        if (!matches(Py_TYPE(object), rules))
            continue;
        int64_t *position = hg_vector_extend(&garbage->suspects, sizeof(int64_t));
        if (position)
            *position = (int64_t)i;
        freed.failed |= !position;
    }
    bool done = !freed.failed && (!garbage->suspects.used || hg_list_garbage_references(garbage, &freed.positions));
    hg_map_free(&freed.positions);
    hg_map_free(&freed.lost);
    return done;
}

void hg_garbage_free(HgGarbage *garbage)
{
    hg_vector_free(&garbage->objects);
    hg_vector_free(&garbage->suspects);
    hg_vector_free(&garbage->references);
}
