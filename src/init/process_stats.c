#include "init/process_stats.h"

#include "base/clock.h"
#include "base/file.h"
#include "init/proc_text.h"
#include "init/relay.h"

#include <signal.h>

#define KERNEL_STACK_SIZE (16 << 10)
#define LOADAVG_LAST_PID 4

/* Fields of /proc/PID/stat, counted from the one after the name. */
enum {
    FIELD_PARENT = 1,
    FIELD_MINOR_FAULTS = 7,
    FIELD_CHILDREN_MINOR_FAULTS = 8,
    FIELD_MAJOR_FAULTS = 9,
    FIELD_CHILDREN_MAJOR_FAULTS = 10,
    FIELD_FIRST_TIME = 11,
    FIELD_CHILDREN_TIME = 13,
    FIELD_LAST_TIME = 14,
    FIELD_THREADS = 17,
    FIELD_IGNORED_SIGNALS = 30,
};

static uint64_t field(const char *text, int index)
{
    for (; index > 0 && text; index--)
        text = strchr(text + 1, ' ');
    return text ? strtoull(text, NULL, 10) : 0;
}

static uint64_t unmapped_in(const char *status)
{
    return proc_bytes(status, "\nVmPeak:") - proc_bytes(status, "\nVmSize:");
}

uint64_t process_stats_unmapped(const struct process *process, int proc)
{
    char text[PROC_TEXT_SIZE];
    proc_read(proc, process->folder, "status", text);
    return unmapped_in(text);
}

/* Anyone may read the status file, even of a process that has made itself undumpable. */
static void read_status(struct process *process, int proc)
{
    char text[PROC_TEXT_SIZE];
    proc_read(proc, process->folder, "status", text);
    process->anonymous = proc_bytes(text, "\nRssAnon:") + proc_bytes(text, "\nVmSwap:");
    process->kernel = proc_bytes(text, "\nVmPTE:") + proc_number(text, "\nThreads:") * KERNEL_STACK_SIZE;
    process->shared = proc_bytes(text, "\nRssShmem:");
    process->unmapped = unmapped_in(text);
    process->file_slots = proc_number(text, "\nFDSize:");
}

void process_stats_divide_pages(struct process_stats *stats, int proc)
{
    char text[PROC_TEXT_SIZE];
    list_each (process, &stats->commands) {
        /* An undumpable process keeps its undivided figures. One that has ended since has none. */
        if (!proc_read(proc, process->folder, "smaps_rollup", text) && errno == EACCES)
            continue;
        process->anonymous = proc_bytes(text, "\nPss_Anon:") + proc_bytes(text, "\nSwapPss:");
        process->shared = proc_bytes(text, "\nPss_Shmem:");
    }
}

/* Once a process's first thread has ended, only the others still show its memory. */
static const char *living_thread(int proc, const char *pid, char path[64])
{
    text_format(path, 64, "%s/task", pid);
    auto_dir DIR *threads = folder_open(proc, path);
    for (const struct dirent *entry; threads && (entry = readdir(threads));)
        if (entry->d_name[0] != '.' && !text_equal(entry->d_name, pid) &&
            text_format(path, 64, "%s/task/%s", pid, entry->d_name))
            return path;
    return pid;
}

static bool is_listed(pid_t pid, const pid_t *pids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (pids[i] == pid)
            return true;
    return false;
}

struct process_stats process_stats_take(struct arena *arena, const pid_t *helpers, size_t helper_slots)
{
    struct process_stats stats = {0};
    int64_t tick = SECOND / sysconf(_SC_CLK_TCK);
    char text[PROC_TEXT_SIZE];
    auto_dir DIR *proc = opendir("/proc");
    for (const struct dirent *entry; proc && (entry = readdir(proc));) {
        struct process process = {.pid = (pid_t)strtol(entry->d_name, NULL, 10)};
        if (process.pid == relay_pid())
            continue;
        stats.processes += process.pid > 0;
        /* The name, in brackets, may itself hold any character. */
        const char *name_end =
            process.pid > 0 && proc_read(dirfd(proc), entry->d_name, "stat", text) ? strrchr(text, ')') : NULL;
        if (!name_end)
            continue;
        const char *fields = name_end + 2;
        process.parent = (pid_t)field(fields, FIELD_PARENT);
        for (int i = process.pid == 1 ? FIELD_CHILDREN_TIME : FIELD_FIRST_TIME; i <= FIELD_LAST_TIME; i++)
            process.cpu_time += (int64_t)field(fields, i) * tick;
        stats.cpu_time += process.cpu_time;
        stats.page_faults += field(fields, FIELD_MINOR_FAULTS) + field(fields, FIELD_CHILDREN_MINOR_FAULTS) +
                             field(fields, FIELD_MAJOR_FAULTS) + field(fields, FIELD_CHILDREN_MAJOR_FAULTS);
        uint64_t threads = field(fields, FIELD_THREADS);
        stats.tasks += threads;
        bool is_zombie = fields[0] == 'Z';
        if (process.pid == 1 || (is_zombie && threads <= 1) || is_listed(process.pid, helpers, helper_slots))
            continue;

        stats.ignores_children |= (field(fields, FIELD_IGNORED_SIGNALS) >> (SIGCHLD - 1)) & 1;
        char path[64];
        text_format(process.folder, sizeof process.folder, "%s",
                    is_zombie ? living_thread(dirfd(proc), entry->d_name, path) : entry->d_name);
        read_status(&process, dirfd(proc));
        list_add(arena, &stats.commands, process);
    }
    if (proc && proc_read(dirfd(proc), ".", "loadavg", text))
        stats.last_pid = field(text, LOADAVG_LAST_PID);
    return stats;
}
