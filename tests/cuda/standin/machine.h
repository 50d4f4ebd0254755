/* The stand-in's machine: two GPUs, and what each process has on them.
 *
 * It is the file that STANDIN_MACHINE names, which the driver and NVML map in every process. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define GPUS 2
#define MAX_PROCESSES 256
#define CAPACITY (1ul << 30) /* of each GPU, for processes */
#define RESERVED (8ul << 20) /* besides, for the driver */
#define CONTEXT_BYTES (24ul << 20)

typedef struct {
    int pid, has_context[GPUS]; /* GPUs are in the order of the bus, as NVML has them */
    size_t bytes[GPUS];
} Process;

static Process *processes(void)
{
    static Process *table;
    if (!table) {
        int file = open(getenv("STANDIN_MACHINE"), O_RDWR | O_CREAT, 0600);
        if (ftruncate(file, MAX_PROCESSES * sizeof *table))
            abort();
        table = mmap(0, MAX_PROCESSES * sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
    }
    return table;
}

static int is_running(const Process *process) { return process->pid && !kill(process->pid, 0); }

static size_t bytes_used(int gpu)
{
    size_t used = 0;
    for (Process *each = processes(); each < processes() + MAX_PROCESSES; each++)
        used += is_running(each) ? each->bytes[gpu] : 0;
    return used;
}

/* Byte `at` of a GPU's UUID. */
static unsigned char uuid_byte(int gpu, int at) { return 0xa0 + 0x10 * gpu + at; }

/* Hangs for as long as the file that a variable names exists. */
static void hang_while(const char *variable)
{
    for (const char *path = getenv(variable); path && !access(path, F_OK);)
        usleep(10000);
}
