/* A private copy of the process, which no at-fork hook or signal handler learns of. */
#ifndef HG_CHILD_H
#define HG_CHILD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HG_WINDOW_BYTES (1 << 20)

typedef enum { HG_NO_COMPLAINT, HG_STALLED, HG_OVERDUE } HgComplaint;

/* The only memory that a child shares with its parent. A pipe would take descriptors from the job,
 * which may have none to spare, or may close ours and give their numbers to its own files. */
typedef struct {
    uint32_t is_detached; /* the child has let go of the job's descriptors and shared memory */
    uint32_t complaint;   /* why the child ended itself */
    uint32_t stage;
    uint32_t may_go_on; /* the child no longer needs the job to stand still */
    uint32_t has_waited_in_vain; /* for what the job stood still for */
    uint32_t is_full; /* the window has a piece of the result, which the parent has yet to take */
    uint32_t length, is_last;
    char window[HG_WINDOW_BYTES];
} HgChannel;

typedef struct {
    HgChannel *channel;
    long pid; /* 0 once it has ended */
    int code; /* then its exit code, or the negated signal that killed it */
} HgChild;

HgChannel *hg_channel_new(void); /* NULL with errno set */
void hg_channel_free(HgChannel *channel);

/* Returns the child's pid, 0 in the child, or -1 with errno set. The parent returns only once the
 * child is detached. The child keeps every thread's frames, ignores the program's signals, and must
 * leave through _exit.
 *
 * The child ends itself when its parent has ended, when it has lived for `seconds`, and when it has
 * slept for `patience` seconds on end. */
long hg_fork(HgChild *child, double seconds, double patience);

/* In a child: changes how long it may sleep. */
void hg_set_patience(double seconds);

/* In a child: lets it go on if its parent ends later. An orphan can be known only by its name. */
void hg_outlive_parent(const char *name);

/* In a child: names a file to delete if it has to end itself. */
void hg_set_leftover(const char *path);

/* In a child: passes the result to the parent, a window at a time, and exits. */
void hg_send_and_exit(HgChannel *channel, const char *data, size_t bytes);

/* In a child: runs a function on a new thread, and waits for it. Returns an error number. */
int hg_run_in_thread(void *(*work)(void *), void *argument);

/* In the parent: sleeps until the child calls hg_let_parent_go_on or ends, for at most `seconds`. */
void hg_stand_still(HgChild *child, double seconds);
void hg_let_parent_go_on(HgChannel *channel);

void hg_sleep(double seconds);

/* In the parent: sleeps until the window is full, for at most `seconds`. */
void hg_await_window(HgChannel *channel, double seconds);
bool hg_window_is_full(HgChannel *channel);
void hg_clear_window(HgChannel *channel);

/* Whether a child is still at work. One that has been stopped is killed, as having stalled. */
bool hg_is_running(HgChild *child);

/* Kills a child if it still runs, and waits for it. */
void hg_end_child(HgChild *child);

#endif
