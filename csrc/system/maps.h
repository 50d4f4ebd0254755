/* Parses /proc/PID/maps. It does not call malloc, so a child can use it as its first step. */
#ifndef HG_MAPS_H
#define HG_MAPS_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uintptr_t start, end;
    uint64_t offset, inode;
    const char *access; /* four letters, such as "rw-p" */
    const char *path;
    size_t path_bytes;
} HgMapping;

/* Reads a line, which is "START-END ACCESS OFFSET DEVICE INODE PATH". Returns the next line, or NULL
 * if there was none to read. */
static inline const char *hg_next_mapping(const char *line, HgMapping *mapping)
{
    char *rest;
    const char *end = strchr(line, '\n');
    if (!end)
        return NULL;
    mapping->start = (uintptr_t)strtoull(line, &rest, 16);
    mapping->end = (uintptr_t)strtoull(rest + 1, &rest, 16);
    mapping->access = rest + 1;
    mapping->offset = strtoull(mapping->access + 4, &rest, 16);
    mapping->inode = strtoull(rest + 1 + strcspn(rest + 1, " "), &rest, 10);
    mapping->path = rest + strspn(rest, " ");
    mapping->path_bytes = (size_t)(end - mapping->path);
    return end + 1;
}

#endif
