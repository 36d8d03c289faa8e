#include "backend/native/cgroup.h"

#include "backend/cgroup_files.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#define DEFAULT_CPU_SHARES 1024
#define DEFAULT_CPU_WEIGHT 100
#define MOST_CPU_WEIGHT 10000
#define MOST_PIDS (UINT64_C(4) << 20)
#define LOCK_TRIES 100

static uint64_t at_most(uint64_t value, uint64_t most)
{
    return value < most ? value : most;
}

/* A collector may come between making the folder and locking it, and remove it. Then it is made again. */
static int make_locked(const char *folder)
{
    for (unsigned i = 0; i < LOCK_TRIES; i++) {
        /* Others cannot open it, so they cannot hold its lock. */
        if (mkdir(folder, 0711) != 0 && errno != EEXIST)
            return -1;
        auto_close int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0 && errno != ENOENT)
            break;
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && faccessat(fd, "cgroup.procs", F_OK, 0) == 0)
            return take_fd(&fd);
        poll(NULL, 0, 1);
    }
    rmdir(folder);
    return -1;
}

/* Controllers that share a hierarchy share a folder. */
static int open_folder(struct cgroup *cgroup, struct instance *instance, enum controller controller)
{
    const char *parent = cgroup->place.parents[controller];
    if (!parent)
        return -1;
    const char *folder = arena_format(instance->arena, "%s/" CGROUP_PREFIX "%s", parent, instance->id);
    size_t index = 0;
    while (index < cgroup->folders.count && !text_equal(cgroup->folders.items[index], folder))
        index++;
    if (index == cgroup->folders.count) {
        auto_close int fd = make_locked(folder);
        if (fd < 0)
            return -1;
        strings_add(instance->arena, &cgroup->folders, folder);
        if (index == cgroup->folders.count) {
            rmdir(folder);
            return -1;
        }
        cgroup->locks[index] = take_fd(&fd);
    }
    return cgroup->folder_of[controller] = cgroup->locks[index];
}

/* In version 2 a controller's files appear once the parent enables it for its children. */
static int open_controller(struct cgroup *cgroup, struct instance *instance, enum controller controller)
{
    int folder = open_folder(cgroup, instance, controller);
    const char *name = controller_name(controller);
    if (folder < 0 || cgroup->place.version != 2 ||
        faccessat(folder, arena_format(instance->arena, "%s.max", name), F_OK, 0) == 0)
        return folder;
    return file_write_text(folder, "../cgroup.subtree_control", arena_format(instance->arena, "+%s", name)) ? folder
                                                                                                            : -1;
}

/* A failed write is noticed when the limit is read back. */
static void write_number(int folder, const char *name, uint64_t value)
{
    char text[24];
    text_format(text, sizeof text, "%" PRIu64, value);
    file_write_text(folder, name, text);
}

