/* The references among garbage objects, named just well enough to recognise a cycle again. */
#include "compat.h"

#include "garbage_edges.h"

typedef struct {
    HgVector *references;
    const HgMap *positions;
    int64_t source;
    bool failed;
} Listing;

/* Only an exact string's hash is sure to run no code. */
static uint64_t hash_of(PyObject *text)
{
    return text && PyUnicode_CheckExact(text) ? (uint64_t)PyUnicode_Type.tp_hash(text) : 0;
}

/* Names, not addresses: a class or a function may be made anew at every step. */
static uint64_t kind_of(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE)
        return hash_of(((PyHeapTypeObject *)type)->ht_qualname);
    PyObject *name = NULL;
    if (PyFunction_Check(object))
        name = ((PyFunctionObject *)object)->func_qualname;
    else if (PyGen_CheckExact(object) || PyCoro_CheckExact(object) || PyAsyncGen_CheckExact(object))
        name = ((PyGenObject *)object)->gi_qualname;
    else if (PyFrame_Check(object)) {
        PyObject *code = hg_frame_code(((PyFrameObject *)object)->f_frame).object;
        name = code && PyCode_Check(code) ? ((PyCodeObject *)code)->co_qualname : NULL;
    }
    return (uintptr_t)type + hash_of(name);
}

static void add(Listing *listing, PyObject *target, uint64_t name)
{
    uintptr_t position = hg_map_get(listing->positions, (uintptr_t)target);
    if (!position)
        return;
    HgGarbageReference *row = hg_vector_extend(listing->references, sizeof(HgGarbageReference));
    if (row)
        *row = (HgGarbageReference){listing->source, (int64_t)position - 1, (int64_t)name};
    listing->failed |= !row;
}

static int add_unnamed(PyObject *target, void *listing)
{
    add(listing, target, 0);
    return 0;
}

/* Keys that are written in the source are interned. The others are data, and differ each time. */
static void add_entries(Listing *listing, PyObject *dict)
{
    PyObject *key, *value;
    for (Py_ssize_t at = 0; ((PyDictObject *)dict)->ma_keys && PyDict_Next(dict, &at, &key, &value);)
        if (PyUnicode_CheckExact(key) && PyUnicode_CHECK_INTERNED(key))
            add(listing, value, hash_of(key));
}

static void add_attributes(Listing *listing, PyObject *object)
{
    PyObject *dict;
    PyDictValues *values;
    hg_attributes(object, &dict, &values);
    PyDictKeysObject *keys = values ? ((PyHeapTypeObject *)Py_TYPE(object))->ht_cached_keys : NULL;
    for (Py_ssize_t i = 0, count = keys ? hg_value_count(keys, values) : 0; i < count; i++)
        add(listing, values->values[i], hash_of(DK_UNICODE_ENTRIES(keys)[i].me_key));

    for (PyTypeObject *type = Py_TYPE(object); type && type->tp_flags & Py_TPFLAGS_HEAPTYPE; type = type->tp_base)
        for (PyMemberDef *slot = type->tp_members; slot && slot->name; slot++)
            if (slot->type == T_OBJECT_EX && slot->offset > 0 && slot->offset < type->tp_basicsize)
                add(listing, *(PyObject **)(void *)((char *)object + slot->offset), (uint64_t)slot->offset);
}

/* A named reference is listed twice, with its name and without. */
bool hg_list_garbage_references(HgGarbage *garbage, const HgMap *positions)
{
    Listing listing = {.references = &garbage->references, .positions = positions};
    for (; !listing.failed && (size_t)listing.source < HG_COUNT(garbage->objects, HgGarbageObject); listing.source++) {
        HgGarbageObject *row = &HG_ITEMS(garbage->objects, HgGarbageObject)[listing.source];
        PyObject *object = (PyObject *)(uintptr_t)row->address;
        row->kind = (int64_t)kind_of(object);
        if (!PyObject_IS_GC(object) || !Py_TYPE(object)->tp_traverse)
            continue;
        if (Py_TYPE(object)->tp_traverse(object, add_unnamed, &listing))
            PyErr_Clear();
        if (PyDict_Check(object))
            add_entries(&listing, object);
        if (Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE)
            add_attributes(&listing, object);
    }
    return !listing.failed;
}
