/* The control plane's calls that build a template. */
#include "base/units.h"
#include "http/e2b/routes.h"
#include "http/e2b/templates.h"
#include "http/program/allowed_images.h"
#include "http/program/settings.h"
#include "policy/image_options.h"

/* What the SDK names when its caller names nothing. */
#define SDK_BASE_IMAGE "e2bdev/base"
#define LINES_PER_REPLY 100
#define SIZE_LIMIT (INT64_C(1) << 30)

static bool read_size(json_object *body, const char *key, uint64_t unit, uint64_t *size, cordon_error **error)
{
    int64_t number = json_get_number(body, key);
    *size = (uint64_t)number * unit;
    return !json_get(body, key) || (number > 0 && number < SIZE_LIMIT) ||
           fail(error, ERROR_INVALID, "%s is not a positive number", key);
}

static void request_build(struct http_request *request)
{
    auto_error cordon_error *error = NULL;
    const char *name = json_get_text(request->json, "name");
    name = name ? name : json_get_text(request->json, "alias");
    struct strings tags = {0};
    uint64_t memory, millicpus;
    struct build *build = NULL;
    if (read_size(request->json, "memoryMB", MEBIBYTE, &memory, &error) &&
        read_size(request->json, "cpuCount", 1000, &millicpus, &error) &&
        template_read_strings(&request->arena, request->json, "tags", &tags, &error))
        build = build_new(request->key, name ? name : "", &tags, &error);
    if (!build) {
        reply_failure(request, error);
        return;
    }
    build->draft.template.memory = memory;
    build->draft.template.millicpus = millicpus;
    bool failed = false;
    json_object *body = json_object_new_object();
    template_put_names(&failed, body, &build->draft);
    json_put_text(&failed, body, "buildID", build->draft.build_id);
    json_put_strings(&failed, body, "tags", &build->draft.tags);
    reply_json(request, 202, body, failed);
}

static void refuse_absent(struct http_request *request)
{
    reply_error(request, 404, "build '%s' of template '%s' not found", request->arguments[1], request->arguments[0]);
}

static struct build *find_build(struct http_request *request)
{
    struct build *build;
    TAILQ_FOREACH(build, &builds, others)
    if (template_has_build(request->key, request->arguments[0], build) &&
        text_equal(build->draft.build_id, request->arguments[1]))
        return build;
    return NULL;
}

static bool check_step(const struct build_step *step, cordon_error **error)
{
    const char *const *words = step->arguments.items;
    size_t count = step->arguments.count;
    static const size_t most[] = {
        [STEP_RUN] = 2, [STEP_ENV] = 2048, [STEP_WORKDIR] = 1, [STEP_USER] = 1, [STEP_COPY] = 4};
    if (count == 0 || count > most[step->kind] || (step->kind == STEP_ENV && count % 2) ||
        (step->kind == STEP_COPY && (count < 2 || !step->hash)))
        return fail(error, ERROR_INVALID, "%s has the wrong arguments", step_names[step->kind]);
    for (size_t i = 0; step->kind == STEP_ENV && i < count; i += 2)
        if (!words[i][0] || strchr(words[i], '='))
            return fail(error, ERROR_INVALID, "'%.200s' is not the name of a variable", words[i]);
    size_t user = step->kind == STEP_RUN ? 1 : step->kind == STEP_COPY ? 2 : count;
    if (step->kind == STEP_USER)
        return user_check(words[0], error);
    return user >= count || !words[user][0] || user_check(words[user], error);
}

static bool read_step(struct build *build, json_object *from, cordon_error **error)
{
    struct arena *arena = &build->draft.arena;
    const char *type = json_get_text(from, "type"), *hash = json_get_text(from, "filesHash");
    struct build_step step = {STEP_RUN, .hash = hash ? arena_copy(arena, hash) : NULL};
    while (step.kind < STEP_KIND_COUNT && !(type && text_equal(type, step_names[step.kind])))
        step.kind++;
    if (step.kind == STEP_KIND_COUNT)
        return fail(error, ERROR_INVALID, "a step is RUN, COPY, ENV, WORKDIR or USER, and not '%.50s'",
                    type ? type : "");
    if (!template_read_strings(arena, from, "args", &step.arguments, error) || !check_step(&step, error))
        return false;
    list_add(arena, &build->steps, step);
    return true;
}

