/* Decides once per type how its instances are read, and what their fields are called. */
#include "layouts.h"

#include "text.h"

#define WORD(index) ((Py_ssize_t)(sizeof(PyObject) + (index) * sizeof(void *)))

/* Types whose struct is private to their module go by name. */
static const struct {
    const char *name;
    HgFamily family;
    uint32_t traits;
} FAMILIES_BY_NAME[] = {
    {"array.array", HG_ARRAY, 0},
    {"_io.BytesIO", HG_BYTES_IO, 0},
    {"_io.StringIO", HG_STRING_IO, 0},
    {"collections.deque", HG_DEQUE, 0},
    {"_queue.SimpleQueue", HG_QUEUE, 0},
    {"hamt", HG_OTHER, HG_TRAIT_PLUMBING},
    {"hamt_array_node", HG_OTHER, HG_TRAIT_PLUMBING},
    {"hamt_collision_node", HG_OTHER, HG_TRAIT_PLUMBING},
    {"hamt_bitmap_node", HG_HAMT_NODE, HG_TRAIT_PLUMBING},
    {"functools._lru_cache_wrapper", HG_LRU_CACHE, 0},
    {"functools._lru_list_elem", HG_LRU_LINK, HG_TRAIT_PLUMBING},
};

/* Fields that tp_members does not list. A wrong offset could only misname an edge: a name is
 * used only for a pointer that tp_traverse reports too. */
static const struct {
    const char *type, *name;
    unsigned kind;
    Py_ssize_t offset;
} HIDDEN_FIELDS[] = {
    {"function", "__code__", HG_FIELD, offsetof(PyFunctionObject, func_code)},
    {"function", "__defaults__", HG_ATTRIBUTE, offsetof(PyFunctionObject, func_defaults)},
    {"function", "__kwdefaults__", HG_ATTRIBUTE, offsetof(PyFunctionObject, func_kwdefaults)},
    {"function", "__annotations__", HG_ATTRIBUTE, offsetof(PyFunctionObject, func_annotations)},
    {"function", "__name__", HG_FIELD, offsetof(PyFunctionObject, func_name)},
    {"function", "__qualname__", HG_FIELD, offsetof(PyFunctionObject, func_qualname)},
    {"function", "__globals__", HG_NAMESPACE, offsetof(PyFunctionObject, func_globals)},
    {"function", "__closure__", HG_NAMESPACE, offsetof(PyFunctionObject, func_closure)},
    {"builtin_function_or_method", "__self__", HG_FIELD, offsetof(PyCFunctionObject, m_self)},
    {"BaseException", "args", HG_ATTRIBUTE, offsetof(PyBaseExceptionObject, args)},
    {"BaseException", "__traceback__", HG_ATTRIBUTE, offsetof(PyBaseExceptionObject, traceback)},
    {"BaseException", "__cause__", HG_ATTRIBUTE, offsetof(PyBaseExceptionObject, cause)},
    {"BaseException", "__context__", HG_ATTRIBUTE, offsetof(PyBaseExceptionObject, context)},
    {"traceback", "tb_next", HG_FIELD, offsetof(PyTracebackObject, tb_next)},
    {"frame", "f_back", HG_FIELD, offsetof(PyFrameObject, f_back)},
    {"frame", "f_trace", HG_ATTRIBUTE, offsetof(PyFrameObject, f_trace)},
    {"type", "__mro__", HG_FIELD, offsetof(PyTypeObject, tp_mro)},
    {"type", "__bases__", HG_FIELD, offsetof(PyTypeObject, tp_bases)},
    {"type", "__base__", HG_FIELD, offsetof(PyTypeObject, tp_base)},
    {"mappingproxy", "mapping", HG_INTERNAL, WORD(0)},
    {"_contextvars.ContextVar", "default", HG_INTERNAL, offsetof(PyContextVar, var_default)},
    {"_contextvars.Token", "old_value", HG_FIELD, offsetof(PyContextToken, tok_oldval)},
    {"_contextvars.Token", "var", HG_FIELD, offsetof(PyContextToken, tok_var)},
    {"_contextvars.Token", "context", HG_INTERNAL, offsetof(PyContextToken, tok_ctx)},
    {"functools._lru_cache_wrapper", "cache", HG_INTERNAL, WORD(7)},
    {"functools._lru_cache_wrapper", "__wrapped__", HG_FIELD, WORD(9)},
    {"_queue.SimpleQueue", "items", HG_INTERNAL, WORD(2)}, /* a list, up to Python 3.12 */
    {"_asyncio.Future", "_loop", HG_FIELD, WORD(0)},
    {"_asyncio.Future", "_callbacks", HG_FIELD, WORD(1)},
    {"_asyncio.Future", "_callbacks", HG_FIELD, WORD(3)},
    {"_asyncio.Future", "_exception", HG_FIELD, WORD(4)},
    {"_asyncio.Future", "traceback", HG_INTERNAL, WORD(5)},
    {"_asyncio.Future", "_result", HG_FIELD, WORD(6)},
};

