#include "init/activity.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "init/relay.h"
#include "init/reply.h"

#include <poll.h>
#include <signal.h>

#define STATUS_LIMIT ((size_t)1 << 20)
#define STOP_TIMEOUT (200 * MILLISECOND)
#define STOPPED_STATES "TtZXD" /* a thread in state D stops before it returns to its program */
#define SLEEPING_STATES "STtZX"

static DIR *open_threads(pid_t pid)
{
    char path[64];
    text_format(path, sizeof path, "/proc/%d/task", pid);
    return opendir(path);
}

/* The next process or thread, apart from PID 1 and the relay; 0 at the end. */
static pid_t next_id(DIR *folder)
{
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        long id = strtol(entry->d_name, NULL, 10);
        if (id > 1 && id != relay_pid())
            return (pid_t)id;
    }
    return 0;
}

struct task {
    char state; /* 'X' if it has gone */
    uint64_t switches;
    pid_t parent, group, session;
};

static const char *value_of(const struct buffer *status, const char *label)
{
    const char *line = strstr(buffer_text(status), label);
    return line ? line + strlen(label) : "X";
}

static struct task read_task(pid_t id)
{
    char path[64];
    auto_buffer struct buffer status = BUFFER_UP_TO(STATUS_LIMIT);
    text_format(path, sizeof path, "/proc/%d/status", id);
    file_read(AT_FDCWD, path, &status);
    return (struct task){
        .state = *value_of(&status, "\nState:\t"),
        .switches = strtoull(value_of(&status, "\nvoluntary_ctxt_switches:"), NULL, 10) +
                    strtoull(value_of(&status, "\nnonvoluntary_ctxt_switches:"), NULL, 10),
        .parent = (pid_t)strtol(value_of(&status, "\nPPid:"), NULL, 10),
        .group = (pid_t)strtol(value_of(&status, "\nNSpgid:"), NULL, 10),
        .session = (pid_t)strtol(value_of(&status, "\nNSsid:"), NULL, 10),
    };
}

/* A process that keeps forking and exiting can be missing from a listing, but it changes the last pid. */
static uint64_t last_pid(void)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(STATUS_LIMIT);
    const char *field = file_read(AT_FDCWD, "/proc/loadavg", &text) ? strrchr(buffer_text(&text), ' ') : NULL;
    return field ? strtoull(field, NULL, 10) : 0;
}

/* A thread that sleeps at two moments, with the same count of context switches, did not run between them. */
static uint64_t take_mark(void)
{
    uint64_t newest = last_pid();
    uint64_t mark = hash_add(HASH_START, &newest, sizeof newest);
    auto_dir DIR *processes = opendir("/proc");
    for (pid_t pid; (pid = next_id(processes));) {
        auto_dir DIR *threads = open_threads(pid);
        for (pid_t id; (id = next_id(threads));) {
            struct task task = read_task(id);
            if (!task.switches || !strchr(SLEEPING_STATES, task.state))
                return 0;
            char line[48];
            text_format(line, sizeof line, "%d %" PRIu64 "\n", id, task.switches);
            mark = hash_add(mark, line, strlen(line));
        }
    }
    return processes && newest && newest == last_pid() ? mark | 1 : 0;
}

static bool has_only_helpers(const struct init *init)
{
    auto_dir DIR *processes = opendir("/proc");
    uint64_t count = 0;
    while (count <= init->supervisor.helper_count && next_id(processes))
        count++;
    return processes && count <= init->supervisor.helper_count;
}

void activity_report(struct init *init, struct frame *request)
{
    uint64_t mark = init->is_pid_1 ? take_mark() : 0;
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_number(&done, mark);
    frame_add_number(&done, mark && has_only_helpers(init));
    reply(init, &done);
}

static bool holds(const struct pids *pids, pid_t pid)
{
    list_each (each, pids)
        if (*each == pid)
            return true;
    return false;
}

static bool is_stopped(pid_t pid)
{
    auto_dir DIR *threads = open_threads(pid);
    for (pid_t id; (id = next_id(threads));)
        if (!strchr(STOPPED_STATES, read_task(id).state))
            return false;
    return true;
}

static void await_stop(pid_t pid, int64_t deadline)
{
    while (!is_stopped(pid) && clock_now() < deadline && kill(pid, SIGSTOP) == 0)
        poll(NULL, 0, 1);
}

/* A shell with job control takes a stopped child for Ctrl-Z, so such shells stop first and continue last. */
static void freeze(struct freezer *freezer, bool is_paced)
{
    int64_t deadline = deadline_in(STOP_TIMEOUT);
    auto_dir DIR *processes = opendir("/proc");
    for (pid_t pid; (pid = next_id(processes));) {
        struct task task = read_task(pid);
        if (task.state == 'T' && !is_paced)
            list_add(&freezer->arena, &freezer->stopped_before, pid);
        if (pid == task.group && pid != task.session && task.parent > 1 && !holds(&freezer->shells, task.parent))
            list_add(&freezer->arena, &freezer->shells, task.parent);
    }
    list_each (shell, &freezer->shells) {
        kill(*shell, SIGSTOP);
        await_stop(*shell, deadline);
    }
    kill(-1, SIGSTOP);
    if (processes)
        rewinddir(processes);
    for (pid_t pid; (pid = next_id(processes));)
        await_stop(pid, deadline);
}

static void thaw(const struct freezer *freezer)
{
    if (!freezer->shells.count && !freezer->stopped_before.count) {
        kill(-1, SIGCONT);
        return;
    }
    auto_dir DIR *processes = opendir("/proc");
    for (pid_t pid; (pid = next_id(processes));)
        if (!holds(&freezer->shells, pid) && !holds(&freezer->stopped_before, pid))
            kill(pid, SIGCONT);
    for (size_t i = freezer->shells.count; i-- > 0;)
        if (!holds(&freezer->stopped_before, freezer->shells.items[i]))
            kill(freezer->shells.items[i], SIGCONT);
}

/* The time is added first, since an exec helper looks at its deadline as soon as it runs. */
static void release_helpers(struct init *init)
{
    if (init->paused_time)
        *init->paused_time += clock_now() - init->freezer.held_since;
    init->freezer.held_since = 0;
    for (size_t i = 0; i < HELPER_LIMIT; i++)
        if (init->helpers[i])
            kill(init->helpers[i], SIGCONT);
}

/* What the CPU limit has paused stays so, until the supervisor lets it go on. */
void activity_freeze(struct init *init, struct frame *request)
{
    struct freezer *freezer = &init->freezer;
    uint64_t level = frame_number(request);
    bool must_freeze = level != FREEZE_NONE;
    if (!frame_is_whole(request) || !init->is_pid_1 || getpid() != 1) {
        reply_failure(init, request->id, EPROTO, "cannot freeze the sandbox");
        return;
    }
    if (level != FREEZE_ALL && freezer->held_since)
        release_helpers(init);
    if (level == FREEZE_ALL && !freezer->held_since)
        freezer->held_since = clock_now();
    if (must_freeze && !freezer->is_frozen)
        freeze(freezer, init->supervisor.is_paused);
    if (!must_freeze) {
        if (freezer->is_frozen && !init->supervisor.is_paused)
            thaw(freezer);
        arena_free(&freezer->arena);
        *freezer = (struct freezer){0};
    }
    init->supervisor.is_frozen = freezer->is_frozen = must_freeze;
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    reply(init, &done);
}
