/* Keeps the process undisturbed while it is read: pausing the collector, and forking in private. */
#ifndef HG_PROCESS_H
#define HG_PROCESS_H

#include <Python.h>

#include <stddef.h>
#include <stdint.h>

/* Until the matching resume, allocations start no collection and this thread is not traced.
 * gc.isenabled() is left alone, and the allocations in between are not counted afterwards. */
void hg_pause(void);
void hg_resume(void);

/* A new list of the globals of the code that each other thread is in, or NULL. Makes no frame. */
PyObject *hg_other_threads_globals(void);

/* Returns the child's pid, 0 in the child, or -1 with errno set. The child keeps every thread's
 * frames, has all signals blocked, dies after `seconds`, and must leave through _exit. */
long hg_fork(unsigned seconds);

/* Waits for a child of hg_fork. Returns its exit code, or the negated signal that killed it. */
int hg_reap(long pid);

/* The CPU time that a child has used, or -1 where that cannot be told. */
double hg_cpu_seconds(long pid);

/* Copies memory of this process that may not be mapped. Returns whether it could. */
int hg_peek(uintptr_t address, void *into, size_t bytes);

#endif
