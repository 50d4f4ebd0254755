/* An allocator for torch.cuda.MemPool that can unmap its memory and keep the addresses. */
#include <stddef.h>

typedef unsigned long long Word;
typedef struct { int type, handle_types, location_type, device; void *unused; Word flags; } Properties;
typedef struct { int location_type, device, flags; } Access;
typedef struct { Word address, bytes, handle; } Allocation;

int cuMemAddressReserve(Word *, size_t, size_t, Word, Word), cuMemCreate(Word *, size_t, Properties *, Word);
int cuMemMap(Word, size_t, size_t, Word, Word), cuMemSetAccess(Word, size_t, Access *, size_t);
int cuMemUnmap(Word, size_t), cuMemRelease(Word);

static Allocation made[64];
static int count;

void *allocate(size_t bytes, int device, void *stream)
{
    Allocation *each = &made[count++];
    each->bytes = bytes;
    int failed = cuMemAddressReserve(&each->address, bytes, 0, 0, 0)
                 || cuMemCreate(&each->handle, bytes, &(Properties){1, 0, 1, device}, 0)
                 || cuMemMap(each->address, bytes, 0, each->handle, 0)
                 || cuMemSetAccess(each->address, bytes, &(Access){1, device, 3}, 1);
    return failed ? NULL : (void *)each->address;
}

void release(void *address, size_t bytes, int device, void *stream) {}

void put_to_sleep(Word address)
{
    for (Allocation *each = made; each < made + count; each++)
        if (each->address == address)
            cuMemUnmap(address, each->bytes), cuMemRelease(each->handle);
}
