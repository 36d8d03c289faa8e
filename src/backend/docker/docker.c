/*
 * The Docker backend. A container runs only cordon-init, which connects back to a socket in the run's folder. The
 * command is sent on that link after open has returned, so a failure of open may be retried.
 */
#include "backend/backend.h"
#include "backend/docker/collect.h"
#include "backend/docker/commit.h"
#include "backend/docker/confirm.h"
#include "backend/docker/container.h"
#include "backend/docker/remote.h"
#include "backend/docker/user.h"
#include "backend/lease.h"
#include "backend/link_cgroup.h"
#include "base/landlock.h"
#include "base/path.h"
#include "base/text.h"
#include "image/store.h"

#define GREETING_TIMEOUT (30 * SECOND)

struct docker {
    struct engine engine;
    struct traits traits;
    struct lease lease;
    struct image image;
    struct container container;
    bool ran_out_of_memory;
    bool is_remote;
    struct remote remote;
};

static enum level enforced_if(bool able)
{
    return able ? LEVEL_ENFORCED : LEVEL_UNSUPPORTED;
}

static bool docker_probe(struct instance *instance, struct features *features, cordon_error **error)
{
    struct docker *docker = arena_alloc(instance->arena, sizeof *docker);
    if (!docker)
        return fail_no_memory(error);
    *docker = (struct docker){.engine = {.arena = instance->arena, .cancel_fd = instance->cancel_fd},
                              .lease = NO_LEASE,
                              .container = {.engine = &docker->engine}};
    instance->state = docker;
    struct engine *engine = &docker->engine;
    if (!address_find(instance->arena, &instance->policy->caller, &engine->address, error))
        return false;
    const char *url = engine->address.url;
    bool needs_copies = uses_image_accounts(instance->policy) && instance->policy->view != WORKSPACE_ABSENT;
    docker->is_remote =
        url && (instance->needs_stream || needs_copies || text_after(url, "tcp://") || text_after(url, "ssh://"));
    if ((docker->is_remote && !remote_check(instance->policy, &engine->address, error)) ||
        !engine_connect(engine, error) || !traits_learn(engine, &docker->traits, error))
        return false;
    log_debug(instance->log, "the engine at %s is %s, with API 1.%u", engine->address.url, engine->server,
              engine->version);

    *features = (struct features){
        .cpu_time = LEVEL_SUPERVISED,
        .disk = LEVEL_SUPERVISED,
        .landlock = instance->policy->runtime ? 0 : landlock_version(),
        .is_isolated = true,
        .needs_overlay_work = true,
        .has_image_accounts = true,
        .is_remote = docker->is_remote,
        .memory = enforced_if(docker->traits.limits_memory),
        .cpus = enforced_if(docker->traits.limits_cpus),
        .cpu_shares = enforced_if(docker->traits.shares_cpus),
        .pids = enforced_if(docker->traits.limits_pids),
        .cpu_count = docker->traits.cpu_count,
        .caller_is_root_inside = docker->traits.is_rootless,
    };
    return true;
}

static bool launch(struct instance *instance, const struct spec *spec, const struct image *bare, cordon_error **error)
{
    struct docker *docker = instance->state;
    if (docker->is_remote) {
        if (!remote_launch(&docker->remote, instance, &docker->container, spec, docker->lease.folder, error))
            return false;
        if (confirm_container(instance->arena, &instance->link, spec, error))
            return true;
        if (link_was_lost(&instance->link, error))
            error_mark_retryable(error);
        return false;
    }
    auto_json json_object *request = spec_to_json(instance->arena, spec);
    if (!request)
        return fail_no_memory(error);
    if (!container_create(&docker->container, request, bare, error))
        return false;
    int fd = container_start(&docker->container, spec->layout->link_folder, error);
    return fd >= 0 && link_greet(&instance->link, fd, deadline_in(GREETING_TIMEOUT), error) &&
           confirm_container(instance->arena, &instance->link, spec, error);
}

/*
 * Root in a container is root on the host, or at best the owner of a range of ids. Through a bind it could read what
 * the caller cannot, and leave setuid programs or files that the caller cannot remove. So it only ever gets copies.
 */
static bool keep_binds_from_root(struct instance *instance, const struct plan *plan, cordon_error **error)
{
    const struct docker *docker = instance->state;
    list_each (mount, &plan->mounts)
        if (mount->kind == MOUNT_BIND && plan->has_root_inside && !docker->is_remote) {
            instance->needs_stream = true;
            return fail(error, ERROR_UNSUPPORTED, "root in a container cannot be given %s itself", mount->source);
        }
    return true;
}

/* The plan has uid 0 until the image's accounts are known. */
static bool choose_owner(struct instance *instance, struct spec *spec, cordon_error **error)
{
    struct docker *docker = instance->state;
    const char *user = instance->policy->user ? instance->policy->user : docker->image.config.user;
    bool is_root = !user || !user[0] || text_equal(user, "root") || text_equal(user, "0");
    if (!spec->plan->has_root_inside || is_root || (instance->policy->writable_root && !docker->is_remote))
        return true;
    struct plan *plan = arena_alloc(instance->arena, sizeof *plan);
    if (!plan)
        return fail_no_memory(error);
    *plan = *spec->plan;
    spec->plan = plan;
    return user_look_up(&docker->engine, spec, user, plan, error);
}

