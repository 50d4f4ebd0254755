/* The named references of one object. */
#include "references.h"

#include "edges.h"
#include "frames.h"
#include "ndarray.h"
#include "text.h"

/* Private to _functools; the cache's own struct starts with the root of this ring. */
typedef struct LruLink {
    PyObject_HEAD
    struct LruLink *previous, *next;
    Py_hash_t hash;
    PyObject *key, *result;
} LruLink;

static int visit(PyObject *object, void *walker)
{
    HgWalker *w = walker;
    if (w->discovering)
        hg_holds(w, object, 0);
    else if (object)
        HG_PUSH(w, w->reported, PyObject *, object);
    return 0;
}

static int visit_and_record(PyObject *object, void *walker)
{
    HgWalker *w = walker;
    if (object)
        HG_PUSH(w, w->shared->recordings, PyObject *, object);
    return visit(object, w);
}

static void start_recording(HgWalker *w, PyObject *object)
{
    if (!hg_map_put(&w->shared->recorded, (uintptr_t)object, HG_COUNT(w->shared->recordings, PyObject *) + 1))
        w->status = HG_NO_MEMORY;
}

static PyObject **recording_of(HgWalker *w, PyObject *object)
{
    uintptr_t place = hg_map_get(&w->shared->recorded, (uintptr_t)object);
    return place ? HG_ITEMS(w->shared->recordings, PyObject *) + place - 1 : NULL;
}

/* An extension's traverse is called once, so both passes hear the same whatever it does. */
static void traverse_foreign(HgWalker *w, PyObject *object)
{
    if (!w->discovering) {
        for (PyObject **item = recording_of(w, object); item && *item; item++)
            visit(*item, w);
        return;
    }
    start_recording(w, object);
    if (!Py_TYPE(object)->tp_is_gc || Py_TYPE(object)->tp_is_gc(object))
        if (Py_TYPE(object)->tp_traverse(object, visit_and_record, w)) {
            PyErr_Clear();
            w->rows->failed_traversals++;
        }
    HG_PUSH(w, w->shared->recordings, PyObject *, NULL);
}

static void count_many_reports(HgWalker *w)
{
    if (!w->unnamed && !(w->unnamed = hg_allocate_zeroed((size_t)w->total_nodes * sizeof(int32_t)))) {
        w->status = HG_NO_MEMORY;
        w->reported.used = 0;
    }
    for (size_t i = 0; i < HG_COUNT(w->reported, PyObject *); i++) {
        int32_t node = hg_set_rank(w->set, HG_ITEMS(w->reported, PyObject *)[i]);
        if (node >= 0)
            w->unnamed[node]++;
    }
}

/* Traversing a static type aborts, and a running generator's frame belongs to its thread. */
static void traverse(HgWalker *w, PyObject *object, HgLayout *layout)
{
    if (hg_is_static_type(object, layout) || (layout->family == HG_GENERATOR && hg_generator_is_running(object)))
        return;
    if (layout->is_foreign)
        traverse_foreign(w, object);
    else
        Py_TYPE(object)->tp_traverse(object, visit, w);
    if (HG_COUNT(w->reported, PyObject *) > HG_FEW_REPORTS)
        count_many_reports(w);
}

/* Accounts for a reported reference that another edge already stands for. */
static void absorb(HgWalker *w, void *object)
{
    if (!w->discovering && hg_claim(w, object))
        hg_correct(w, object, -1);
}

static void add_unnamed(HgWalker *w, HgLayout *layout)
{
    size_t position = 0, count = HG_COUNT(w->reported, PyObject *);
    bool in_order = layout->family == HG_DEQUE || layout->family == HG_QUEUE;
    for (size_t i = 0; i < count; i++) {
        PyObject *object = HG_ITEMS(w->reported, PyObject *)[i];
        if (count > HG_FEW_REPORTS ? hg_claim_among_many(w, object) : object != NULL)
            hg_add_edge(w, (HgSlot){object, true}, in_order ? hg_name(HG_INDEX, position++) : 0);
    }
    w->reported.used = 0;
}

