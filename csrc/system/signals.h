/* Handlers that stand in front of a program's own, and tell the monitor thread of each signal. */
#ifndef HG_SIGNALS_H
#define HG_SIGNALS_H

#include <Python.h>

#include <stdbool.h>

#define HG_SIGNALS 129 /* more than any system has */
#define HG_GRACE_SECONDS 0.1 /* that the main thread has to answer, before the monitor does */

/* A Python handler that calls `answer(number)` and then, if that is true, the program's handler.
 * No frame of ours is in what that one raises. */
PyObject *hg_handler_before(PyObject *answer, PyObject *programs);

/* The program's handler behind one of those; any other object as it is. A borrowed reference. */
PyObject *hg_programs_handler(PyObject *handler);

/* Puts a C handler before Python's, which notes the signal's arrival. Returns false if it cannot.
 *
 * With `restarts`, the signal interrupts no system call that can be resumed. If `fatal_seconds` is
 * not 0, the signal comes again after that time, with its default action, even if Python never
 * runs. That is for one signal only. */
bool hg_front_signal(int number, bool restarts, int fatal_seconds);

/* Changes the time until a fatal signal that has come has its default action. */
void hg_postpone_death(int seconds);

/* Gives a fatal signal that has come its default action. */
void hg_die_by(int number);

/* The seconds since a signal came; negative if it has not, or has been cleared. */
double hg_signal_age(int number);
void hg_clear_signal(int number);

#endif
