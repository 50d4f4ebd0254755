/* The table of texts, and the names of edges. In the first pass, naming an edge does no work. */
#ifndef HG_TEXT_H
#define HG_TEXT_H

#include "walker.h"

typedef struct {
    size_t used;
    char bytes[1024];
} HgPhrase;

void hg_phrase_add(HgPhrase *phrase, const char *text);
void hg_phrase_add_int(HgPhrase *phrase, long long number);
void hg_phrase_add_str(HgPhrase *phrase, PyObject *text, Py_ssize_t start);
uint32_t hg_new_text(HgWalker *w, const HgPhrase *phrase);
uint32_t hg_phrase_text(HgWalker *w, const HgPhrase *phrase); /* shared with equal phrases */
uint32_t hg_c_text(HgWalker *w, const char *text);
uint32_t hg_str_text(HgWalker *w, PyObject *text);
uint32_t hg_constant_name(HgWalker *w, unsigned kind, const char *constant);
uint32_t hg_key_name(HgWalker *w, PyObject *key);
/* Whether this walker meets a label for the first time, and so has to record what it stands for. */
bool hg_is_new_label(HgWalker *w, uint32_t label);
/* Puts the blocks of texts into the heap's two tables. */
void hg_join_texts(HgWalker *w);
void hg_free_texts(HgVector *blocks);

static inline uint32_t hg_str_name(HgWalker *w, unsigned kind, PyObject *text)
{
    if (w->discovering)
        return 0;
    size_t at = ((uintptr_t)text >> 4) % HG_RECENT_TEXTS;
    if (w->recent_texts[at].object != text) {
        w->recent_texts[at].object = text;
        w->recent_texts[at].text = hg_str_text(w, text);
    }
    return hg_name(kind, w->recent_texts[at].text);
}

#endif
