/* The record is written before the files and removed after them, so whatever a crash leaves has one. */
#include "http/program/stored.h"

#include "backend/backend.h"
#include "base/file.h"
#include "base/text.h"
#include "engine/engine.h"
#include "http/program/home_copy.h"
#include "http/program/records.h"
#include "http/program/settings.h"
#include "image/layout.h"
#include "policy/config.h"
#include "sandbox/long_lived.h"
#include "sandbox/pool.h"

#include <sys/file.h>

#define RECORD_KIND "stored"
#define ROOM_HINT "delete snapshots or kill paused sandboxes; the operator sets --max-stored"

static const char *const kind_names[] = {
    [STORED_HOME] = "home", [STORED_NATIVE] = "native", [STORED_DOCKER] = "docker"};
static LIST_HEAD(, stored) all;

static const char *folder_of(struct arena *arena, const struct stored *stored)
{
    return arena_format(arena, "%s/" RECORD_KIND "/%s", settings.state, stored->id);
}

static bool remove_from_engine(const char *name, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    __attribute__((cleanup(engine_close))) struct engine engine = {.arena = &arena, .cancel_fd = -1};
    const char *path = arena_format(&arena, "/images/%s", url_escape(&arena, name, "/:"));
    auto_call struct call call = {.purpose = "remove the image", .method = "DELETE", .path = path};
    auto_call struct call forced = {
        .purpose = call.purpose, .method = "DELETE", .path = arena_format(&arena, "%s?force=1", path)};
    if (!address_find(&arena, &settings.policy.caller, &engine.address, error) ||
        !(engine.address.url || fail(error, ERROR_UNAVAILABLE, "there is no engine to remove %s from", name)) ||
        !engine_connect(&engine, error) || !engine_call(&engine, &call, error))
        return false;
    if (call.status != 409)
        return call.status == 404 || call_succeeded(&call, error);
    /* A container of the pool's may run the image. Force would then take only the name, and leave the layers. */
    sandbox_pool_empty(settings.pool);
    return engine_call(&engine, &forced, error) && (forced.status == 404 || call_succeeded(&forced, error));
}

/* In a job: removes an image from cordon's store, and with from_engine from the engine. One that is absent is fine. */
static bool stored_remove_image(const char *name, bool from_engine, cordon_error **error)
{
    auto_error cordon_error *cause = NULL;
    if (cordon_image_remove(settings.config, name, &cause) || cause->code == ERROR_NOT_FOUND)
        return !from_engine || remove_from_engine(name, error);
    error_move(error, &cause);
    return false;
}

static bool remove_files(void *context, cordon_error **error)
{
    const struct stored *stored = context;
    auto_arena struct arena arena = {0};
    const char *folder = folder_of(&arena, stored);
    if (!arena_check(&arena, error))
        return false;
    bool is_removed = stored->kind == STORED_HOME
                          ? tree_remove(AT_FDCWD, folder) || fail_errno(error, "cannot remove %s", folder)
                          : stored_remove_image(stored->image, stored->kind == STORED_DOCKER, error);
    return is_removed && record_remove(RECORD_KIND, stored->id, error);
}

static void finish_removal(void *context, const cordon_error *error)
{
    log_error(settings.log, error);
    free(context);
}

struct stored *stored_hold(struct stored *stored)
{
    if (stored)
        stored->holds++;
    return stored;
}

void stored_release(struct stored *stored)
{
    if (!stored || --stored->holds > 0)
        return;
    LIST_REMOVE(stored, others);
    stored->removal = (struct job){remove_files, finish_removal, .context = stored, .group = &all};
    job_submit(&stored->removal, JOB_LIFE_CYCLE);
}

static struct stored *add(const char *id, const char *owner, enum stored_kind kind, uint64_t size)
{
    struct stored *stored = malloc(sizeof *stored);
    if (!stored)
        return NULL;
    *stored = (struct stored){.kind = kind, .size = size, .holds = 1};
    text_format(stored->id, sizeof stored->id, "%s", id);
    text_format(stored->owner, sizeof stored->owner, "%s", owner);
    text_format(stored->image, sizeof stored->image, STORED_IMAGE_PREFIX "%s", id);
    LIST_INSERT_HEAD(&all, stored, others);
    return stored;
}

/* How many bytes the key may still store. */
static uint64_t find_room(const char *owner)
{
    uint64_t size = 0, count = 0;
    struct stored *stored;
    LIST_FOREACH(stored, &all, others)
    {
        if (text_equal(stored->owner, owner)) {
            size += stored->size;
            count++;
        }
    }
    return count <= STORED_COUNT_LIMIT && size < settings.max_stored ? settings.max_stored - size : 0;
}

static bool refuse_for_room(cordon_error **error)
{
    return fail_with_hint(error, ERROR_EXCEEDED, ROOM_HINT, "this key has no room left to store the sandbox's files");
}

bool storing_begin(struct storing *storing, const struct key *owner, cordon_error **error)
{
    /* Before there is a record, whose removal would look for the image on an engine. */
    if (backend_declared(&settings.policy)->cannot_store_root)
        return fail_with_hint(error, ERROR_UNSUPPORTED,
                              "read out the files that you need; a pause, a snapshot, a fork or a built template "
                              "needs a server on another backend",
                              "Kubernetes has no way to store a pod's root");
    char id[STORED_ID_SIZE];
    if (!text_random(id, sizeof id))
        return fail_errno(error, "cannot make an id");
    storing->room = find_room(owner->id);
    if (storing->room == 0)
        return refuse_for_room(error);
    storing->stored = add(id, owner->id, STORED_HOME, 0);
    return storing->stored || fail_no_memory(error);
}

