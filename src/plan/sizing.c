/* Tells the limits to programs that size themselves and do not read /sys/fs/cgroup. */
#include "base/text.h"
#include "plan/planner.h"

#include <inttypes.h>

/* Go's limit is soft and covers one process, so it leaves room for the rest. */
#define GO_MEMORY_PERCENT 90

/* nproc obeys the first. */
static const char *const cpu_variables[] = {"OMP_NUM_THREADS", "GOMAXPROCS", "PYTHON_CPU_COUNT",
                                            "DOTNET_PROCESSOR_COUNT"};

/* Rounded up, or 0 if the command may use them all. */
static uint64_t usable_cpus(const struct planner *planner)
{
    uint64_t count = (planner->policy->limits.millicpus + 999) / 1000;
    return count < planner->facts->features.cpu_count ? count : 0;
}

/* glibc counts the CPUs in this file for sysconf, which getconf and Python's os.cpu_count ask. */
void plan_cpu_list(struct planner *planner)
{
    uint64_t count = usable_cpus(planner);
    if (!count || planner->facts->features.is_remote || planner->policy->runtime)
        return;
    const char *list = count == 1 ? "0\n" : arena_format(planner->arena, "0-%" PRIu64 "\n", count - 1);
    mount_add(planner, (struct mount){MOUNT_FILE, INSIDE_CPU_LIST, .content = list, .reason = "--cpus"});
}

/* A value that the caller has set outside is kept. */
static void suggest(struct planner *planner, const char *name, const char *value)
{
    const char *own = variables_get(&planner->facts->environment, name);
    plan_default_variable(planner, arena_format(planner->arena, "%s=%s", name, own ? own : value));
}

void plan_sizing_variables(struct planner *planner)
{
    struct arena *arena = planner->arena;
    uint64_t cpus = usable_cpus(planner);
    for (size_t i = 0; cpus && i < COUNT_OF(cpu_variables); i++)
        suggest(planner, cpu_variables[i], arena_format(arena, "%" PRIu64, cpus));
    uint64_t memory = planner->policy->limits.memory;
    if (memory)
        suggest(planner, "GOMEMLIMIT", arena_format(arena, "%" PRIu64, memory / 100 * GO_MEMORY_PERCENT));
    if (memory && planner->facts->features.memory == LEVEL_SUPERVISED)
        suggest(planner, "DOTNET_GCTotalPhysicalMemory", arena_format(arena, "%" PRIx64, memory));
}
