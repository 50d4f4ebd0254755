/* A native thread that calls a Python function when that is due. In between it has no thread state,
 * so Python does not know of it. It takes no signal and has no file descriptor. */
#ifndef HG_MONITOR_H
#define HG_MONITOR_H

#include <Python.h>

#include <stdbool.h>

/* Starts the thread, unless this process has it. `tick` returns the seconds until its next call,
 * or None. Returns false if no thread can be had. */
bool hg_start_monitor(PyObject *tick);

/* Has the function called within `seconds`. It needs the GIL. */
void hg_wake_monitor(double seconds);

/* The same for a signal handler, which may run at any moment. */
void hg_alert_monitor(double seconds);

/* Ends the thread, and waits a moment for the kernel to have forgotten it. Release the GIL first. */
void hg_stop_monitor(void);

bool hg_is_monitor(void); /* whether the caller is that thread */

#endif