static bool save(const struct storing *storing, cordon_error **error)
{
    bool failed = false;
    auto_json json_object *record = json_object_new_object();
    json_put_text(&failed, record, "owner", storing->stored->owner);
    json_put_text(&failed, record, "kind", kind_names[storing->kind]);
    json_put_number(&failed, record, "size", (int64_t)storing->size);
    return record_save(RECORD_KIND, storing->stored->id, failed ? NULL : record, error);
}

/* It keeps its origin's layers alive, so they count too. */
static bool measure_image(struct storing *storing, struct arena *arena, cordon_error **error)
{
    auto_image_store struct image_store store = NO_IMAGE_STORE;
    auto_close int hold = -1;
    struct image_record record;
    const char *name = image_full_name(arena, storing->stored->image, error);
    if (!name || !image_store_open(&store, arena, &settings.policy.caller, error) ||
        !image_record_hold(&store, name, &record, &hold, error))
        return false;
    if (hold < 0)
        return fail(error, ERROR_SYSTEM, "the image %s has left the store", name);
    storing->size = (storing->origin ? storing->origin->size : 0) +
                    (record.layers.count ? record.layers.items[record.layers.count - 1].size : 0);
    return true;
}

/* As for a snapshot of an image, calls that begin meanwhile wait. */
static bool store_home(struct storing *storing, const char *folder, cordon_error **error)
{
    struct sandbox *sandbox = sandbox_of(storing->sandbox);
    bool was_paused;
    pthread_mutex_lock(&sandbox->lock);
    bool is_still = sandbox_hold_still(sandbox, &was_paused, error);
    pthread_mutex_unlock(&sandbox->lock);
    if (!is_still)
        return false;
    bool is_copied = home_copy(storing->home, folder, storing->room, &storing->size, error);
    pthread_mutex_lock(&sandbox->lock);
    sandbox_let_go(sandbox, was_paused);
    pthread_mutex_unlock(&sandbox->lock);
    return is_copied;
}

bool storing_work(struct storing *storing, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *folder = folder_of(&arena, storing->stored);
    if (!storing->home)
        storing->kind = sandbox_of(storing->sandbox)->instance.backend->snapshot ? STORED_DOCKER : STORED_NATIVE;
    if (!arena_check(&arena, error) || !save(storing, error))
        return false;
    if (storing->home && !folder_make(AT_FDCWD, folder, 0700))
        return fail_errno(error, "cannot make %s", folder);
    bool is_stored = storing->home ? store_home(storing, folder, error)
                                   : cordon_sandbox_snapshot(storing->sandbox, storing->stored->image, error) &&
                                         measure_image(storing, &arena, error);
    if (storing->size > storing->room)
        return refuse_for_room(error);
    return is_stored && save(storing, error);
}

struct stored *storing_end(struct storing *storing, const cordon_error *cause, cordon_error **error)
{
    struct stored *stored = take(storing->stored);
    stored->kind = storing->kind;
    error_copy(error, cause);
    if (!cause && (storing->size <= find_room(stored->owner) || refuse_for_room(error))) {
        stored->size = storing->size;
        return stored;
    }
    stored_release(stored);
    return NULL;
}

/* With `auto`, a name in cordon's store would always mean native, where the template may not be able to run. */
bool stored_prepare(const struct stored *stored, cordon_config *config, const char *home, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    if (stored->kind != STORED_HOME)
        return cordon_config_set(config, "image", stored->image, error) &&
               cordon_config_set(config, "pull", "never", error) &&
               (settings.policy.backend != BACKEND_AUTO ||
                cordon_config_set(config, "backend", kind_names[stored->kind], error));
    const char *folder = folder_of(&arena, stored);
    /* Copies take turns, so that none takes a mode that another has opened up for the real one. */
    auto_close int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) != 0)
        return fail_errno(error, "cannot open the stored files");
    return home_copy(folder, home, UINT64_MAX, &(uint64_t){0}, error);
}

static bool load(const char *id, json_object *record, cordon_error **error)
{
    const char *owner = json_get_text(record, "owner"), *name = json_get_text(record, "kind");
    int64_t size = json_get_number(record, "size");
    for (size_t kind = 0; owner && name && size >= 0 && kind < COUNT_OF(kind_names); kind++)
        if (text_equal(name, kind_names[kind]) && strlen(id) < STORED_ID_SIZE)
            return add(id, owner, (enum stored_kind)kind, (uint64_t)size) || fail_no_memory(error);
    return fail(error, ERROR_INVALID, "the record is damaged");
}

bool stored_load(cordon_error **error)
{
    return records_each(RECORD_KIND, load, error);
}

struct stored *stored_find(const char *id)
{
    struct stored *stored;
    LIST_FOREACH(stored, &all, others)
    if (id && text_equal(stored->id, id))
        return stored;
    return NULL;
}

void stored_sweep(void)
{
    for (struct stored *stored = LIST_FIRST(&all), *next; stored; stored = next) {
        next = LIST_NEXT(stored, others);
        stored_release(stored);
    }
}
