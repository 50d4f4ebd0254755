/* Frames, generators, threads and the interpreter's own state. */
#ifndef HG_FRAMES_H
#define HG_FRAMES_H

#include "walker.h"

void hg_enumerate_frame_object(HgWalker *w, PyFrameObject *frame);
void hg_enumerate_generator(HgWalker *w, PyObject *generator);
void hg_name_cells(HgWalker *w, PyFunctionObject *function);
uint32_t hg_frame_label(HgWalker *w, _PyInterpreterFrame *frame);
uint32_t hg_code_label(HgWalker *w, PyCodeObject *code);
void hg_list_threads(HgWalker *w);
void hg_enumerate_roots(HgWalker *w);

#endif
