#include "init/held_memory.h"

#include "base/clock.h"
#include "base/compat.h"
#include "init/proc_text.h"
#include "init/socket_memory.h"

#include <search.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/param.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Round figures for the kernel's own structures. */
#define DESCRIPTOR_COST 256
#define IPC_ITEM_COST 64
#define FULL_BUFFER (64 << 10)
/* What a pipe holds once its user has used up fs.pipe-user-pages-soft. */
#define SMALLEST_PIPE (8 << 10)
#define CPU_TICK (10 * MILLISECOND)
/* More than any machine has, and small enough to be summed over all processes. */
#define NO_BOUND (UINT64_C(1) << 42)

enum inode_kind {
    SHARED_MEMORY,
    PIPE_OR_SOCKET
};

struct scan {
    int proc;
    void *seen; /* a tsearch tree whose keys are inode numbers and kinds */
    struct held_memory found;
    uint64_t limit;
};

static int compare_keys(const void *left, const void *right)
{
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

static void keep_key(void *key)
{
    (void)key;
}

static bool is_new(struct scan *scan, enum inode_kind kind, uint64_t inode)
{
    const void *key = (const void *)(uintptr_t)(inode << 1 | kind); /* NOLINT(performance-no-int-to-ptr) */
    if (tfind(key, &scan->seen, compare_keys))
        return false;
    (void)tsearch(key, &scan->seen, compare_keys);
    return true;
}

/* Opening the pipe through /proc would add a reader to it, which a copy of the descriptor does not. */
static uint64_t pipe_content(const struct process *process, const char *number)
{
    auto_close int pidfd = (int)syscall(SYS_pidfd_open, process->pid, 0);
    auto_close int copy = (int)syscall(SYS_pidfd_getfd, pidfd, (int)strtol(number, NULL, 10), 0);
    int waiting = 0;
    return copy >= 0 && ioctl(copy, FIONREAD, &waiting) == 0 ? (uint64_t)waiting : FULL_BUFFER;
}

static bool has_descriptors_in_flight(const struct scan *scan, const struct process *process, const char *number)
{
    char name[32];
    char text[PROC_TEXT_SIZE];
    return text_format(name, sizeof name, "fdinfo/%s", number) && proc_read(scan->proc, process->folder, name, text) &&
           proc_number(text, "\nscm_fds:") > 0;
}

/* The link is read first, because a stat of just any open file could wait on a network file system. */
static void count_descriptor(struct scan *scan, struct process *process, int folder, const char *number)
{
    char target[32] = "";
    if (readlinkat(folder, number, target, sizeof target - 1) < 0)
        return;
    uint64_t buffered = DESCRIPTOR_COST;
    struct stat status;
    if (text_after(target, "/memfd:")) {
        if (fstatat(folder, number, &status, 0) == 0 && is_new(scan, SHARED_MEMORY, status.st_ino)) {
            scan->found.memfds += (uint64_t)status.st_blocks * S_BLKSIZE;
            process->held += (uint64_t)status.st_blocks * S_BLKSIZE;
        }
    } else if (text_after(target, "pipe:[") && is_new(scan, PIPE_OR_SOCKET, proc_number(target, "["))) {
        buffered += pipe_content(process, number);
    } else if (text_after(target, "socket:[") && is_new(scan, PIPE_OR_SOCKET, proc_number(target, "["))) {
        process->sockets++;
        if (has_descriptors_in_flight(scan, process, number))
            process->unseen_bound = NO_BOUND;
    }
    scan->found.buffers += buffered;
    process->held += buffered;
}

static void count_descriptors(struct scan *scan, struct process *process)
{
    char path[64];
    text_format(path, sizeof path, "/proc/%s/fd", process->folder);
    auto_dir DIR *folder = opendir(path);
    /* An undumpable process hides its descriptors and mappings, but it needs CPU time to fill them. So does a process
     * that is exiting, which has no memory left. */
    if (!folder && errno == EACCES && process->anonymous) {
        process->unseen_bound = (uint64_t)(process->cpu_time + CPU_TICK) * BYTES_PER_NANOSECOND;
        process->held = process->file_slots * SMALLEST_PIPE;
        scan->found.buffers += process->held;
    }
    for (const struct dirent *entry; folder && scan->found.buffers <= scan->limit && (entry = readdir(folder));)
        count_descriptor(scan, process, dirfd(folder), entry->d_name);
}

/* Shared memory keeps its pages while any part of it is mapped, whether or not a page table points to them. */
static void bound_mappings(struct scan *scan, struct process *process)
{
    char line[512];
    text_format(line, sizeof line, "/proc/%s/maps", process->folder);
    FILE *maps = fopen(line, "re");
    if (!maps)
        return;
    uint64_t count = 0;
    uint64_t longest = 0;
    uint64_t bound = 0;
    bool has_memfd = false;
    while (fgets(line, sizeof line, maps)) {
        bool is_memfd = strstr(line, " /memfd:") != NULL;
        if (!is_memfd && !strstr(line, " /dev/zero (deleted)") && !strstr(line, " [anon_shmem:"))
            continue;
        /* START-END MODE OFFSET DEVICE INODE NAME */
        char *rest = line;
        uint64_t start = strtoull(rest, &rest, 16);
        uint64_t end = *rest == '-' ? strtoull(rest + 1, &rest, 16) : start;
        if (end <= start || !(rest = strchr(rest + 1, ' ')))
            continue;
        uint64_t offset = strtoull(rest, &rest, 16);
        if (!(rest = strchr(rest + 1, ' ')) || !is_new(scan, SHARED_MEMORY, strtoull(rest, NULL, 10)))
            continue;
        count++;
        longest = MAX(longest, end - start);
        has_memfd |= is_memfd;
        bound = MIN(bound + MIN(offset, NO_BOUND) + (end - start), NO_BOUND);
    }
    /* A mapping may have been longer once: by the address space that is free again, or that another has taken over.
     * The free space is read again, in case a mapping was cut while the list was read. */
    if (count) {
        uint64_t unmapped = MAX(process->unmapped, process_stats_unmapped(process, scan->proc));
        *(has_memfd ? &process->unseen_bound : &process->mapped_bound) +=
            bound + MIN(count * unmapped + (count - 1) * longest, NO_BOUND);
    }
    (void)fclose(maps);
}

struct held_memory held_memory_scan(struct process_stats *stats, int proc, int diag, uint64_t limit)
{
    struct scan scan = {.proc = proc, .limit = limit};
    uint64_t sockets = 0;
    list_each (process, &stats->commands) {
        count_descriptors(&scan, process);
        sockets += process->sockets;
    }
    /* After all descriptors, so that a memfd which has been counted adds nothing to a bound. */
    list_each (process, &stats->commands)
        bound_mappings(&scan, process);
    tdestroy(scan.seen, keep_key);

    uint64_t queued = 0;
    if (!socket_memory_count(proc, diag, &queued))
        queued += sockets * FULL_BUFFER;
    scan.found.buffers += queued;
    list_each (process, &stats->commands)
        process->held += queued / MAX(sockets, 1) * process->sockets;
    return scan.found;
}

struct ipc_memory held_memory_of_ipc(void)
{
    struct shm_info segments = {0};
    struct msginfo queues = {0};
    struct seminfo semaphores = {0};
    syscall(SYS_shmctl, 0, SHM_INFO, &segments);
    syscall(SYS_msgctl, 0, MSG_INFO, &queues);
    syscall(SYS_semctl, 0, 0, SEM_INFO, &semaphores);
    /* In these answers, msgmap counts messages, msgtql their bytes, and semaem semaphores. */
    uint64_t items = (uint64_t)queues.msgmap + (uint64_t)semaphores.semaem;
    return (struct ipc_memory){.segments = (segments.shm_rss + segments.shm_swp) * (uint64_t)getpagesize(),
                               .others = (uint64_t)queues.msgtql + items * IPC_ITEM_COST};
}

/* Each INFO call returns the highest index in use, and each STAT call the id at an index. */
void held_memory_remove_ipc(void)
{
    union {
        struct shm_info segments;
        struct msginfo queues;
        struct seminfo semaphores;
        struct shmid_ds segment;
        struct msqid_ds queue;
        struct semid_ds set;
    } answer;
    for (long i = syscall(SYS_shmctl, 0, SHM_INFO, &answer); i >= 0; i--)
        syscall(SYS_shmctl, syscall(SYS_shmctl, i, SHM_STAT_ANY, &answer), IPC_RMID, NULL);
    for (long i = syscall(SYS_msgctl, 0, MSG_INFO, &answer); i >= 0; i--)
        syscall(SYS_msgctl, syscall(SYS_msgctl, i, MSG_STAT_ANY, &answer), IPC_RMID, NULL);
    for (long i = syscall(SYS_semctl, 0, 0, SEM_INFO, &answer); i >= 0; i--)
        syscall(SYS_semctl, syscall(SYS_semctl, i, 0, SEM_STAT_ANY, &answer), 0, IPC_RMID, NULL);
}
