/* An object's type, shallow size, length and label. Objects that agree in all four share one
 * descriptor, so a node costs four bytes for them. Sizes come from the layout, since __sizeof__
 * is user code. */
#include "describe.h"

#include "descriptors.h"
#include "frames.h"
#include "ndarray.h"
#include "text.h"

#define POINTER ((Py_ssize_t)sizeof(void *))

static Py_ssize_t str_size(PyObject *text, Py_ssize_t fixed)
{
    if (!hg_str_is_readable(text))
        return fixed;
    if (PyUnicode_IS_COMPACT(text))
        fixed = PyUnicode_IS_ASCII(text) ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
    return fixed + (PyUnicode_GET_LENGTH(text) + 1) * (Py_ssize_t)PyUnicode_KIND(text);
}

static Py_ssize_t keys_size(PyDictKeysObject *keys)
{
    Py_ssize_t entry = DK_IS_UNICODE(keys) ? sizeof(PyDictUnicodeEntry) : sizeof(PyDictKeyEntry);
    return (Py_ssize_t)sizeof(PyDictKeysObject) + ((Py_ssize_t)1 << keys->dk_log2_index_bytes)
           + ((Py_ssize_t)2 << keys->dk_log2_size) / 3 * entry;
}

static Py_ssize_t dict_table_size(PyDictObject *dict)
{
    PyDictKeysObject *keys = dict->ma_keys;
    if (dict->ma_values)
        return (keys->dk_nentries + keys->dk_usable) * POINTER;
    return keys->dk_refcnt == 1 ? keys_size(keys) : 0; /* the empty table is shared */
}

static Py_ssize_t inline_values_size(PyObject *object)
{
    PyObject *dict;
    PyDictValues *values;
    hg_attributes(object, &dict, &values);
    PyDictKeysObject *keys = values ? ((PyHeapTypeObject *)Py_TYPE(object))->ht_cached_keys : NULL;
    return keys ? hg_value_count(keys, values) * POINTER : 0;
}

static uint32_t type_label(HgWalker *w, PyTypeObject *type)
{
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE)
        return hg_str_text(w, ((PyHeapTypeObject *)type)->ht_qualname);
    return hg_c_text(w, type->tp_name);
}

static uint32_t function_label(HgWalker *w, PyObject *function)
{
    if (!function || !PyFunction_Check(function))
        return 0;
    return hg_str_text(w, ((PyFunctionObject *)function)->func_qualname);
}

static uint32_t label(HgWalker *w, PyObject *object, HgLayout *layout, int32_t node)
{
    switch (layout->family) {
    case HG_TYPE:
        return type_label(w, (PyTypeObject *)object);
    case HG_MODULE:
        return hg_str_text(w, ((PyModuleObject *)object)->md_name);
    case HG_FUNCTION:
        return function_label(w, object);
    case HG_METHOD:
        return function_label(w, ((PyMethodObject *)object)->im_func);
    case HG_CODE:
        return hg_code_label(w, (PyCodeObject *)object);
    case HG_FRAME:
        return hg_frame_label(w, ((PyFrameObject *)object)->f_frame);
    case HG_GENERATOR:
        return hg_generator_has_frame(object) ? hg_frame_label(w, hg_generator_frame(object))
                                              : hg_str_text(w, ((PyGenObject *)object)->gi_qualname);
    case HG_NDARRAY:
        return hg_describe_ndarray(w, object, node);
    default:
        return 0;
    }
}

/* How a deque starts, whose items are in linked blocks. No header declares it. */
typedef struct { PyObject_VAR_HEAD void *left_block, *right_block; Py_ssize_t left_index; } DequeStart;
enum { DEQUE_BLOCK_ITEMS = 64, DEQUE_BLOCK_LINKS = 2 };

static Py_ssize_t deque_blocks_size(DequeStart *deque)
{
    Py_ssize_t blocks = (deque->left_index + Py_SIZE(deque) + DEQUE_BLOCK_ITEMS - 1) / DEQUE_BLOCK_ITEMS;
    return blocks * (DEQUE_BLOCK_ITEMS + DEQUE_BLOCK_LINKS) * POINTER;
}

/* How an array.array starts. */
typedef struct { PyObject_VAR_HEAD char *items; Py_ssize_t allocated; } ArrayStart;

