/* Sleeps until a word changes, without a lock or a file descriptor. The word may lie in memory that
 * two processes share, and a signal handler may do the waking. Include it after Python.h. */
#ifndef HG_WAITING_H
#define HG_WAITING_H

#include <stdint.h>

#ifdef _WIN32
#include <windows.h>
#define HG_READ(word) (*(volatile uint32_t *)&(word))
#define HG_WRITE(word, value) InterlockedExchange((volatile LONG *)&(word), (value))
#define HG_CHANGE(word, from, to) (InterlockedCompareExchange((volatile LONG *)&(word), (to), (from)) == (from))
#else
#include <time.h>
#define HG_READ(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)
#define HG_WRITE(word, value) __atomic_store_n(&(word), (value), __ATOMIC_SEQ_CST)
#define HG_CHANGE(word, from, to) __sync_bool_compare_and_swap(&(word), (from), (to))
#endif

#ifdef __linux__
#include <linux/futex.h>
#include <sys/syscall.h>
#endif

#define HG_POLL_SECONDS 0.005 /* on a system that cannot wake a sleeper */

static inline double hg_seconds(void)
{
#ifdef _WIN32
    return GetTickCount64() / 1e3;
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
#endif
}

/* Sleeps while the word has this value, for at most `seconds`. It may return early. */
static inline void hg_sleep_while(uint32_t *word, uint32_t value, double seconds)
{
#ifdef __linux__
    struct timespec span = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    syscall(SYS_futex, word, FUTEX_WAIT, value, &span, NULL, 0);
#else
    seconds = HG_READ(*word) == value ? Py_MIN(seconds, HG_POLL_SECONDS) : 0;
#ifdef _WIN32
    Sleep((DWORD)(seconds * 1e3));
#else
    nanosleep(&(struct timespec){0, (long)(seconds * 1e9)}, NULL);
#endif
#endif
}

/* Sets the word, and wakes whoever sleeps on it. */
static inline void hg_announce(uint32_t *word, uint32_t value)
{
    HG_WRITE(*word, value);
#ifdef __linux__
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
#endif
}

#endif
