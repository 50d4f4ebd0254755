/* Keeps the process undisturbed while it is read: the collector, signals and other threads. */
#ifndef HG_PROCESS_H
#define HG_PROCESS_H

#include <Python.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Until the matching resume, allocations start no collection and this thread is not traced.
 * gc.isenabled() is left alone, and the allocations in between are not counted afterwards. */
void hg_pause(void);
void hg_resume(void);

/* Calls a function of ours from the midst of the program's code, which may be traced, and may have
 * no frame to spare. */
PyObject *hg_call_aside(PyObject *function, PyObject *const *arguments, size_t count);

/* Keeps Python's signal handlers from running. Only the main thread runs them, so for a while no
 * thread is the main one. Returns whether this thread was; only then must it release them. */
bool hg_hold_signals(void);
bool hg_release_signals(void); /* returns whether this thread held them */

/* Whether Ctrl-C has been pressed, even while signals are held. Its handler then does not run. */
bool hg_take_ctrl_c(void);

/* Has the handlers of the signals that came while they were held run before the next bytecode. */
void hg_schedule_signals(void);

/* Raises an exception in the main thread as soon as no collection is running, which would swallow
 * it. Returns false if the interpreter's queue is full. */
bool hg_raise_after_collection(PyObject *error);

/* Keeps every other Python thread waiting until the matching resume, even while this one is in
 * code that releases the GIL. Returns false if it cannot, or this thread has stopped them already. */
bool hg_stop_other_threads(void);
void hg_resume_other_threads(void);

/* The audit hooks, while they are set aside: when threads are stopped, and in a child. Else NULL. */
PyObject *hg_muted_audit_hooks(void);

/* In a child: makes the GIL its own, and holds signals for good. */
void hg_take_over_gil(void);

/* The ident of the main thread, also while signals are held. */
unsigned long hg_main_thread_ident(void);

/* Whether the interpreter knows of no thread but this one. */
bool hg_is_only_thread(void);

bool hg_collection_is_running(void);

/* Appends the objects of a type or its subtypes that the collector tracks. Returns -1 on error. */
int hg_add_instances(PyObject *list, PyTypeObject *type);

/* The lowest address of this thread's stack that was in use when its outermost pause began. Below
 * it are heapgraph's own frames, and what earlier calls have left. */
uintptr_t hg_paused_stack(void);

#endif