/* Asks the getter of array.array itself, whose result is a small int that already exists. */
static Py_ssize_t array_item_size(PyObject *array)
{
    PyTypeObject *type = Py_TYPE(array);
    while (type->tp_base && type->tp_base != &PyBaseObject_Type)
        type = type->tp_base;
    for (PyGetSetDef *getter = type->tp_getset; getter && getter->name; getter++)
        if (!strcmp(getter->name, "itemsize")) {
            PyObject *number = getter->get(array, getter->closure);
            Py_ssize_t size = number ? PyLong_AsSsize_t(number) : 0;
            Py_XDECREF(number);
            return size;
        }
    return 0;
}

static void measure(HgWalker *w, PyObject *object, HgLayout *layout, HgDescriptorRow *row)
{
    PyTypeObject *type = Py_TYPE(object);
    switch (layout->family) {
    case HG_STR:
        row->size = str_size(object, layout->fixed_size);
        break;
    case HG_INT:
        row->size += hg_int_digits(object) * type->tp_itemsize;
        break;
    case HG_ARRAY:
        hg_lock(w); /* the getter changes its result's reference count */
        row->size += ((ArrayStart *)object)->allocated * array_item_size(object);
        hg_unlock(w);
        break;
    case HG_STRING_IO:
        row->size += hg_string_io_bytes((HgStringIo *)object);
        break;
    case HG_BYTEARRAY:
        row->size += hg_bytearray_bytes(object);
        break;
    case HG_LIST:
        row->length = Py_SIZE(object);
        row->size += Py_MAX(((PyListObject *)object)->allocated, 0) * POINTER; /* -1 during a sort */
        break;
    case HG_TUPLE:
        row->length = Py_SIZE(object);
        row->size += row->length * POINTER;
        break;
    case HG_DICT:
    case HG_ORDERED_DICT:
        row->length = ((PyDictObject *)object)->ma_used;
        row->size += ((PyDictObject *)object)->ma_keys ? dict_table_size((PyDictObject *)object) : 0;
        break;
    case HG_SET:
    case HG_FROZENSET: {
        PySetObject *set = (PySetObject *)object;
        row->length = set->used;
        row->size += set->table == set->smalltable ? 0 : (set->mask + 1) * (Py_ssize_t)sizeof(setentry);
        break;
    }
    case HG_DEQUE:
        row->length = Py_SIZE(object);
        row->size += deque_blocks_size((DequeStart *)object);
        break;
    case HG_TYPE:
        if (!(((PyTypeObject *)object)->tp_flags & Py_TPFLAGS_HEAPTYPE))
            row->size = sizeof(PyTypeObject);
        else if (((PyHeapTypeObject *)object)->ht_cached_keys) /* which its instances share */
            row->size += keys_size(((PyHeapTypeObject *)object)->ht_cached_keys);
        break;
    case HG_CODE:
        row->size += Py_SIZE(object) * type->tp_itemsize;
        break;
    default:
        if (PyBytes_Check(object))
            row->size += Py_SIZE(object);
    }
    if (type->tp_flags & Py_TPFLAGS_MANAGED_DICT)
        row->size += inline_values_size(object);
}

static bool is_only_one_of_its_code(PyObject *function)
{
    PyObject *code = ((PyFunctionObject *)function)->func_code;
    return code && Py_REFCNT(code) == 1;
}

int32_t hg_describe(HgWalker *w, PyObject *object, HgLayout *layout, int32_t node)
{
    HgDescriptorRow row = {layout->index, label(w, object, layout, node), layout->fixed_size, -1};
    measure(w, object, layout, &row);
    /* Hardly two of these are alike, and they would crowd the map. */
    if (layout->family == HG_CODE || (layout->family == HG_FUNCTION && is_only_one_of_its_code(object)))
        return hg_new_descriptor(w, row);
    size_t at = (size_t)(row.size + 67 * row.length + 331 * row.type + row.label) % HG_RECENT_DESCRIPTORS;
    if (!hg_is_same_descriptor(&w->recent_descriptors[at].row, &row)) { /* neighbours tend to look alike */
        w->recent_descriptors[at].row = row;
        w->recent_descriptors[at].id = hg_descriptor(w, row);
    }
    return w->recent_descriptors[at].id;
}
