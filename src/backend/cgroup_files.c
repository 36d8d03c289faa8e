#include "backend/cgroup_files.h"

#include "base/text.h"

#define FILE_LIMIT ((size_t)64 << 10)
#define UNLIMITED UINT64_MAX
#define DEFAULT_SHARES 1024
#define DEFAULT_WEIGHT 100
#define FEWEST_SHARES 2
#define MOST_SHARES 262144

enum quantity {
    MEMORY_LIMIT,
    SWAP_LIMIT, /* version 1 counts memory and swap together */
    CPU_QUOTA,
    CPU_PERIOD,
    CPU_WEIGHT,
    PIDS_LIMIT,
    CPU_TIME, /* nanoseconds in version 1, microseconds in version 2 */
    PEAK_MEMORY,
    MEMORY_KILLS,
    REFUSED_FORKS,
};

/* A number is a word of the line that starts with key, or of the first line. */
static const struct place {
    const char *path;
    const char *key;
    unsigned word;
} places[][2] = {
    [MEMORY_LIMIT] = {{"memory/memory.limit_in_bytes", "", 0}, {"memory.max", "", 0}},
    [SWAP_LIMIT] = {{"memory/memory.memsw.limit_in_bytes", "", 0}, {"memory.swap.max", "", 0}},
    [CPU_QUOTA] = {{"cpu/cpu.cfs_quota_us", "", 0}, {"cpu.max", "", 0}},
    [CPU_PERIOD] = {{"cpu/cpu.cfs_period_us", "", 0}, {"cpu.max", "", 1}},
    [CPU_WEIGHT] = {{"cpu/cpu.shares", "", 0}, {"cpu.weight", "", 0}},
    [PIDS_LIMIT] = {{"pids/pids.max", "", 0}, {"pids.max", "", 0}},
    [CPU_TIME] = {{"cpuacct/cpuacct.usage", "", 0}, {"cpu.stat", "usage_usec ", 1}},
    [PEAK_MEMORY] = {{"memory/memory.max_usage_in_bytes", "", 0}, {"memory.peak", "", 0}},
    [MEMORY_KILLS] = {{"memory/memory.oom_control", "oom_kill ", 1}, {"memory.events", "oom_kill ", 1}},
    [REFUSED_FORKS] = {{"pids/pids.events", "max ", 1}, {"pids.events", "max ", 1}},
};

static const char *find_word(const char *text, const struct place *place)
{
    while (!text_after(text, place->key)) {
        text = strchr(text, '\n');
        if (!text++)
            return "";
    }
    for (unsigned i = 0; i < place->word; i++) {
        text += strcspn(text, " \n");
        text += strspn(text, " ");
    }
    return text;
}

/* UNLIMITED for "max", for -1, and for what is missing or makes no sense. */
static uint64_t read_quantity(const struct cgroup_files *files, enum quantity quantity)
{
    const struct place *place = &places[quantity][files->version == 2];
    auto_buffer struct buffer content = BUFFER_UP_TO(FILE_LIMIT);
    if (!files->read(files->context, place->path, &content))
        return UNLIMITED;
    const char *word = find_word(buffer_text(&content), place);
    size_t digits = strspn(word, "0123456789");
    return digits > 0 && digits == strcspn(word, " \n") ? strtoull(word, NULL, 10) : UNLIMITED;
}

unsigned cgroup_version(const struct cgroup_files *files)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(FILE_LIMIT);
    return files->read(files->context, "cgroup.controllers", &content) ? 2 : 1;
}

static bool cpus_are_limited(const struct cgroup_files *files, uint64_t millicpus)
{
    uint64_t quota = read_quantity(files, CPU_QUOTA);
    uint64_t period = read_quantity(files, CPU_PERIOD);
    return quota < UNLIMITED / 1000 && period != UNLIMITED && period > 0 && quota * 1000 / period <= millicpus;
}

static bool shares_are_set(const struct cgroup_files *files, uint64_t shares)
{
    uint64_t found = read_quantity(files, CPU_WEIGHT);
    if (files->version != 2)
        return found == (shares < FEWEST_SHARES ? FEWEST_SHARES : shares > MOST_SHARES ? MOST_SHARES : shares);
    /*
     * Runtimes turn shares into a weight by one of two formulas, so the check is only that the weight is not the
     * default. Shares that either formula maps to the default are exempt.
     */
    bool gives_default = (shares >= 1000 && shares <= 1040) || (shares >= 2590 && shares <= 2630);
    return found != UNLIMITED && (found != DEFAULT_WEIGHT || gives_default);
}

static bool dropped(cordon_error **error, const char *limit, const char *controller, const char *flag)
{
    error_set(error, ERROR_UNSUPPORTED, "the %s limit was not applied", limit);
    error_hint(error, "enable the %s cgroup controller, or pass %s", controller, flag);
    return false;
}

bool cgroup_confirm(const struct cgroup_files *files, const struct limits *wanted, bool machine_has_swap,
                    cordon_error **error)
{
    if (wanted->memory && read_quantity(files, MEMORY_LIMIT) > wanted->memory)
        return dropped(error, "memory", "memory", "--memory 0");
    if (wanted->memory && machine_has_swap &&
        read_quantity(files, SWAP_LIMIT) > (files->version == 2 ? 0 : wanted->memory))
        return fail_with_hint(error, ERROR_UNSUPPORTED, "boot with swapaccount=1, turn swap off, or pass --memory 0",
                              "the swap limit was not applied, so the memory limit would not hold");
    if (wanted->millicpus && !cpus_are_limited(files, wanted->millicpus))
        return dropped(error, "CPU", "cpu", "--cpus 0");
    if (wanted->cpu_shares && wanted->cpu_shares != DEFAULT_SHARES && !shares_are_set(files, wanted->cpu_shares))
        return dropped(error, "CPU shares", "cpu", "--cpu-shares 1024");
    if (wanted->pids && read_quantity(files, PIDS_LIMIT) > wanted->pids)
        return dropped(error, "process", "pids", "--pids 0");
    return true;
}

static bool measure_one(const struct cgroup_files *files, enum quantity quantity, uint64_t *field)
{
    uint64_t found = read_quantity(files, quantity);
    if (found != UNLIMITED)
        *field = found;
    return found != UNLIMITED;
}

bool cgroup_measure(const struct cgroup_files *files, struct usage *usage)
{
    uint64_t unit = files->version == 2 ? 1000 : 1;
    uint64_t time = read_quantity(files, CPU_TIME);
    bool any = time <= INT64_MAX / unit;
    if (any)
        usage->cpu_time = (int64_t)(time * unit);
    any |= measure_one(files, MEMORY_KILLS, &usage->memory_kills);
    any |= measure_one(files, PEAK_MEMORY, &usage->peak_memory);
    any |= measure_one(files, REFUSED_FORKS, &usage->refused_forks);
    return any;
}
