#include "init/process_stats.h"

#include "base/clock.h"
#include "base/text.h"

#include <fcntl.h>

#define TEXT_SIZE 4096
#define LOADAVG_LAST_PID 4

/* Fields of /proc/PID/stat, counted from the one after the name. */
enum {
    FIELD_FIRST_TIME = 11,
    FIELD_CHILDREN_TIME = 13,
    FIELD_LAST_TIME = 14,
    FIELD_THREADS = 17,
};

static bool read_text(int proc, const char *pid, const char *name, char text[TEXT_SIZE])
{
    char path[64];
    auto_close int fd =
        text_format(path, sizeof path, "%s/%s", pid, name) ? openat(proc, path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t length = fd < 0 ? -1 : read(fd, text, TEXT_SIZE - 1);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

static uint64_t field(const char *text, int index)
{
    for (; index > 0 && text; index--)
        text = strchr(text + 1, ' ');
    return text ? strtoull(text, NULL, 10) : 0;
}

static uint64_t kibibytes_after(const char *text, const char *label)
{
    const char *line = strstr(text, label);
    return line ? strtoull(line + strlen(label), NULL, 10) << 10 : 0;
}

static uint64_t count_memory(struct process_stats *stats, int proc, const char *pid, bool is_exact)
{
    char text[TEXT_SIZE];
    uint64_t anonymous = 0;
    uint64_t shared = 0;
    if (!is_exact) {
        uint64_t page = (uint64_t)getpagesize();
        read_text(proc, pid, "statm", text);
        stats->resident += field(text, 1) * page;
        anonymous = (field(text, 1) - field(text, 2)) * page;
    } else if (read_text(proc, pid, "smaps_rollup", text)) {
        anonymous = kibibytes_after(text, "\nPss_Anon:");
        shared = kibibytes_after(text, "\nPss_Shmem:");
    } else if (read_text(proc, pid, "status", text)) {
        /* A process that cannot be traced shows only these. */
        anonymous = kibibytes_after(text, "\nRssAnon:");
        shared = kibibytes_after(text, "\nRssShmem:");
    }
    stats->anonymous += anonymous;
    stats->shared += shared;
    return anonymous + shared;
}

/* Once a process's first thread has ended, only the others still show its memory. */
static const char *living_thread(int proc, const char *pid, char path[64])
{
    text_format(path, 64, "%s/task", pid);
    int fd = openat(proc, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_dir DIR *threads = fd < 0 ? NULL : fdopendir(fd);
    if (!threads)
        close_fd(&fd);
    for (const struct dirent *entry; threads && (entry = readdir(threads));)
        if (entry->d_name[0] != '.' && !text_equal(entry->d_name, pid) &&
            text_format(path, 64, "%s/task/%s", pid, entry->d_name))
            return path;
    return pid;
}

struct process_stats process_stats_take(bool is_exact)
{
    struct process_stats stats = {0};
    uint64_t ticks = 0;
    uint64_t most = 0;
    char text[TEXT_SIZE];
    auto_dir DIR *proc = opendir("/proc");
    for (const struct dirent *entry; proc && (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        stats.processes += pid > 0;
        /* The name, in brackets, may itself hold any character. */
        const char *name_end =
            pid > 0 && read_text(dirfd(proc), entry->d_name, "stat", text) ? strrchr(text, ')') : NULL;
        if (!name_end)
            continue;
        const char *fields = name_end + 2;
        for (int i = pid == 1 ? FIELD_CHILDREN_TIME : FIELD_FIRST_TIME; i <= FIELD_LAST_TIME; i++)
            ticks += field(fields, i);
        stats.tasks += field(fields, FIELD_THREADS);
        if (pid == 1)
            continue;

        char path[64];
        const char *holder = fields[0] == 'Z' ? living_thread(dirfd(proc), entry->d_name, path) : entry->d_name;
        uint64_t memory = count_memory(&stats, dirfd(proc), holder, is_exact);
        if (memory > most) {
            most = memory;
            stats.largest = pid;
        }
    }
    if (proc && read_text(dirfd(proc), ".", "loadavg", text))
        stats.last_pid = field(text, LOADAVG_LAST_PID);
    stats.cpu_time = (int64_t)ticks * (SECOND / sysconf(_SC_CLK_TCK));
    return stats;
}