static void add_attributes(HgWalker *w, PyObject *object)
{
    PyObject *dict;
    PyDictValues *values;
    hg_attributes(object, &dict, &values);
    if (dict)
        hg_holds(w, dict, w->dict_name);
    PyDictKeysObject *keys = values ? ((PyHeapTypeObject *)Py_TYPE(object))->ht_cached_keys : NULL;
    for (Py_ssize_t i = 0, count = keys ? hg_value_count(keys, values) : 0; i < count; i++)
        if (values->values[i])
            hg_holds(w, values->values[i], hg_str_name(w, HG_ATTRIBUTE, DK_UNICODE_ENTRIES(keys)[i].me_key));
}

static void add_fields(HgWalker *w, PyObject *object, HgLayout *layout)
{
    Py_ssize_t end = Py_TYPE(object)->tp_basicsize;
    if (layout->family == HG_TUPLE)
        end = (Py_ssize_t)offsetof(PyTupleObject, ob_item) + Py_SIZE(object) * (Py_ssize_t)sizeof(void *);
    for (size_t i = 0; i < HG_COUNT(layout->fields, HgField); i++) {
        HgField field = HG_ITEMS(layout->fields, HgField)[i];
        if (field.offset >= 0 && field.offset < end)
            hg_offers(w, *(PyObject **)(void *)((char *)object + field.offset), field.name);
    }
}

/* An entry's key edge comes straight before its value edge: dropping either drops both. */
static void add_entries(HgWalker *w, PyDictObject *dict, bool ordered)
{
    PyDictKeysObject *keys = dict->ma_keys;
    if (!keys) /* a subclass instance is tracked before it is filled in */
        return;
    if (dict->ma_values) { /* the keys are shared, and the class holds them */
        for (Py_ssize_t i = 0, count = hg_value_count(keys, dict->ma_values); i < count; i++)
            if (dict->ma_values->values[i])
                hg_holds(w, dict->ma_values->values[i], hg_str_name(w, HG_KEY, DK_UNICODE_ENTRIES(keys)[i].me_key));
        return;
    }
    if ((PyObject *)dict == w->interned_strings)
        return;
    bool permanent = (PyObject *)dict == w->options->modules;
    for (Py_ssize_t i = 0; i < keys->dk_nentries; i++) {
        bool all_text = DK_IS_UNICODE(keys);
        PyObject *key = all_text ? DK_UNICODE_ENTRIES(keys)[i].me_key : DK_ENTRIES(keys)[i].me_key;
        PyObject *value = all_text ? DK_UNICODE_ENTRIES(keys)[i].me_value : DK_ENTRIES(keys)[i].me_value;
        if (!key || !value)
            continue;
        if (all_text && !w->discovering && i + 3 < keys->dk_nentries) /* for its name */
            HG_PREFETCH((uintptr_t)DK_UNICODE_ENTRIES(keys)[i + 3].me_key + 32);
        if (ordered)
            absorb(w, key); /* the list that keeps the order holds each key again */
        hg_holds_as(w, (HgSlot){key, true}, permanent ? 0 : hg_name(HG_MEMBER, HG_MEMBER_KEY), all_text);
        if (permanent || all_text)
            hg_holds(w, value, hg_str_name(w, permanent ? HG_INTERNAL : HG_KEY, key));
        else
            hg_holds(w, value, hg_key_name(w, key));
    }
}

static void add_elements(HgWalker *w, PySetObject *set, uint32_t name)
{
    for (Py_ssize_t i = 0; set->table && i <= set->mask; i++)
        if (set->table[i].hash != -1) /* -1 marks a deleted entry */
            hg_holds(w, set->table[i].key, name);
}

