/* Reads a file of the kernel's without releasing the GIL, so that no thread meets its descriptor. */
#ifndef HG_FILES_H
#define HG_FILES_H

#include "containers.h"

/* Appends the file, or nothing if it cannot be read. Returns false if the vector could not grow. */
#ifdef __linux__
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { HG_READ_BYTES = 1 << 14 };

static inline bool hg_read_file(const char *path, HgVector *text)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    for (ssize_t count = 1; file >= 0 && (count > 0 || (count < 0 && errno == EINTR));) {
        char *room = hg_vector_extend(text, HG_READ_BYTES);
        if (!room) {
            close(file);
            return false;
        }
        count = read(file, room, HG_READ_BYTES);
        text->used -= HG_READ_BYTES - (size_t)(count > 0 ? count : 0);
    }
    if (file >= 0)
        close(file);
    return true;
}
#else
static inline bool hg_read_file(const char *path, HgVector *text) { return (void)path, (void)text, true; }
#endif

#endif