static const char *copy_optional(struct arena *arena, const char *text)
{
    return text && text[0] ? arena_copy(arena, text) : NULL;
}

static bool read_base(struct build *build, json_object *body, cordon_error **error)
{
    struct arena *arena = &build->draft.arena;
    struct guest_template *template = &build->draft.template;
    const char *image = json_get_text(body, "fromImage"), *name = json_get_text(body, "fromTemplate");
    if (json_get(body, "fromImageRegistry"))
        return fail_with_hint(error, ERROR_UNSUPPORTED, "leave them out, and have the operator run `docker login`",
                              "cordon takes no registry credentials from a request");
    if (!image == !name)
        return fail(error, ERROR_INVALID, "a build starts from either an image or a template");
    if (image && text_equal(image, SDK_BASE_IMAGE) && !image_is_allowed(image, NULL))
        name = "base";
    const struct catalog_entry *base = name ? catalog_find(build->owner, name) : NULL;
    if (name && !base)
        return fail(error, ERROR_NOT_FOUND, "template '%.300s' not found", name);
    if (base && !base->template.image)
        return fail_with_hint(error, ERROR_UNSUPPORTED,
                              "use from_image, or have the operator add --template base=IMAGE",
                              "'%.300s' is this machine's own programs, on which nothing can be built", name);
    if (!base && !image_is_allowed(image, error))
        return false;
    template->image = arena_copy(arena, base ? base->template.image : image);
    template->user = base && base->template.user ? arena_copy(arena, base->template.user) : "user";
    if (base) {
        template->files = base->files;
        template->directory = copy_optional(arena, base->template.directory);
        template->start_command = copy_optional(arena, base->template.start_command);
        template->ready_command = copy_optional(arena, base->template.ready_command);
        list_each (variable, &base->template.env)
            strings_add(arena, &template->env, *variable);
    }
    struct build_step step = {.kind = STEP_FROM};
    strings_add(arena, &step.arguments, name ? name : image);
    list_add(arena, &build->steps, step);
    return true;
}

static bool read_recipe(struct build *build, json_object *body, cordon_error **error)
{
    struct arena *arena = &build->draft.arena;
    struct guest_template *template = &build->draft.template;
    json_object *steps = json_get(body, "steps");
    if ((steps && !json_object_is_type(steps, json_type_array)) || json_length(steps) > BUILD_STEP_LIMIT)
        return fail(error, ERROR_INVALID, "steps is a list of at most %d", BUILD_STEP_LIMIT);
    if (!read_base(build, body, error))
        return false;
    for (size_t i = 0; i < json_length(steps); i++)
        if (!read_step(build, json_object_array_get_idx(steps, i), error))
            return error_prefix(error, "step %zu", i + 1), false;
    const char *start = copy_optional(arena, json_get_text(body, "startCmd"));
    const char *ready = copy_optional(arena, json_get_text(body, "readyCmd"));
    template->start_command = start ? start : template->start_command;
    template->ready_command = start || ready ? ready : template->ready_command;
    return arena_check(arena, error);
}

static void start_build(struct http_request *request)
{
    auto_error cordon_error *error = NULL;
    struct build *build = find_build(request);
    if (!build) {
        refuse_absent(request);
    } else if (build->status != BUILD_WAITING) {
        reply_error(request, 400, "the build has been started before");
    } else if (read_recipe(build, request->json, &error)) {
        build_start(build);
        reply_empty(request, 202);
    } else {
        build_refuse(build, error);
        reply_failure(request, error);
    }
}

static void put_step(bool *failed, json_object *to, const struct build *build, size_t step)
{
    char number[24];
    text_format(number, sizeof number, "%zu", step);
    json_put_text(failed, to, "step", step == 0 ? "base" : step == build->steps.count ? "finalize" : number);
}

