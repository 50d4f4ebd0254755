/* The text table: names and labels as UTF-8, read from the heap without calling into it. */
#include "text.h"

#define MAX_NAME_LENGTH 200 /* characters */
#define MAX_KEY_TUPLE_ITEMS 8

static void add_bytes(HgPhrase *phrase, const char *bytes, size_t count)
{
    if (count <= sizeof phrase->bytes - phrase->used) {
        memcpy(phrase->bytes + phrase->used, bytes, count);
        phrase->used += count;
    }
}

void hg_phrase_add(HgPhrase *phrase, const char *text)
{
    add_bytes(phrase, text, Py_MIN(strlen(text), (size_t)MAX_NAME_LENGTH));
}

void hg_phrase_add_int(HgPhrase *phrase, long long number)
{
    char digits[24], *at = digits + sizeof digits;
    unsigned long long left = number < 0 ? 0 - (unsigned long long)number : (unsigned long long)number;
    do
        *--at = (char)('0' + left % 10);
    while (left /= 10);
    if (number < 0)
        *--at = '-';
    add_bytes(phrase, at, (size_t)(digits + sizeof digits - at));
}

/* Lone surrogates are encoded like any other character, as "surrogatepass" does. */
static void add_character(HgPhrase *phrase, Py_UCS4 character)
{
    static const unsigned char lead[] = {0, 0x00, 0xC0, 0xE0, 0xF0};
    size_t count = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    char bytes[4];
    for (size_t i = count - 1; i > 0; i--, character >>= 6)
        bytes[i] = (char)(0x80 | (character & 0x3F));
    bytes[0] = (char)(lead[count] | character);
    add_bytes(phrase, bytes, count);
}

void hg_phrase_add_str(HgPhrase *phrase, PyObject *text, Py_ssize_t start)
{
    if (!text || !PyUnicode_Check(text) || !hg_str_is_readable(text))
        return;
    Py_ssize_t length = PyUnicode_GET_LENGTH(text), end = Py_MIN(length, start + MAX_NAME_LENGTH);
    const void *data = PyUnicode_DATA(text);
    if (PyUnicode_IS_ASCII(text))
        add_bytes(phrase, (const char *)data + start, (size_t)(end - start));
    else
        for (Py_ssize_t i = start; i < end; i++)
            add_character(phrase, PyUnicode_READ(PyUnicode_KIND(text), data, i));
    if (end < length)
        hg_phrase_add(phrase, "...");
}

static HgTextBlock *new_block(HgWalker *w)
{
    HgTextBlock *block = hg_allocate_zeroed(sizeof *block);
    hg_lock(w);
    size_t first = HG_COUNT(w->shared->text_blocks, HgTextBlock *) * HG_BLOCK_TEXTS;
    if (!block || first + HG_BLOCK_TEXTS > HG_PAYLOAD_MAX)
        w->status = block ? HG_TOO_LARGE : HG_NO_MEMORY;
    if (!w->status)
        HG_PUSH(w, w->shared->text_blocks, HgTextBlock *, block);
    hg_unlock(w);
    if (w->status) {
        free(block);
        return NULL;
    }
    block->first = (uint32_t)first;
    block->count = !first; /* text 0 is empty */
    if (!hg_vector_reserve(&block->bytes, 24 * HG_BLOCK_TEXTS))
        w->status = HG_NO_MEMORY;
    return block;
}

static uint32_t add_text(HgWalker *w, HgTextBlock **current, const HgPhrase *phrase)
{
    if (w->status || !phrase->used)
        return 0;
    if (!*current || (*current)->count == HG_BLOCK_TEXTS)
        *current = new_block(w);
    HgTextBlock *block = *current;
    char *room = w->status ? NULL : hg_extend(w, &block->bytes, phrase->used);
    if (!room)
        return 0;
    memcpy(room, phrase->bytes, phrase->used);
    block->ends[block->count] = (uint32_t)block->bytes.used;
    return block->first + block->count++;
}

uint32_t hg_new_text(HgWalker *w, const HgPhrase *phrase) { return add_text(w, &w->text_block, phrase); }

static bool is_text_of(HgWalker *w, uint32_t index, const HgPhrase *phrase)
{
    const HgTextBlock *block = HG_ITEMS(w->shared->text_blocks, HgTextBlock *)[index / HG_BLOCK_TEXTS];
    uint32_t at = index % HG_BLOCK_TEXTS, start = at ? block->ends[at - 1] : 0;
    return block->ends[at] - start == phrase->used && !memcmp(block->bytes.data + start, phrase->bytes, phrase->used);
}

void hg_join_texts(HgWalker *w)
{
    HgTextBlock **blocks = HG_ITEMS(w->shared->text_blocks, HgTextBlock *);
    size_t count = HG_COUNT(w->shared->text_blocks, HgTextBlock *), bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += blocks[i]->bytes.used;
    char *text = hg_extend(w, &w->heap->text, bytes);
    int64_t *ends = hg_extend(w, &w->heap->text_ends, (count * HG_BLOCK_TEXTS + 1) * sizeof(int64_t)), start = 0;
    if (w->status)
        return;
    *ends++ = 0;
    for (size_t i = 0; i < count; start += (int64_t)blocks[i++]->bytes.used) {
        memcpy(text + start, blocks[i]->bytes.data, blocks[i]->bytes.used);
        for (uint32_t at = 0; at < HG_BLOCK_TEXTS; at++) /* a number that was not used is an empty text */
            *ends++ = start + (int64_t)(at < blocks[i]->count ? blocks[i]->ends[at] : blocks[i]->bytes.used);
    }
}