static bool docker_open(struct instance *instance, const struct plan *plan, cordon_error **error)
{
    struct docker *docker = instance->state;
    struct arena *arena = instance->arena;
    struct image *image = &docker->image;
    if (!keep_binds_from_root(instance, plan, error))
        return false;
    instance->image_config = &image->config;
    if (!plan->policy->image)
        bare_image_describe(arena, plan, image);
    else if (!image_obtain(&docker->engine, plan->policy, instance->log, image, error))
        return false;

    struct layout layout = {0};
    if (!lease_take(&docker->lease, arena, &instance->policy->caller, instance->id, error) ||
        !layout_make(arena, plan, image, docker->lease.folder, docker->is_remote, &layout, error))
        return false;
    list_each (mount, &layout.mounts)
        if (mount->kind == MOUNT_SCRATCH && strings_contain(&image->volumes, mount->target))
            list_add(arena, &instance->more_scratch, mount->target);
    docker->container.name = arena_format(arena, CONTAINER_PREFIX "%s", instance->id);
    struct spec spec = {.id = instance->id,
                        .image = image->name,
                        .plan = plan,
                        .layout = &layout,
                        .traits = &docker->traits,
                        .owner = owner_identify(arena, path_parent(arena, docker->lease.folder))};
    auto_error cordon_error *cause = NULL;
    if (choose_owner(instance, &spec, &cause) && launch(instance, &spec, plan->policy->image ? NULL : image, &cause))
        return true;
    /* An engine in a VM lacks this machine's files, or shares them without their sockets, as gVisor does. */
    instance->needs_stream |= cause && plan->policy->image && cause->cause == CAUSE_NOT_LOCAL;
    error_move(error, &cause);
    traits_forget(&docker->engine);
    return false;
}

static void docker_measure(struct instance *instance, struct usage *usage)
{
    struct docker *docker = instance->state;
    docker->engine.cancel_fd = instance->cancel_fd;
    unsigned version = docker->traits.has_unified_cgroups ? 2 : 1;
    if (instance->link.fd >= 0 && link_cgroup_measure(&instance->link, version, usage))
        return;
    /* On an engine without cgroups, the files cannot be read although the link works. */
    if (docker->traits.limits_memory && !docker->ran_out_of_memory) {
        docker->ran_out_of_memory = container_ran_out_of_memory(&docker->container);
        usage->memory_kills += docker->ran_out_of_memory;
    }
}

static bool docker_download(struct instance *instance, cordon_error **error)
{
    struct docker *docker = instance->state;
    return !docker || remote_download(&docker->remote, &docker->container, instance->cancel_fd, error);
}

static bool docker_update_stage(struct instance *instance, cordon_error **error)
{
    struct docker *docker = instance->state;
    return remote_update_stage(&docker->remote, &docker->container, instance->cancel_fd, error);
}

/* The engine keeps the image, and the store gets a copy for the native backend and for `cordon image save`. */
static bool docker_snapshot(struct instance *instance, const char *name, cordon_error **error)
{
    const struct docker *docker = instance->state;
    auto_arena struct arena arena = {0};
    const char *source = arena_format(&arena, "docker:%s", name);
    if (!arena_check(&arena, error) ||
        !commit_container(&docker->container, &docker->image, name, instance->cancel_fd, error))
        return false;
    if (image_import(&instance->policy->caller, source, name, instance->log, error))
        return true;
    error_prefix(error, "the engine has the snapshot %s, but cordon's store did not get a copy", name);
    return false;
}

static bool docker_is_current(struct instance *instance)
{
    struct docker *docker = instance->state;
    docker->engine.cancel_fd = instance->cancel_fd;
    return !instance->policy->image || image_is_current(&docker->engine, instance->policy->image, &docker->image);
}

static void docker_close(struct instance *instance)
{
    struct docker *docker = take(instance->state);
    link_close(&instance->link);
    if (!docker)
        return;
    docker->engine.cancel_fd = instance->cancel_fd;
    auto_error cordon_error *holder_problem = NULL;
    if (!remote_close(&docker->remote, &holder_problem))
        log_warning(instance->log, "%s; if %s remains, with a copy of the workspace, `cordon gc` removes it",
                    holder_problem->message, docker->remote.holder.name);
    /* The engine removes an empty container by itself. Wait for that only so that the user can remove their image. */
    if (instance->is_empty && !instance->policy->image)
        docker->container.may_exist = false;
    auto_error cordon_error *problem = NULL;
    if (!container_remove(&docker->container, &problem))
        log_warning(instance->log, "%s; if %s remains, `cordon gc` removes it", problem->message,
                    docker->container.name);
    engine_close(&docker->engine);
    lease_release(&docker->lease);
}

const struct backend docker_backend = {
    .name = "docker",
    .probe = docker_probe,
    .open = docker_open,
    .measure = docker_measure,
    .download = docker_download,
    .update_stage = docker_update_stage,
    .snapshot = docker_snapshot,
    .is_current = docker_is_current,
    .close = docker_close,
    .collect = docker_collect,
};
