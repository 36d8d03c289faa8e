/* Removes what killed runs left: a container that was created and never started, and the run's folder. */
#include "backend/docker/collect.h"

#include "backend/docker/container.h"
#include "backend/docker/owner.h"
#include "backend/lease.h"
#include "base/text.h"

#define LIST_TIMEOUT (10 * SECOND)

struct sweep {
    struct engine engine;
    const char *leases;
    struct owner owner;
    int64_t minimum_age;
    struct strings removed; /* ids of runs */
};

/* The engine was asked for these labels only. They are checked again, because a removal cannot be undone. */
static bool is_orphan(const struct sweep *sweep, json_object *entry)
{
    json_object *labels = json_get(entry, "Labels");
    for (size_t i = 0; i < OWNER_LABEL_COUNT; i++) {
        const char *value = json_get_text(labels, sweep->owner.labels[i].name);
        if (!value || !text_equal(value, sweep->owner.labels[i].value))
            return false;
    }
    const char *id = json_get_text(labels, ID_LABEL);
    int64_t created = json_get_number(entry, "Created");
    if (!id || (sweep->minimum_age > 0 && created > time(NULL) - sweep->minimum_age / SECOND))
        return false;
    /*
     * A running container with no lease belongs to a live run whose state folder was deleted. A dead run's container
     * would have exited.
     */
    const char *state = json_get_text(entry, "State");
    enum lease_state lease = lease_inspect(sweep->leases, id);
    return lease == LEASE_DEAD || (lease == LEASE_ABSENT && state && !text_equal(state, "running"));
}

static bool remove_orphans(struct sweep *sweep, cordon_error **error)
{
    struct arena *arena = sweep->engine.arena;
    const char *filters = "{\"label\":[\"" ID_LABEL "\"";
    for (size_t i = 0; i < OWNER_LABEL_COUNT; i++)
        filters =
            arena_format(arena, "%s,\"%s=%s\"", filters, sweep->owner.labels[i].name, sweep->owner.labels[i].value);
    filters = url_escape(arena, arena_format(arena, "%s]}", filters), "");
    auto_call struct call list = {.purpose = "list containers",
                                  .method = "GET",
                                  .path = arena_format(arena, "/containers/json?all=1&filters=%s", filters),
                                  .timeout = LIST_TIMEOUT};
    if (!engine_call(&sweep->engine, &list, error) || !call_succeeded(&list, error))
        return false;

    bool ok = true;
    for (size_t i = 0; i < json_length(list.reply); i++) {
        json_object *entry = json_object_array_get_idx(list.reply, i);
        const char *name = json_get_text(entry, "Id");
        if (!name || !is_orphan(sweep, entry))
            continue;
        struct container orphan = {.engine = &sweep->engine, .name = url_escape(arena, name, ""), .may_exist = true};
        if (container_remove(&orphan, error))
            strings_add_once(arena, &sweep->removed, json_get_text(json_get(entry, "Labels"), ID_LABEL));
        else
            ok = false;
    }
    return ok;
}

/* Removes bare images whose name went to an identical import. A failure wastes only a few bytes, so it is ignored. */
static void remove_spare_images(struct engine *engine)
{
    const char *filters = "{\"dangling\":[\"true\"],\"label\":[\"" BARE_IMAGE_LABEL "\"],\"until\":[\"10m\"]}";
    auto_call struct call prune = {
        .purpose = "remove spare images",
        .method = "POST",
        .path = arena_format(engine->arena, "/images/prune?filters=%s", url_escape(engine->arena, filters, ""))};
    engine_call(engine, &prune, NULL);
}

bool docker_collect(struct instance *instance, bool only_if_due, size_t *removed, cordon_error **error)
{
    struct arena *arena = instance->arena;
    if (only_if_due &&
        !task_is_due(arena, &instance->policy->caller, "docker-reaper", instance->policy->reaper_interval))
        return true;
    struct sweep sweep = {.engine = {.arena = arena, .cancel_fd = instance->cancel_fd},
                          .leases = leases_folder(arena, &instance->policy->caller, error),
                          .minimum_age = only_if_due ? instance->policy->orphan_threshold : 0};
    if (!sweep.leases)
        return false;
    sweep.owner = owner_identify(arena, sweep.leases);

    auto_error cordon_error *absence = NULL;
    bool ok = address_find(arena, &instance->policy->caller, &sweep.engine.address, error);
    if (ok && sweep.engine.address.url) {
        ok = !engine_connect(&sweep.engine, &absence) || remove_orphans(&sweep, error);
        if (ok && !absence && !only_if_due)
            remove_spare_images(&sweep.engine);
        engine_close(&sweep.engine);
    }
    ok = leases_collect(arena, sweep.leases, sweep.minimum_age, &sweep.removed, error) && ok;
    *removed += sweep.removed.count;
    /* An engine that does not answer matters only if a dead run may have left a container there. */
    if (absence && sweep.removed.count > 0) {
        error_move(error, &absence);
        return false;
    }
    if (absence)
        log_debug(instance->log, "no containers were looked for: %s", absence->message);
    return ok;
}