static HgFamily builtin_family(HgWalker *w, PyTypeObject *type)
{
    const struct {
        PyTypeObject *type;
        HgFamily family;
    } builtins[] = {
        {&PyUnicode_Type, HG_STR},       {&PyLong_Type, HG_INT},
        {&PyList_Type, HG_LIST},         {&PyByteArray_Type, HG_BYTEARRAY},
        {&PyTuple_Type, HG_TUPLE},       {&PyODict_Type, HG_ORDERED_DICT},
        {&PyDict_Type, HG_DICT},         {&PySet_Type, HG_SET},
        {&PyType_Type, HG_TYPE},         {&PyFrozenSet_Type, HG_FROZENSET},
        {&PyModule_Type, HG_MODULE},     {&PyFunction_Type, HG_FUNCTION},
        {&PyMethod_Type, HG_METHOD},     {&PyCode_Type, HG_CODE},
        {&PyCell_Type, HG_CELL},
        {&PyFrame_Type, HG_FRAME},       {&PyGen_Type, HG_GENERATOR},
        {&PyCoro_Type, HG_GENERATOR},    {&PyAsyncGen_Type, HG_GENERATOR},
        {w->options->ndarray, HG_NDARRAY},
    };
    for (size_t i = 0; i < Py_ARRAY_LENGTH(builtins); i++)
        if (builtins[i].type == type)
            return builtins[i].family;
    return HG_OTHER;
}

/* A class statement can take any name, so a name counts only for a type written in C. */
static bool is_named(HgWalker *w, PyTypeObject *type, const char *name)
{
    return !strcmp(type->tp_name, name) && type->tp_traverse != w->options->plain_class->tp_traverse
           && (type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE || !(type->tp_flags & Py_TPFLAGS_BASETYPE));
}

/* Scans rather than hashes: a lookup could call some key's __eq__. */
static PyObject *class_attribute(PyTypeObject *type, const char *name)
{
    PyObject *dict = hg_type_dict(type), *key, *value;
    Py_ssize_t position = 0, length = (Py_ssize_t)strlen(name);
    while (dict && PyDict_Next(dict, &position, &key, &value))
        if (PyUnicode_CheckExact(key) && PyUnicode_IS_COMPACT_ASCII(key)
            && PyUnicode_GET_LENGTH(key) == length && !memcmp(PyUnicode_DATA(key), name, (size_t)length))
            return value;
    return NULL;
}

static void add_tuple_fields(HgWalker *w, HgLayout *layout, PyTypeObject *type)
{
    PyObject *fields = class_attribute(type, "_fields");
    for (Py_ssize_t i = 0; fields && PyTuple_CheckExact(fields) && i < PyTuple_GET_SIZE(fields); i++)
        HG_PUSH(w, layout->fields, HgField,
                (Py_ssize_t)(offsetof(PyTupleObject, ob_item) + (size_t)i * sizeof(void *)),
                hg_name(HG_FIELD, hg_str_text(w, PyTuple_GET_ITEM(fields, i))));
}

static void add_fields(HgWalker *w, HgLayout *layout, PyTypeObject *base)
{
    bool from_python = base->tp_traverse == w->options->plain_class->tp_traverse;
    if (layout->reading != HG_MATCHED && !from_python)
        return; /* no traverse vouches for what these members own */
    for (size_t i = 0; i < Py_ARRAY_LENGTH(HIDDEN_FIELDS); i++)
        if (is_named(w, base, HIDDEN_FIELDS[i].type) && HIDDEN_FIELDS[i].offset < base->tp_basicsize)
            HG_PUSH(w, layout->fields, HgField, HIDDEN_FIELDS[i].offset,
                    hg_name(HIDDEN_FIELDS[i].kind, hg_c_text(w, HIDDEN_FIELDS[i].name)));
    for (PyMemberDef *member = base->tp_members; member && member->name; member++)
        if (member->type == T_OBJECT_EX || (member->type == T_OBJECT && layout->reading == HG_MATCHED))
            HG_PUSH(w, layout->fields, HgField, member->offset,
                    hg_name(member->flags & READONLY ? HG_FIELD : HG_ATTRIBUTE,
                            hg_c_text(w, member->name)));
    if (from_python && layout->family == HG_TUPLE)
        add_tuple_fields(w, layout, base);
}

static void choose_family(HgWalker *w, HgLayout *layout, PyTypeObject *type)
{
    for (PyTypeObject *base = type; base && layout->family == HG_OTHER; base = base->tp_base) {
        layout->family = builtin_family(w, base);
        for (size_t i = 0; i < Py_ARRAY_LENGTH(FAMILIES_BY_NAME); i++)
            if (is_named(w, base, FAMILIES_BY_NAME[i].name)) {
                layout->family = FAMILIES_BY_NAME[i].family;
                layout->traits |= FAMILIES_BY_NAME[i].traits;
            }
    }
}

