#ifdef __linux__
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "helper.h"

#include <stdlib.h>

#ifdef __linux__

enum { SPINS_BEFORE_YIELD = 2000 };
enum { PIECES = 62, PIECE_BYTES = 1 << 20 }; /* nearly all of an arena's last heap */

struct HgHelper {
    pthread_t thread;
    void (*work)(void *);
    void *argument;
};

bool hg_has_second_core(void)
{
    cpu_set_t allowed; /* too small only where there are more than a thousand */
    return sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) > 1;
}

static void *run(void *helper)
{
    ((HgHelper *)helper)->work(((HgHelper *)helper)->argument);
    return NULL;
}

HgHelper *hg_helper_start(void (*work)(void *), void *argument)
{
    HgHelper *helper = malloc(sizeof *helper);
    if (!helper)
        return NULL;
    *helper = (HgHelper){.work = work, .argument = argument};
    sigset_t all, before; /* the program's signals are for its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failed = pthread_create(&helper->thread, NULL, run, helper);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failed)
        return helper;
    free(helper);
    return NULL;
}

void hg_helper_join(HgHelper *helper)
{
    pthread_join(helper->thread, NULL);
    free(helper);
}

static void drop_free_pages(void *unused)
{
    (void)unused;
    uintptr_t mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;
    void *pieces[PIECES];
    int count = 0;
    for (; count < PIECES && (pieces[count] = malloc(PIECE_BYTES)); count++) {
        uintptr_t start = (uintptr_t)pieces[count], first = (start + mask) & ~mask;
        madvise((void *)first, ((start + PIECE_BYTES) & ~mask) - first, MADV_DONTNEED);
    }
    while (count)
        free(pieces[--count]);
}

void hg_helper_return_memory(void)
{
    HgHelper *helper = hg_helper_start(drop_free_pages, NULL);
    if (helper)
        hg_helper_join(helper);
}

void hg_spin_lock(int *flag)
{
    while (__atomic_exchange_n(flag, 1, __ATOMIC_ACQUIRE))
        for (int spins = 0; HG_LOAD(*flag); spins++)
            if (spins > SPINS_BEFORE_YIELD)
                sched_yield();
}

#else

bool hg_has_second_core(void) { return false; }

HgHelper *hg_helper_start(void (*work)(void *), void *argument)
{
    (void)work, (void)argument;
    return NULL;
}

void hg_helper_join(HgHelper *helper) { (void)helper; }

void hg_helper_return_memory(void) {}

void hg_spin_lock(int *flag) { *flag = 1; }

#endif
