/* The references and labels of numpy arrays, which have no tp_traverse. */
#include "ndarray.h"

#include "edges.h"
#include "layouts.h"
#include "numpy_abi.h"
#include "peek.h"
#include "text.h"

enum { MAX_DIMENSIONS = 64 };

static void add_numbers(HgPhrase *phrase, const Py_ssize_t *numbers, int count)
{
    for (int i = 0; i < count; i++) {
        hg_phrase_add(phrase, i ? ", " : "");
        hg_phrase_add_int(phrase, numbers[i]);
    }
}

/* Owned data is dense whatever the order of its axes, so the strides give the position. */
static uint32_t element_name(HgWalker *w, const HgArray *array, Py_ssize_t flat)
{
    if (w->discovering || array->dimension_count < 2 || array->dimension_count > MAX_DIMENSIONS)
        return hg_name(HG_INDEX, (size_t)flat);
    Py_ssize_t position[MAX_DIMENSIONS], offset = flat * (Py_ssize_t)sizeof(PyObject *);
    for (int axis = 0; axis < array->dimension_count; axis++)
        position[axis] = array->strides[axis] > 0 ? offset / array->strides[axis] % array->dimensions[axis] : 0;
    HgPhrase phrase;
    phrase.used = 0;
    add_numbers(&phrase, position, array->dimension_count);
    return hg_name(HG_KEY_LITERAL, hg_phrase_text(w, &phrase));
}

bool hg_ndarray_owns_objects(PyObject *object)
{
    const HgArray *array = (const HgArray *)object;
    return array->dtype && array->dtype->kind == 'O' && array->flags & HG_OWNS_DATA;
}

/* numpy releases an element before it overwrites it, and a finalizer can run in between, after the
 * element has been freed. Its first word is then the allocator's, and its type may be anything. */
static bool looks_alive(HgWalker *w, PyObject *element)
{
    uint64_t first_word = *(const uintptr_t *)(const void *)element;
    if (!first_word || first_word > UINT32_MAX)
        return false; /* or it is static, and found some other way */
    PyTypeObject *type = Py_TYPE(element);
    if (hg_map_get(&w->layouts, (uintptr_t)type))
        return true;
#ifdef HAVE_FORK
    PyObject header;
    PyTypeObject metatype;
    if (!hg_peek((uintptr_t)type, &header, sizeof header)
        || !hg_peek((uintptr_t)header.ob_type, &metatype, sizeof metatype)
        || !(metatype.tp_flags & Py_TPFLAGS_TYPE_SUBCLASS))
        return false;
#endif
    return hg_layout(w, type) != NULL;
}

void hg_enumerate_ndarray(HgWalker *w, PyObject *object)
{
    const HgArray *array = (const HgArray *)object;
    hg_holds(w, array->base, hg_constant_name(w, HG_NATIVE, ".base"));
    hg_holds(w, array->dtype, hg_constant_name(w, HG_NATIVE, ".dtype"));
    if (!hg_ndarray_owns_objects(object))
        return;
    PyObject **elements = (PyObject **)(void *)array->data;
    for (Py_ssize_t i = 0, count = hg_element_count(array); i < count; i++) {
        if (elements[i] && w->discovering && looks_alive(w, elements[i]))
            hg_holds(w, elements[i], 0);
        else if (elements[i])
            hg_mentions(w, (HgSlot){elements[i], true}, element_name(w, array, i));
    }
}

static void add_shape(HgWalker *w, const HgArray *array, uint32_t label, uint32_t dtype)
{
    int rank = array->dimension_count;
    for (int axis = 0; axis < Py_MAX(rank, 1); axis++)
        HG_PUSH(w, w->rows->shapes, HgShapeRow, label, dtype, rank, rank ? array->dimensions[axis] : 0);
}

uint32_t hg_describe_ndarray(HgWalker *w, PyObject *object, int32_t node)
{
    const HgArray *array = (const HgArray *)object;
    if (!array->dtype || (array->dimension_count && !array->dimensions))
        return 0;
    const void *field = (const char *)array->dtype + w->options->itemsize_offset;
    int64_t itemsize = w->options->itemsize_width == sizeof(int) ? *(const int *)field : *(const Py_ssize_t *)field;
    HG_PUSH(w, w->rows->arrays, HgArrayRow, node, (int64_t)(uintptr_t)array->data,
            itemsize * hg_element_count(array), (array->flags & HG_OWNS_DATA) != 0);

    const char *name = array->dtype->scalar_type ? array->dtype->scalar_type->tp_name : "";
    name = array->dtype->kind == 'O' ? "object" : strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
    HgPhrase phrase;
    phrase.used = 0;
    hg_phrase_add(&phrase, name);
    hg_phrase_add(&phrase, "[");
    add_numbers(&phrase, array->dimensions, array->dimension_count);
    hg_phrase_add(&phrase, "]");
    uint32_t label = hg_phrase_text(w, &phrase);
    if (hg_is_new_label(w, label))
        add_shape(w, array, label, hg_c_text(w, name));
    return label;
}