static void write_memory(int folder, bool is_unified, uint64_t bytes)
{
    write_number(folder, is_unified ? "memory.max" : "memory.limit_in_bytes", bytes);
    write_number(folder, is_unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes", is_unified ? 0 : bytes);
}

static void write_pids(int folder, bool is_unified, uint64_t pids)
{
    (void)is_unified;
    write_number(folder, "pids.max", at_most(pids, MOST_PIDS));
}

static void write_cpus(int folder, bool is_unified, uint64_t millicpus)
{
    uint64_t quota = millicpus * CGROUP_CPU_PERIOD / 1000;
    if (is_unified) {
        char text[48];
        text_format(text, sizeof text, "%" PRIu64 " %" PRIu64, quota, CGROUP_CPU_PERIOD);
        file_write_text(folder, "cpu.max", text);
        return;
    }
    write_number(folder, "cpu.cfs_period_us", CGROUP_CPU_PERIOD);
    write_number(folder, "cpu.cfs_quota_us", quota);
}

static void write_shares(int folder, bool is_unified, uint64_t shares)
{
    uint64_t weight = at_most(shares * DEFAULT_CPU_WEIGHT / DEFAULT_CPU_SHARES, MOST_CPU_WEIGHT);
    write_number(folder, is_unified ? "cpu.weight" : "cpu.shares", !is_unified ? shares : weight ? weight : 1);
}

static bool read_file(void *context, const char *path, struct buffer *content)
{
    const struct cgroup *cgroup = context;
    if (cgroup->place.version == 2)
        return file_read(cgroup->locks[0], path, content);
    for (enum controller each = 0; each < CONTROLLER_COUNT; each++) {
        const char *rest = text_after(path, controller_name(each));
        if (rest && rest[0] == '/')
            return cgroup->folder_of[each] >= 0 && file_read(cgroup->folder_of[each], rest + 1, content);
    }
    return false;
}

static struct cgroup_files files_of(const struct cgroup *cgroup)
{
    return (struct cgroup_files){read_file, (void *)cgroup, cgroup->place.version};
}

static const struct knob {
    const char *name;
    size_t field; /* in struct limits */
    enum controller controller;
    void (*write)(int folder, bool is_unified, uint64_t value);
} knobs[] = {
    {"memory", offsetof(struct limits, memory), CONTROLLER_MEMORY, write_memory},
    {"pids", offsetof(struct limits, pids), CONTROLLER_PIDS, write_pids},
    {"cpus", offsetof(struct limits, millicpus), CONTROLLER_CPU, write_cpus},
    {"cpu_shares", offsetof(struct limits, cpu_shares), CONTROLLER_CPU, write_shares},
};

static uint64_t get(const struct limits *limits, const struct knob *knob)
{
    return *(const uint64_t *)((const char *)limits + knob->field);
}

static void put(struct limits *limits, const struct knob *knob, uint64_t value)
{
    *(uint64_t *)((char *)limits + knob->field) = value;
}

static bool machine_has_swap(void)
{
    struct sysinfo machine;
    return sysinfo(&machine) != 0 || machine.totalswap > 0;
}

static void apply(struct cgroup *cgroup, struct instance *instance, const struct knob *knob, uint64_t value)
{
    int folder = open_controller(cgroup, instance, knob->controller);
    if (folder < 0) {
        log_debug(instance->log, "no cgroup for %s: the %s controller is not delegated to the caller", knob->name,
                  controller_name(knob->controller));
        return;
    }
    knob->write(folder, cgroup->place.version == 2, value);

    struct limits alone = {0};
    put(&alone, knob, value);
    struct cgroup_files files = files_of(cgroup);
    auto_error cordon_error *cause = NULL;
    if (cgroup_confirm(&files, &alone, alone.memory && machine_has_swap(), &cause))
        put(&cgroup->applied, knob, value);
    else
        log_debug(instance->log, "no cgroup for %s: %s", knob->name, cordon_error_message(cause));
}

void cgroup_make(struct cgroup *cgroup, struct instance *instance, pid_t monitor, struct features *features)
{
    struct limits wanted = instance->policy->limits;
    if (features->cpu_count)
        wanted.millicpus = at_most(wanted.millicpus, features->cpu_count * UINT64_C(1000));
    /* The default weight needs no cgroup. */
    if (wanted.cpu_shares == DEFAULT_CPU_SHARES)
        wanted.cpu_shares = 0;

    *cgroup = (struct cgroup){.folder_of = {-1, -1, -1, -1}, .wanted = wanted};
    if (wanted.memory || wanted.pids || wanted.millicpus || wanted.cpu_shares || wanted.cpu_time)
        cgroup->place = cgroup_place_find(instance->arena);
    auto_error cordon_error *cause = NULL;
    if (cgroup->place.may_ask_systemd && !cgroup_place_from_systemd(&cgroup->place, instance, monitor, &cause))
        log_debug(instance->log, "no cgroup: %s", cordon_error_message(cause));

    for (const struct knob *knob = knobs; knob < knobs + COUNT_OF(knobs); knob++)
        if (get(&wanted, knob))
            apply(cgroup, instance, knob, get(&wanted, knob));
    if (wanted.cpu_time)
        open_folder(cgroup, instance, CONTROLLER_CPUACCT);

    features->memory = cgroup->applied.memory ? LEVEL_ENFORCED : LEVEL_SUPERVISED;
    features->pids = cgroup->applied.pids ? LEVEL_ENFORCED : LEVEL_SUPERVISED;
    features->cpus = cgroup->applied.millicpus ? LEVEL_ENFORCED : LEVEL_SUPERVISED;
    features->cpu_shares = cgroup->applied.cpu_shares ? LEVEL_ENFORCED : LEVEL_UNSUPPORTED;
}

bool cgroup_check(const struct cgroup *cgroup, const struct plan *plan, cordon_error **error)
{
    for (const struct knob *knob = knobs; knob < knobs + COUNT_OF(knobs); knob++) {
        uint64_t planned = get(&plan->limits, knob);
        if (planned && !get(&plan->supervised, knob) && get(&cgroup->applied, knob) != planned)
            return fail(error, ERROR_UNSUPPORTED, "the %s limit was not applied", knob->name);
    }
    return true;
}

bool cgroup_counts_cpu_time(const struct cgroup *cgroup)
{
    return cgroup->folder_of[CONTROLLER_CPUACCT] >= 0;
}

bool cgroup_read_usage(const struct cgroup *cgroup, struct usage *usage)
{
    struct cgroup_files files = files_of(cgroup);
    return cgroup->folders.count > 0 && cgroup_measure(&files, usage);
}

void cgroup_remove(struct cgroup *cgroup)
{
    for (size_t i = 0; i < cgroup->folders.count; i++) {
        rmdir(cgroup->folders.items[i]);
        close_fd(&cgroup->locks[i]);
    }
    cgroup->folders = (struct strings){0};
}