static bool has_plain_traverse(HgWalker *w, PyTypeObject *base)
{
    const PyTypeObject *plain[] = {&PyList_Type, &PyTuple_Type,    &PyDict_Type,   &PyODict_Type,     &PySet_Type,
                                   &PyType_Type, &PyFunction_Type, &PyMethod_Type, &PyCFunction_Type, &PyFrozenSet_Type,
                                   &_PyWeakref_RefType, &Py_GenericAliasType, &PyProperty_Type,
                                   &PyMethodDescr_Type, &PyGetSetDescr_Type, &PyMemberDescr_Type, &PyWrapperDescr_Type,
                                   &PyStaticMethod_Type, &PyClassMethod_Type};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(plain); i++)
        if (base->tp_traverse == plain[i]->tp_traverse)
            return true;
    return is_named(w, base, "collections.deque") || is_named(w, base, "collections.defaultdict");
}

static HgReading choose_reading(HgWalker *w, HgLayout *layout, PyTypeObject *type)
{
    if (type == &PyList_Type || type == &PyTuple_Type || type == &PyDict_Type || type == &PySet_Type
        || type == &PyFrozenSet_Type || type == &PyCell_Type)
        return HG_DIRECT;
    PyTypeObject *base = type;
    while (base->tp_base && base->tp_traverse == w->options->plain_class->tp_traverse)
        base = base->tp_base;
    if (base->tp_traverse && PyType_IS_GC(type)) {
        layout->is_foreign = !has_plain_traverse(w, base) || (type->tp_is_gc && layout->family != HG_TYPE);
        return HG_MATCHED;
    }
    bool refers = layout->is_heap_type || layout->has_attributes || layout->family > HG_BYTEARRAY;
    return refers ? HG_DIRECT : HG_LEAF;
}

static HgTypeRow type_row(HgWalker *w, PyTypeObject *type, uint64_t traits)
{
    HgTypeRow row = {.traits = (int64_t)traits, .address = (int64_t)(uintptr_t)type};
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE) {
        row.name = hg_str_text(w, ((PyHeapTypeObject *)type)->ht_qualname);
        row.module = hg_str_text(w, class_attribute(type, "__module__"));
        return row;
    }
    const char *dot = strrchr(type->tp_name, '.');
    HgPhrase module;
    module.used = 0;
    hg_phrase_add(&module, dot ? type->tp_name : "builtins");
    if (dot)
        module.used = Py_MIN(module.used, (size_t)(dot - type->tp_name));
    row.module = hg_phrase_text(w, &module);
    row.name = hg_c_text(w, dot ? dot + 1 : type->tp_name);
    return row;
}

int32_t hg_add_type(HgWalker *w, HgTypeRow row)
{
    HG_PUSH(w, w->heap->types, HgTypeRow, row.name, row.module, row.traits, row.address);
    return (int32_t)HG_COUNT(w->heap->types, HgTypeRow) - 1;
}

static HgLayout *make_layout(HgWalker *w, PyTypeObject *type)
{
    HgLayout *layout = hg_allocate_zeroed(sizeof(HgLayout));
    if (!layout || !hg_map_put(&w->shared->layouts, (uintptr_t)type, (uintptr_t)layout)) {
        free(layout);
        w->status = HG_NO_MEMORY;
        return NULL;
    }
    layout->is_heap_type = type->tp_flags & Py_TPFLAGS_HEAPTYPE;
    layout->has_attributes = type->tp_dictoffset || type->tp_flags & Py_TPFLAGS_MANAGED_DICT;
    layout->fixed_size = type->tp_basicsize + (Py_ssize_t)_PyType_PreHeaderSize(type);
    choose_family(w, layout, type);
    layout->reading = choose_reading(w, layout, type);
    for (PyTypeObject *base = type; base; base = base->tp_base)
        add_fields(w, layout, base);
    for (size_t i = 0; i < w->options->rule_count; i++) {
        const HgTraitRule *rule = &w->options->rules[i];
        if (PyType_IsSubtype(type, rule->type)
            || (rule->siblings && type->tp_traverse && type->tp_traverse == rule->type->tp_traverse))
            layout->traits |= rule->traits;
    }
    layout->index = hg_add_type(w, type_row(w, type, layout->traits));
    return w->status ? NULL : layout;
}

HgLayout *hg_new_layout(HgWalker *w, PyTypeObject *type)
{
    hg_lock(w);
    HgLayout *layout = (HgLayout *)hg_map_get(&w->shared->layouts, (uintptr_t)type);
    if (!layout)
        layout = make_layout(w, type);
    hg_unlock(w);
    if (layout && !hg_map_put(&w->layouts, (uintptr_t)type, (uintptr_t)layout))
        w->status = HG_NO_MEMORY;
    return w->status ? NULL : layout;
}

void hg_free_layouts(HgMap *layouts)
{
    for (size_t i = 0; layouts->slots && i <= layouts->mask; i++) {
        HgLayout *layout = (HgLayout *)layouts->slots[i].value;
        if (layout)
            hg_vector_free(&layout->fields);
        free(layout);
    }
    hg_map_free(layouts);
}
