#ifdef __linux__
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "prefault.h"

#ifdef __linux__

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14; earlier ones refuse it */
#endif

enum { MOST_VECTORS = 8, ROUNDS = 32, FEWEST_BYTES = 16 << 20 };

struct HgPrefault {
    pthread_t thread;
    HgVector vectors[MOST_VECTORS];
    size_t count;
};

/* The walk fills all the vectors at about the same pace, so they are taken in turns. */
static void *populate(void *argument)
{
    const HgPrefault *prefault = argument;
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (size_t round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < prefault->count; i++) {
            size_t part = prefault->vectors[i].used / ROUNDS;
            uintptr_t start = (uintptr_t)prefault->vectors[i].data + round * part;
            if (madvise((void *)(start - start % page), part + start % page, MADV_POPULATE_WRITE))
                return NULL;
        }
    return NULL;
}

HgPrefault *hg_prefault_start(const HgVector *const *vectors, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += vectors[i]->used;
    HgPrefault *prefault = bytes < FEWEST_BYTES || count > MOST_VECTORS ? NULL : malloc(sizeof *prefault);
    if (!prefault)
        return NULL;
    for (prefault->count = 0; prefault->count < count; prefault->count++)
        prefault->vectors[prefault->count] = *vectors[prefault->count];

    sigset_t all, before; /* the program's signals are for its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failed = pthread_create(&prefault->thread, NULL, populate, prefault);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failed)
        return prefault;
    free(prefault);
    return NULL;
}

void hg_prefault_end(HgPrefault *prefault)
{
    if (prefault)
        pthread_join(prefault->thread, NULL);
    free(prefault);
}

#else

HgPrefault *hg_prefault_start(const HgVector *const *vectors, size_t count)
{
    (void)vectors, (void)count;
    return NULL;
}

void hg_prefault_end(HgPrefault *prefault) { (void)prefault; }

#endif