void hg_free_texts(HgVector *blocks)
{
    for (size_t i = 0; i < HG_COUNT(*blocks, HgTextBlock *); i++) {
        hg_vector_free(&HG_ITEMS(*blocks, HgTextBlock *)[i]->bytes);
        free(HG_ITEMS(*blocks, HgTextBlock *)[i]);
    }
    hg_vector_free(blocks);
}

uint32_t hg_phrase_text(HgWalker *w, const HgPhrase *phrase)
{
    uint64_t hash = UINT64_C(0xCBF29CE484222325);
    for (size_t i = 0; i < phrase->used; i++)
        hash = (hash ^ (unsigned char)phrase->bytes[i]) * UINT64_C(0x100000001B3);
    size_t at = (hash >> 20) % HG_RECENT_PHRASES; /* a hit needs no lock */
    if (w->recent_phrases[at].used == phrase->used && !memcmp(w->recent_phrases[at].bytes, phrase->bytes, phrase->used))
        return w->recent_phrases[at].text;
    hg_lock(w);
    uint32_t index = (uint32_t)hg_map_get(&w->shared->phrases, hash);
    if (!index || !is_text_of(w, index, phrase)) {
        index = add_text(w, &w->shared->phrase_block, phrase);
        if (index && !hg_map_put(&w->shared->phrases, hash, index))
            w->status = HG_NO_MEMORY;
    }
    hg_unlock(w);
    if (phrase->used <= sizeof w->recent_phrases[at].bytes) {
        w->recent_phrases[at].text = index;
        w->recent_phrases[at].used = (uint32_t)phrase->used;
        memcpy(w->recent_phrases[at].bytes, phrase->bytes, phrase->used);
    }
    return index;
}

bool hg_is_new_label(HgWalker *w, uint32_t label)
{
    if (!label || hg_map_get(&w->itemised_labels, label))
        return false;
    if (!hg_map_put(&w->itemised_labels, label, 1))
        w->status = HG_NO_MEMORY;
    return true;
}

uint32_t hg_c_text(HgWalker *w, const char *text)
{
    HgPhrase phrase;
    phrase.used = 0;
    hg_phrase_add(&phrase, text ? text : "");
    return hg_phrase_text(w, &phrase);
}

uint32_t hg_str_text(HgWalker *w, PyObject *text)
{
    int32_t node = w->discovering ? -1 : hg_set_rank(w->set, text);
    uint32_t index = node < 0 ? 0 : HG_LOAD(w->shared->text_of[node]);
    if (index)
        return index;
    HgPhrase phrase;
    phrase.used = 0;
    hg_phrase_add_str(&phrase, text, 0);
    if (node < 0)
        return hg_phrase_text(w, &phrase);
    index = hg_new_text(w, &phrase);
    uint32_t others = HG_SET_IF_ZERO(w->shared->text_of[node], index); /* one string has one number */
    return others ? others : index;
}

uint32_t hg_constant_name(HgWalker *w, unsigned kind, const char *constant)
{
    if (w->discovering)
        return 0;
    uint32_t index = (uint32_t)hg_map_get(&w->constants, (uintptr_t)constant);
    if (!index && (index = hg_c_text(w, constant))
        && !hg_map_put(&w->constants, (uintptr_t)constant, index))
        w->status = HG_NO_MEMORY;
    return hg_name(kind, index);
}

static bool add_literal(HgPhrase *phrase, PyObject *key)
{
    if (key == Py_None || PyBool_Check(key)) {
        hg_phrase_add(phrase, key == Py_None ? "None" : key == Py_True ? "True" : "False");
    } else if (PyLong_Check(key)) {
        int overflow;
        long long number = PyLong_AsLongLongAndOverflow(key, &overflow);
        hg_phrase_add_int(phrase, number);
        return !overflow;
    } else if (PyFloat_CheckExact(key)) {
        char digits[32];
        snprintf(digits, sizeof digits, "%.15g", PyFloat_AS_DOUBLE(key));
        hg_phrase_add(phrase, digits);
    } else if (PyUnicode_Check(key)) {
        hg_phrase_add(phrase, "'");
        hg_phrase_add_str(phrase, key, 0);
        hg_phrase_add(phrase, "'");
    } else {
        return false;
    }
    return true;
}

static bool add_key(HgPhrase *phrase, PyObject *key)
{
    if (!PyTuple_Check(key))
        return add_literal(phrase, key);
    Py_ssize_t size = PyTuple_GET_SIZE(key);
    if (size > MAX_KEY_TUPLE_ITEMS)
        return false;
    hg_phrase_add(phrase, "(");
    for (Py_ssize_t i = 0; i < size; i++) {
        hg_phrase_add(phrase, i ? ", " : "");
        if (!PyTuple_GET_ITEM(key, i) || !add_literal(phrase, PyTuple_GET_ITEM(key, i)))
            return false;
    }
    hg_phrase_add(phrase, size == 1 ? ",)" : ")");
    return true;
}

uint32_t hg_key_name(HgWalker *w, PyObject *key)
{
    if (w->discovering)
        return 0;
    if (PyUnicode_Check(key))
        return hg_str_name(w, HG_KEY, key);
    HgPhrase phrase;
    phrase.used = 0;
    if (add_key(&phrase, key))
        return hg_name(HG_KEY_LITERAL, hg_phrase_text(w, &phrase));
    return hg_name(HG_KEY_OBJECT, 0);
}
