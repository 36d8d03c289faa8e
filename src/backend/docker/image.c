#include "backend/docker/image.h"

#include "base/path.h"
#include "base/text.h"
#include "image/credentials.h"
#include "image/reference.h"
#include "image/store.h"

#define LAYER_LIMIT 256
#define PULL_TIMEOUT (300 * SECOND)

struct pull {
    const struct log *log;
    const char *subject;
    struct layer {
        char id[72];
        uint64_t done, total;
    } layers[LAYER_LIMIT];
    size_t layer_count;
    uint64_t done, total;
    char failure[ERROR_TEXT_LIMIT];
};

static struct layer *layer_of(struct pull *pull, const char *id)
{
    for (size_t i = 0; i < pull->layer_count; i++)
        if (text_equal(pull->layers[i].id, id))
            return &pull->layers[i];
    if (pull->layer_count == LAYER_LIMIT)
        return NULL;
    struct layer *layer = &pull->layers[pull->layer_count++];
    text_format(layer->id, sizeof layer->id, "%s", id);
    return layer;
}

static void on_pull_event(void *context, const char *line, size_t length)
{
    struct pull *pull = context;
    auto_json json_object *event = json_parse(line, length);
    const char *problem = json_get_text(json_get(event, "errorDetail"), "message");
    problem = problem ? problem : json_get_text(event, "error");
    if (problem)
        text_format(pull->failure, sizeof pull->failure, "%s", problem[0] ? problem : "the engine gave no reason");

    const char *status = json_get_text(event, "status");
    const char *id = json_get_text(event, "id");
    struct layer *layer = status && id ? layer_of(pull, id) : NULL;
    if (!layer)
        return;
    struct layer before = *layer;
    json_object *detail = json_get(event, "progressDetail");
    int64_t done = json_get_number(detail, "current");
    int64_t total = json_get_number(detail, "total");
    if (text_equal(status, "Downloading") && done >= 0 && total >= done) {
        layer->done = (uint64_t)done;
        layer->total = (uint64_t)total;
    } else if (text_equal(status, "Download complete") || text_equal(status, "Pull complete")) {
        layer->done = layer->total;
    }
    pull->done += layer->done - before.done;
    pull->total += layer->total - before.total;
    log_progress(pull->log, pull->subject, pull->done, pull->total, false);
}

static bool fail_pull(const char *image, long status, const char *cause, cordon_error **error)
{
    bool is_denied = strcasestr(cause, "unauthorized") || strcasestr(cause, "no basic auth");
    bool is_missing = status == 404 || strcasestr(cause, "not found") || strcasestr(cause, "manifest unknown");
    error_set(error,
              is_denied    ? ERROR_DENIED
              : is_missing ? ERROR_NOT_FOUND
                           : ERROR_ENGINE,
              "cannot pull the image %s: %s", image, cause);
    error_hint(error, is_denied ? "log in to the registry with `docker login`"
                                : "check the image's name and that its registry can be reached, or leave out --image");
    return false;
}

/* A failed pull is not retried: the engine has already tried each download several times. */
static bool pull_image(struct engine *engine, const struct policy *policy, const struct reference *reference,
                       const struct log *log, cordon_error **error)
{
    struct arena *arena = engine->arena;
    struct pull *pull = arena_alloc(arena, sizeof *pull);
    if (!pull)
        return fail_no_memory(error);
    pull->log = log;
    pull->subject = policy->image;
    auto_call struct call call = {
        .purpose = "pull the image",
        .method = "POST",
        .path = arena_format(arena, "/images/create?fromImage=%s&tag=%s", url_escape(arena, reference->repository, ""),
                             url_escape(arena, reference->version, "")),
        .timeout = PULL_TIMEOUT,
        .on_line = on_pull_event,
        .context = pull,
    };
    /* A public image needs no credentials, so trouble with them counts only if the pull fails. */
    auto_error cordon_error *trouble = NULL;
    credentials_header(arena, policy, reference->registry, engine->cancel_fd, &call.header, &trouble);

    log_progress(log, pull->subject, 0, 0, false);
    bool is_answered = engine_call(engine, &call, error);
    if (is_answered && call.status == 200)
        on_pull_event(pull, buffer_text(&call.body), call.body.length);
    log_progress(log, pull->subject, pull->done, pull->total, true);
    if (!is_answered)
        return false;
    if (call.status == 200 && !pull->failure[0])
        return true;
    const char *cause = call.status == 200 ? pull->failure : call_message(&call);
    if (!trouble)
        return fail_pull(policy->image, call.status, cause, error);
    error_prefix(&trouble, "cannot pull the image %s (%.400s)", policy->image, cause);
    error_move(error, &trouble);
    return false;
}

