/* The native backend. cordon-init builds the namespaces, since the library may run no code after a fork. */
#include "backend/init_process.h"
#include "backend/native/cgroup.h"
#include "backend/native/cgroup_collect.h"
#include "backend/native/cgroup_view.h"
#include "base/clock.h"
#include "base/landlock.h"

#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define START_TIMEOUT (30 * SECOND)
#define END_TIMEOUT (10 * SECOND)
#define RECLAIM_TIMEOUT (600 * SECOND)

struct native {
    struct process monitor;
    int cover_socket; /* to the monitor */
    int landlock;     /* the version that the plan was made for */
    struct cgroup cgroup;
    bool is_surveyed;    /* the cgroups do not count all that matters */
    bool reclaims_files; /* the monitor walks the host's writable folders before it ends */
};

static unsigned count_cpus(void)
{
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (unsigned)CPU_COUNT(&cpus) : 0;
}

/* If cordon-init has given up already, its reason is waiting on the link. */
static bool send_walls(struct instance *instance, const struct frame *walls, cordon_error **error)
{
    return frame_send(instance->link.fd, walls, deadline_in(START_TIMEOUT)) || errno == EPIPE ||
           fail_errno(error, "cannot send the plan to cordon-init");
}

static bool native_probe(struct instance *instance, struct features *features, cordon_error **error)
{
    if (instance->policy->runtime)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "pass --backend docker, or leave it out",
                              "the native backend cannot use a runtime");
    struct native *native = arena_alloc(instance->arena, sizeof *native);
    if (!native)
        return fail_no_memory(error);
    native->monitor = NO_PROCESS;
    native->cover_socket = -1;
    native->landlock = landlock_version();
    instance->state = native;

    /* cordon-init starts this early so that it makes the namespaces while the plan is being made. */
    bool by_root = id_map_is_real_root();
    bool has_image = instance->policy->image != NULL;
    const char *mode = by_root ? INIT_MODE_NATIVE_ROOT : INIT_MODE_NATIVE;
    if (!init_process_start(instance, has_image ? INIT_MODE_NATIVE_IMAGE : mode, &native->monitor, error))
        return false;
    *features = (struct features){.is_isolated = true,
                                  .has_user_namespace = true,
                                  .is_proven_by_opening = true,
                                  .makes_links_anywhere = true,
                                  .allows_nesting = true,
                                  .needs_image_store = has_image,
                                  .has_image_accounts = true,
                                  .cpu_count = count_cpus(),
                                  .cpu_time = LEVEL_SUPERVISED,
                                  .disk = LEVEL_SUPERVISED,
                                  .landlock = native->landlock,
                                  .has_stand_in_for_root = by_root};
    cgroup_make(&native->cgroup, instance, native->monitor.pid, features);

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, "cannot make the link to cordon-init");
    native->cover_socket = ends[0];
    auto_close int far = ends[1];
    auto_frame struct frame walls = frame_new(MESSAGE_WALLS, 0);
    frame_add_fd(&walls, far);
    frame_add_number(&walls, native->cgroup.place.version);
    frame_add_strings(&walls, &native->cgroup.folders);
    struct kernel_steps steps = steps_of_kernel(instance->arena);
    cgroup_view_add(instance->arena, &native->cgroup, &steps);
    steps_add_kernel(&walls, &steps);
    return arena_check(instance->arena, error) && send_walls(instance, &walls, error);
}

static bool native_open(struct instance *instance, const struct plan *plan, cordon_error **error)
{
    struct native *native = instance->state;
    if (!cgroup_check(&native->cgroup, plan, error) || !arena_check(instance->arena, error))
        return false;

    native->is_surveyed = plan->supervised.memory || plan->supervised.pids ||
                          (plan->limits.cpu_time && !cgroup_counts_cpu_time(&native->cgroup));

    if (plan->root.layers.count) {
        auto_frame struct frame image = frame_new(MESSAGE_WALLS, 0);
        native->reclaims_files = steps_add_image(&image, instance->arena, plan);
        if (!arena_check(instance->arena, error) || !send_walls(instance, &image, error))
            return false;
    }
    auto_frame struct frame walls = frame_new(MESSAGE_WALLS, 0);
    frame_add_number(&walls, plan->uid);
    frame_add_number(&walls, plan->gid);
    frame_add_number(&walls, plan->root_shown_as);
    steps_add(&walls, plan);
    if (!send_walls(instance, &walls, error))
        return false;
    link_ask_ahead(&instance->link, plan);
    if (link_greet(&instance->link, instance->link.fd, deadline_in(START_TIMEOUT), error))
        return instance->link.landlock == native->landlock ||
               fail(error, ERROR_UNSUPPORTED, "cordon-init finds version %d of Landlock, where cordon finds %d",
                    instance->link.landlock, native->landlock);
    remedy_suggest(error);
    return false;
}

static void native_measure(struct instance *instance, struct usage *usage)
{
    const struct native *native = instance->state;
    *usage = (struct usage){0};
    cgroup_read_usage(&native->cgroup, usage);
    struct usage seen = {0};
    bool must_survey = native->is_surveyed || (instance->needs_totals && !cgroup_counts_cpu_time(&native->cgroup));
    if (!must_survey || !link_survey(&instance->link, &seen, NULL))
        return;
    usage->cpu_time = usage->cpu_time > seen.cpu_time ? usage->cpu_time : seen.cpu_time;
    usage->peak_memory = usage->peak_memory ? usage->peak_memory : seen.peak_memory;
    usage->memory_kills += seen.memory_kills;
    usage->refused_forks += seen.refused_forks;
}

static bool native_cover(struct instance *instance, const char *target, bool hides)
{
    struct native *native = instance->state;
    int64_t deadline = deadline_in(START_TIMEOUT);
    auto_frame struct frame frame = frame_new(MESSAGE_COVER, 0);
    frame_add_text(&frame, target);
    frame_add_number(&frame, hides);
    if (!frame_send(native->cover_socket, &frame, deadline) ||
        !frame_receive(native->cover_socket, &frame, FRAME_LIMIT, deadline)) {
        /* A late reply must not be taken for the answer to the next request. */
        close_fd(&native->cover_socket);
        return false;
    }
    int cause = (int)(frame_number(&frame) & 0xfff);
    errno = frame_is_whole(&frame) ? cause : EPROTO;
    return errno == 0;
}

static void native_close(struct instance *instance)
{
    struct native *native = take(instance->state);
    link_close(&instance->link);
    if (!native)
        return;
    close_fd(&native->cover_socket);
    if (native->reclaims_files)
        process_finish(&native->monitor, deadline_in(RECLAIM_TIMEOUT));
    else if (instance->is_empty)
        instance->exiting = native->monitor;
    else
        process_finish(&native->monitor, deadline_in(END_TIMEOUT));
    cgroup_remove(&native->cgroup);
}

static bool native_collect(struct instance *instance, bool only_if_due, size_t *removed, cordon_error **error)
{
    const struct native *native = instance->state;
    struct cgroup_place place = native ? native->cgroup.place : cgroup_place_find(instance->arena);
    return cgroup_collect(&place, instance, only_if_due, removed, error);
}

const struct backend native_backend = {
    .name = "native",
    .probe = native_probe,
    .open = native_open,
    .measure = native_measure,
    .cover = native_cover,
    .close = native_close,
    .collect = native_collect,
};