/* A build from before a restart has no log. */
static void get_status(struct http_request *request)
{
    const struct build *build = find_build(request);
    const char *reference = arena_format(&request->arena, "%s:%s", request->arguments[0], request->arguments[1]);
    const struct catalog_entry *entry = build ? &build->draft : catalog_find(request->key, reference);
    const char *offset_text = request_query(request, "logsOffset");
    uint64_t offset = 0;
    if (!entry) {
        refuse_absent(request);
        return;
    }
    if (offset_text && !units_parse_number(offset_text, 1, &offset)) {
        reply_error(request, 400, "logsOffset is not a number");
        return;
    }
    bool failed = false;
    json_object *body = json_object_new_object();
    json_put_text(&failed, body, "templateID", entry->template.id);
    json_put_text(&failed, body, "buildID", entry->build_id);
    json_put_text(&failed, body, "status", build_status_names[build ? build->status : BUILD_READY]);
    json_object *texts = json_put_array(&failed, body, "logs"), *lines = json_put_array(&failed, body, "logEntries");
    for (uint64_t i = offset; build && i < build->lines.count && i - offset < LINES_PER_REPLY; i++) {
        const struct build_line *line = &build->lines.items[i];
        json_object *each = json_put_object(&failed, lines, NULL);
        json_put_text(&failed, texts, NULL, line->text);
        json_put_text(&failed, each, "timestamp", line->time);
        json_put_text(&failed, each, "message", line->text);
        json_put_text(&failed, each, "level", line->is_error ? "error" : "info");
        put_step(&failed, each, build, line->step);
    }
    if (build && build->status == BUILD_FAILED) {
        json_object *reason = json_put_object(&failed, body, "reason");
        json_put_text(&failed, reason, "message", build->failure);
        put_step(&failed, reason, build, build->step);
    }
    reply_json(request, 200, body, failed);
}

static bool is_hash(const char *text)
{
    return strlen(text) <= UPLOAD_HASH_LIMIT && !text[strspn(text, "0123456789abcdef")];
}

/* The SDK sends no key with an upload, so the URL has a token. It leads to where this request went. */
static void get_upload_url(struct http_request *request)
{
    const struct uploads *uploads = uploads_find(request->arguments[0]);
    const char *hash = request->arguments[1], *host = request_header(request, "Host");
    const char *forwarded = request_header(request, "X-Forwarded-Proto");
    if (!uploads || uploads->owner != request->key) {
        reply_error(request, 404, "template '%s' has no unfinished build", request->arguments[0]);
    } else if (!is_hash(hash) || !host) {
        reply_error(request, 400, "an upload needs a hash of up to %d hex digits, and a Host header",
                    UPLOAD_HASH_LIMIT);
    } else {
        bool failed = false, is_secure = settings.tls_key || (forwarded && text_equal(forwarded, "https"));
        json_object *body = json_object_new_object();
        json_put_bool(&failed, body, "present", uploads_have(uploads, hash));
        json_put_text(&failed, body, "url",
                      arena_format(&request->arena, "%s://%s/templates/%s/files/%s?token=%s",
                                   is_secure ? "https" : "http", host, uploads->template_id, hash, uploads->token));
        reply_json(request, 201, body, failed || request->arena.failed);
    }
}

static void upload(struct http_request *request)
{
    struct uploads *uploads = uploads_find(request->arguments[0]);
    if (uploads && token_matches(request_query(request, "token"), uploads->token) && is_hash(request->arguments[1]))
        uploads_receive(uploads, request->arguments[1], request);
    else
        reply_error(request, 401, "the upload's URL is wrong, or its build has ended");
}

const struct http_route build_routes[] = {
    {0, "POST", "/v3/templates", ACCESS_KEY, BODY_JSON, request_build},
    {0, "POST", "/v2/templates/*/builds/*", ACCESS_KEY, BODY_JSON, start_build},
    {0, "GET", "/templates/*/builds/*/status", ACCESS_KEY, BODY_WHOLE, get_status},
    {0, "GET", "/templates/*/files/*", ACCESS_KEY, BODY_WHOLE, get_upload_url},
    {0, "PUT", "/templates/*/files/*", ACCESS_HANDLER, BODY_STREAMED, upload},
    {0},
};