/* These are a third of a heap's nodes, but leaving them out saves only a tenth of the walk. */
#define CODE_FIELD(field, is_leaf) {#field, offsetof(PyCodeObject, field), is_leaf}
static const struct {
    const char *name;
    size_t offset;
    bool is_leaf; /* only the compiler makes it, so it is of no subclass */
} CODE_FIELDS[HG_CODE_FIELDS] = {
    CODE_FIELD(co_consts, false),          CODE_FIELD(co_names, false),
    CODE_FIELD(co_exceptiontable, false),  CODE_FIELD(co_localsplusnames, false),
    CODE_FIELD(co_localspluskinds, true),  CODE_FIELD(co_filename, false),
    CODE_FIELD(co_name, false),            CODE_FIELD(co_qualname, false),
    CODE_FIELD(co_linetable, false),
};

void hg_name_common_edges(HgWalker *w)
{
    w->class_name = hg_constant_name(w, HG_FIELD, "__class__");
    w->dict_name = hg_constant_name(w, HG_NAMESPACE, "__dict__");
    for (size_t i = 0; i < HG_CODE_FIELDS; i++)
        w->code_names[i] = hg_constant_name(w, HG_FIELD, CODE_FIELDS[i].name);
}

static void add_code_fields(HgWalker *w, PyCodeObject *code)
{
    for (size_t i = 0; i < HG_CODE_FIELDS; i++) {
        PyObject *field = *(PyObject **)(void *)((char *)code + CODE_FIELDS[i].offset);
        hg_holds_as(w, (HgSlot){field, true}, w->code_names[i], CODE_FIELDS[i].is_leaf);
    }
}

/* The interpreter may keep it, and only the caller's thread can ask for that. */
static PyObject *static_types_dict(HgWalker *w, PyTypeObject *type)
{
    if (!w->discovering)
        return *recording_of(w, (PyObject *)type);
    start_recording(w, (PyObject *)type);
    HG_PUSH(w, w->shared->recordings, PyObject *, hg_type_dict(type));
    return hg_type_dict(type);
}

static void add_type_fields(HgWalker *w, PyTypeObject *type)
{
    hg_holds(w, hg_type_subclasses(type), hg_constant_name(w, HG_NATIVE, "subclass registry"));
    if (!(type->tp_flags & Py_TPFLAGS_HEAPTYPE)) {
        if (!type->tp_dict)
            hg_holds(w, static_types_dict(w, type), w->dict_name);
        hg_holds(w, type->tp_mro, hg_constant_name(w, HG_FIELD, "__mro__"));
        hg_holds(w, type->tp_bases, hg_constant_name(w, HG_FIELD, "__bases__"));
        return;
    }
    PyHeapTypeObject *heap_type = (PyHeapTypeObject *)type;
    hg_holds(w, heap_type->ht_name, hg_constant_name(w, HG_FIELD, "__name__"));
    hg_holds(w, heap_type->ht_qualname, hg_constant_name(w, HG_FIELD, "__qualname__"));
    hg_holds(w, heap_type->ht_slots, hg_constant_name(w, HG_NATIVE, "slot names"));
    PyDictKeysObject *keys = heap_type->ht_cached_keys;
    for (Py_ssize_t i = 0; keys && i < keys->dk_nentries; i++)
        hg_holds(w, DK_UNICODE_ENTRIES(keys)[i].me_key, hg_constant_name(w, HG_INTERNAL, "attribute name"));
}

static void add_context_values(HgWalker *w, HgHamtNode *node)
{
    for (Py_ssize_t i = 0; !w->discovering && i + 1 < Py_SIZE(node); i += 2) {
        PyObject *key = node->b_array[i];
        if (!key || !PyContextVar_CheckExact(key))
            continue;
        HgPhrase phrase;
        phrase.used = 0;
        hg_phrase_add(&phrase, "<ContextVar ");
        hg_phrase_add_str(&phrase, ((PyContextVar *)key)->var_name, 0);
        hg_phrase_add(&phrase, ">");
        hg_offers(w, key, hg_name(HG_MEMBER, HG_MEMBER_KEY));
        hg_offers(w, node->b_array[i + 1], hg_name(HG_KEY_LITERAL, hg_phrase_text(w, &phrase)));
    }
}

