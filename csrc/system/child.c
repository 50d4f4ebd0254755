#include "compat.h"

#include "child.h"
#include "detach.h"
#include "process.h"
#include "waiting.h"

#ifdef HAVE_FORK

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#ifdef __linux__
#include <sys/prctl.h>
#define WAIT_FLAGS __WALL
#define WORKER RUSAGE_THREAD
#else
#define WAIT_FLAGS 0
#define WORKER RUSAGE_SELF
#endif

#define TICK_SECONDS 0.05
#define IDLE_SHARE 0.1 /* of a tick; a sleeper that is woken only by the tick uses far less */
#define THREAD_RECORD_INTS 256

/* What the child's tick works with. */
static struct {
    HgChannel *channel;
    pid_t parent;
    double seconds_left, patience, slept, cpu_seconds;
    long sleeps;
    char leftover[PATH_MAX];
} life;

HgChannel *hg_channel_new(void)
{
    void *channel = mmap(NULL, sizeof(HgChannel), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return channel == MAP_FAILED ? NULL : channel;
}

void hg_channel_free(HgChannel *channel) { munmap(channel, sizeof *channel); }

/* libc's fork() runs every library's at-fork handler in the parent, where OpenBLAS's can deadlock
 * against a busy thread, and its child ends with a SIGCHLD that the user's handler would see. A
 * bare clone does neither. The price, a lock held by a thread that the child lacks, can only
 * stall the child, which its tick notices.
 *
 * The job pauses while the kernel copies its page tables. MADV_DONTFORK on tensors' pages would save
 * that, but a child that another thread forked meanwhile, as a DataLoader does, would lack them. */
static long copy_process(bool shares_descriptors)
{
#ifdef __linux__
    long parent = syscall(SYS_getpid), thread = syscall(SYS_gettid);
    long pid = syscall(SYS_clone, shares_descriptors ? (long)CLONE_FILES : 0L, 0L, 0L, 0L, 0L);
#ifdef __GLIBC__
    /* Before 2.25, glibc keeps the thread's id and the pid side by side, and abort() would use them
     * to signal the job. */
    if (!pid && getpid() == parent)
        for (int *field = (int *)pthread_self(), *end = field + THREAD_RECORD_INTS; field < end; field++)
            if (field[0] == thread && field[1] == parent) {
                field[0] = field[1] = (int)syscall(SYS_getpid);
                break;
            }
#endif
    (void)parent, (void)thread;
    return pid;
#else
    (void)shares_descriptors;
    return fork();
#endif
}

static void give_up(HgComplaint complaint)
{
    HG_WRITE(life.channel->complaint, complaint);
    unlink(life.leftover);
    _exit(1);
}

/* A thread that waits for a lock goes back to sleep once after each tick, and does no work. One that
 * waits for a core does not go to sleep, and one that waits for a disk sleeps again and again. */
static bool has_only_slept(void)
{
    struct rusage usage;
    getrusage(WORKER, &usage);
    double cpu_seconds = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec)
                         + (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
    long sleeps = usage.ru_nvcsw - life.sleeps;
    bool is_idle = cpu_seconds - life.cpu_seconds < IDLE_SHARE * TICK_SECONDS;
    life.sleeps = usage.ru_nvcsw;
    life.cpu_seconds = cpu_seconds;
    return is_idle && (sleeps == 1 || sleeps == 2);
}

static void end_if_orphaned(int number)
{
    (void)number;
    if (life.parent && getppid() != life.parent)
        give_up(HG_NO_COMPLAINT);
}

/* Time is counted in ticks, so that the hours for which a job is suspended do not count. */
static void tick(int number)
{
    int error = errno;
    end_if_orphaned(number);
    if ((life.seconds_left -= TICK_SECONDS) < 0)
        give_up(HG_OVERDUE);
    life.slept = has_only_slept() ? life.slept + TICK_SECONDS : 0;
    if (life.slept >= life.patience)
        give_up(HG_STALLED);
    errno = error;
}

static void mask_ticks(int how)
{
    sigset_t ticks;
    sigemptyset(&ticks);
    sigaddset(&ticks, SIGALRM);
    sigaddset(&ticks, SIGCONT);
    pthread_sigmask(how, &ticks, NULL);
}

static void start_ticking(void)
{
    struct timeval period = {0, (int)(TICK_SECONDS * 1e6)};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
    sigaction(SIGCONT, &(struct sigaction){.sa_handler = end_if_orphaned, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
    mask_ticks(SIG_UNBLOCK);
#ifdef __linux__
    /* This is quicker than a tick, and wakes a child that has been stopped. It cannot be SIGKILL,
     * since it also comes when only the thread that forked has ended. */
    prctl(PR_SET_PDEATHSIG, SIGCONT);
#endif
}

static void lift_limit(int kind)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    if (setrlimit(kind, &limit) && !getrlimit(kind, &limit))
        setrlimit(kind, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static void begin_life(HgChannel *channel, bool shares_descriptors)
{
    signal(SIGABRT, SIG_DFL); /* abort() unblocks it, and would run the program's handler */
    signal(SIGCHLD, SIG_DFL); /* if the program ignores it, no child of this one could be waited for */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    lift_limit(RLIMIT_AS);
    lift_limit(RLIMIT_DATA);
    hg_detach(shares_descriptors, channel);
    hg_announce(&channel->is_detached, 1);
    start_ticking();
    hg_take_over_gil();
}

long hg_fork(HgChild *child, double seconds, double patience)
{
    HgChannel *channel = child->channel;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
#ifdef __linux__
    pid_t parent = (pid_t)syscall(SYS_getpid);
#else
    pid_t parent = getpid();
#endif
    bool shares_descriptors = hg_can_unshare_descriptors();
    long pid = copy_process(shares_descriptors);
    if (!pid) {
        memset(&life, 0, sizeof life);
        life.channel = channel, life.parent = parent, life.seconds_left = seconds, life.patience = patience;
        begin_life(channel, shares_descriptors);
        return 0;
    }
    int error = errno;
    child->pid = Py_MAX(pid, 0);
    while (!HG_READ(channel->is_detached) && hg_is_running(child))
        hg_sleep_while(&channel->is_detached, 0, TICK_SECONDS);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return pid;
}

void hg_set_patience(double seconds) { life.patience = seconds, life.slept = 0; }

void hg_outlive_parent(const char *name)
{
    end_if_orphaned(0);
    life.parent = 0;
#ifdef __linux__
    prctl(PR_SET_NAME, name);
#endif
    (void)name;
}

void hg_set_leftover(const char *path)
{
    if (strlen(path) < sizeof life.leftover)
        strcpy(life.leftover, path);
}

void hg_send_and_exit(HgChannel *channel, const char *data, size_t bytes)
{
    hg_set_patience(life.seconds_left); /* the job may be busy, and take its time */
    do {
        while (HG_READ(channel->is_full))
            hg_sleep_while(&channel->is_full, 1, TICK_SECONDS);
        channel->length = (uint32_t)Py_MIN(bytes, (size_t)HG_WINDOW_BYTES);
        memcpy(channel->window, data, channel->length);
        data += channel->length, bytes -= channel->length;
        channel->is_last = !bytes;
        hg_announce(&channel->is_full, 1);
    } while (bytes);
    _exit(0);
}

/* The ticks go to the new thread, since they judge the thread that they interrupt. */
int hg_run_in_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    int error = pthread_create(&thread, NULL, work, argument);
    if (!error) {
        mask_ticks(SIG_BLOCK);
        pthread_join(thread, NULL);
        mask_ticks(SIG_UNBLOCK);
    }
    return error;
}

/* waitid() could ask without reaping, but before Linux 4.7 not about a child like this one. */
bool hg_is_running(HgChild *child)
{
    int status = 0;
    pid_t changed = child->pid ? waitpid((pid_t)child->pid, &status, WNOHANG | WUNTRACED | WAIT_FLAGS) : -1;
    if (changed > 0 && WIFSTOPPED(status)) {
        HG_WRITE(child->channel->complaint, HG_STALLED);
        hg_end_child(child);
    } else if (changed && child->pid) {
        child->pid = 0;
        child->code = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    }
    return !changed;
}

void hg_end_child(HgChild *child)
{
    pid_t pid = (pid_t)child->pid;
    child->pid = 0;
    /* A pid that is no longer our child's may be anyone's, so ask before sending a signal. */
    if (pid && !waitpid(pid, NULL, WNOHANG | WAIT_FLAGS)) {
        kill(pid, SIGKILL);
        while (waitpid(pid, NULL, WAIT_FLAGS) < 0 && errno == EINTR) {
        }
    }
}

#else

HgChannel *hg_channel_new(void) { return errno = ENOSYS, NULL; }
void hg_channel_free(HgChannel *channel) {}
long hg_fork(HgChild *child, double seconds, double patience) { return errno = ENOSYS, -1; }
void hg_set_patience(double seconds) {}
void hg_outlive_parent(const char *name) {}
void hg_set_leftover(const char *path) {}
void hg_send_and_exit(HgChannel *channel, const char *data, size_t bytes) {}
int hg_run_in_thread(void *(*work)(void *), void *argument) { return ENOSYS; }
bool hg_is_running(HgChild *child) { return false; }
void hg_end_child(HgChild *child) {}

#endif

void hg_stand_still(HgChild *child, double seconds)
{
    uint32_t *may_go_on = &child->channel->may_go_on;
    for (double end = hg_seconds() + seconds; !HG_READ(*may_go_on) && hg_is_running(child) && hg_seconds() < end;)
        hg_sleep_while(may_go_on, 0, HG_POLL_SECONDS);
}

void hg_let_parent_go_on(HgChannel *channel) { hg_announce(&channel->may_go_on, 1); }

void hg_sleep(double seconds)
{
    uint32_t unchanging = 0;
    hg_sleep_while(&unchanging, 0, seconds);
}

void hg_await_window(HgChannel *channel, double seconds) { hg_sleep_while(&channel->is_full, 0, seconds); }

bool hg_window_is_full(HgChannel *channel) { return HG_READ(channel->is_full); }

void hg_clear_window(HgChannel *channel) { hg_announce(&channel->is_full, 0); }