static void read_config(struct arena *arena, json_object *config, struct image *image)
{
    image->config_json = arena_copy(arena, config ? json_text(config) : "{}");
    image->config.user = json_copy_text(arena, config, "User");
    image->config.directory = json_copy_text(arena, config, "WorkingDir");
    json_object *env = json_get(config, "Env");
    for (size_t i = 0; i < json_length(env); i++) {
        const char *variable = json_object_get_string(json_object_array_get_idx(env, i));
        if (variable)
            strings_add(arena, &image->config.env, variable);
    }
}

/* Leaves image->name NULL if the engine lacks it. It is named by its id, since a tag may move before the create. */
static bool inspect(struct engine *engine, const char *name, struct image *image, cordon_error **error)
{
    struct arena *arena = engine->arena;
    auto_call struct call call = {.purpose = arena_format(arena, "look up the image %s", name),
                                  .method = "GET",
                                  .path = arena_format(arena, "/images/%s/json", url_escape(arena, name, "/:@"))};
    if (!engine_call(engine, &call, error))
        return false;
    if (call.status == 404)
        return true;
    if (!call_succeeded(&call, error))
        return false;
    const char *id = json_get_text(call.reply, "Id");
    if (!id)
        return fail(error, ERROR_PROTOCOL, "the engine gave no id for the image %s", name);
    image->name = arena_copy(arena, id);
    read_config(arena, json_get(call.reply, "Config"), image);

    json_object *volumes = json_get(json_get(call.reply, "Config"), "Volumes");
    if (json_object_is_type(volumes, json_type_object)) {
        json_object_iter volume;
        json_object_object_foreachC(volumes, volume)
        {
            strings_add_once(arena, &image->volumes, path_join(arena, "/", volume.key));
        }
    }
    return arena_check(arena, error);
}

bool image_is_current(struct engine *engine, const char *name, const struct image *image)
{
    struct image now = {0};
    return inspect(engine, name, &now, NULL) && now.name && text_equal(now.name, image->name);
}

static bool fail_as_missing(const struct policy *policy, cordon_error **error)
{
    error_set(error, ERROR_NOT_FOUND, "the image %s is not in the engine", policy->image);
    if (image_is_own(&policy->caller, policy->image))
        error_hint(error,
                   "it is in cordon's store: pass --backend native, or run 'cordon image save %s - | docker load'",
                   policy->image);
    else
        error_hint(error, "check the name against 'cordon image ls' and 'docker images', or pass --pull missing");
    return false;
}

bool image_obtain(struct engine *engine, const struct policy *policy, const struct log *log, struct image *image,
                  cordon_error **error)
{
    struct reference reference;
    if (!reference_parse(engine->arena, policy->image, &reference, error))
        return false;
    if (policy->pull != PULL_ALWAYS && !inspect(engine, policy->image, image, error))
        return false;
    if (!image->name && policy->pull != PULL_NEVER &&
        !(pull_image(engine, policy, &reference, log, error) && inspect(engine, policy->image, image, error)))
        return false;
    return image->name || fail_as_missing(policy, error);
}
