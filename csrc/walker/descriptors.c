#include "descriptors.h"

int32_t hg_descriptor(HgWalker *w, HgDescriptorRow row)
{
    const uint64_t odd = UINT64_C(0xD6E8FEB86659FD93);
    uint64_t hash = (((uint64_t)row.type * odd + (uint64_t)row.label) * odd + (uint64_t)row.size) * odd
                    + (uint64_t)row.length;
    uintptr_t known = hg_map_get(&w->descriptors, hash);
    if (known && hg_is_same_descriptor(&HG_ITEMS(w->rows->descriptors, HgDescriptorRow)[known - 1], &row))
        return (int32_t)(known - 1);
    HG_PUSH(w, w->rows->descriptors, HgDescriptorRow, row.type, row.label, row.size, row.length);
    size_t count = HG_COUNT(w->rows->descriptors, HgDescriptorRow);
    if (!w->status && !hg_map_put(&w->descriptors, hash, count))
        w->status = HG_NO_MEMORY;
    return (int32_t)count - 1;
}