/* A bounded cache reports what its links hold as its own. The links report it instead, so that
 * an entry is one reference to drop. */
static void absorb_links(HgWalker *w, LruLink *root)
{
    for (LruLink *link = root->next; !w->discovering && link && link != root; link = link->next) {
        if (hg_set_rank(w->set, link) < 0)
            continue;
        hg_correct(w, link, -1);
        hg_claim(w, link->key);
        hg_claim(w, link->result);
        hg_claim(w, Py_TYPE(link));
    }
}

static void add_contents(HgWalker *w, PyObject *object, HgLayout *layout)
{
    switch (layout->family) {
    case HG_BYTES_IO: /* its first field, which only later releases traverse */
        hg_holds(w, *(PyObject **)(void *)(object + 1), hg_constant_name(w, HG_NATIVE, "buffer"));
        break;
    case HG_STRING_IO:
        for (int i = 0; i < HG_STRING_IO_LISTS; i++)
            hg_holds(w, ((HgStringIo *)object)->pieces[i], hg_constant_name(w, HG_NATIVE, "text"));
        break;
    case HG_LIST:
        for (Py_ssize_t i = 0; i < Py_SIZE(object); i++)
            hg_holds(w, PyList_GET_ITEM(object, i), hg_name(HG_INDEX, (size_t)i));
        break;
    case HG_TUPLE:
        for (Py_ssize_t i = 0; i < Py_SIZE(object); i++)
            hg_offers(w, PyTuple_GET_ITEM(object, i), hg_name(HG_ITEM, (size_t)i));
        break;
    case HG_DICT:
    case HG_ORDERED_DICT:
        add_entries(w, (PyDictObject *)object, layout->family == HG_ORDERED_DICT && w->matching);
        break;
    case HG_SET:
        add_elements(w, (PySetObject *)object, hg_name(HG_MEMBER, HG_MEMBER_ELEMENT));
        break;
    case HG_FROZENSET:
        add_elements(w, (PySetObject *)object, hg_constant_name(w, HG_INTERNAL, "element"));
        break;
    case HG_CELL:
        hg_holds(w, PyCell_GET(object), hg_name(HG_CLOSURE, 0));
        break;
    case HG_CODE:
        add_code_fields(w, (PyCodeObject *)object);
        break;
    case HG_TYPE:
        add_type_fields(w, (PyTypeObject *)object);
        break;
    case HG_FUNCTION:
        hg_name_cells(w, (PyFunctionObject *)object);
        break;
    case HG_FRAME:
        hg_enumerate_frame_object(w, (PyFrameObject *)object);
        break;
    case HG_GENERATOR:
        hg_enumerate_generator(w, object);
        break;
    case HG_NDARRAY:
        hg_enumerate_ndarray(w, object);
        break;
    case HG_HAMT_NODE:
        add_context_values(w, (HgHamtNode *)object);
        break;
    case HG_LRU_CACHE:
        absorb_links(w, (LruLink *)object);
        break;
    case HG_LRU_LINK:
        hg_holds(w, ((LruLink *)object)->key, hg_constant_name(w, HG_INTERNAL, "arguments"));
        hg_holds(w, ((LruLink *)object)->result, hg_constant_name(w, HG_INTERNAL, "result"));
        break;
    default:
        break;
    }
}

void hg_enumerate(HgWalker *w, PyObject *object, HgLayout *layout)
{
    w->matching = layout->reading == HG_MATCHED;
    if (w->matching)
        traverse(w, object, layout);
    if (layout->has_attributes)
        add_attributes(w, object);
    if (layout->fields.used)
        add_fields(w, object, layout);
    add_contents(w, object, layout);
    if (layout->is_heap_type)
        hg_holds(w, Py_TYPE(object), w->class_name);
    if (w->reported.used)
        add_unnamed(w, layout);
    w->matching = false;
}
