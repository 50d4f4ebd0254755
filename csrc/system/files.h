/* Reads the kernel's files without releasing the GIL, so that no thread meets their descriptors. */
#ifndef HG_FILES_H
#define HG_FILES_H

#include <stdint.h>
#include <string.h>

#include "containers.h"

/* These append nothing if the path cannot be read, and return false if the vector could not grow. */
#ifdef __linux__
#include <dirent.h>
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

/* Appends the names in a folder, each with a NUL after it. */
static inline bool hg_list_folder(const char *path, HgVector *names)
{
    DIR *folder = opendir(path);
    bool has_room = true;
    for (struct dirent *entry; folder && has_room && (entry = readdir(folder));) {
        char *room = hg_vector_extend(names, strlen(entry->d_name) + 1);
        if ((has_room = room != NULL))
            strcpy(room, entry->d_name);
    }
    if (folder)
        closedir(folder);
    return has_room;
}

/* Replaces each number by the 64-bit word with that number in a file, or by 0 if it cannot be read. */
static inline void hg_read_words(const char *path, uint64_t *words, size_t count)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    for (uint64_t *word = words; word < words + count; word++)
        if (file < 0 || pread(file, word, sizeof *word, (off_t)(*word * sizeof *word)) != sizeof *word)
            *word = 0;
    if (file >= 0)
        close(file);
}
#else
static inline void hg_read_words(const char *path, uint64_t *words, size_t count) { (void)path, memset(words, 0, count * sizeof *words); }
static inline bool hg_list_folder(const char *path, HgVector *names) { return (void)path, (void)names, true; }
static inline bool hg_read_file(const char *path, HgVector *text) { return (void)path, (void)text, true; }
#endif

#endif
