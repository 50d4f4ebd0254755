#ifdef __linux__
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#endif

#include "helper.h"

#include <stdlib.h>

#ifdef __linux__

enum { SPINS_BEFORE_YIELD = 2000 };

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

void hg_spin_lock(int *flag) { *flag = 1; }

#endif
