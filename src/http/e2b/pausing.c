/* Pausing a sandbox, connecting to it, which resumes it, and forking it. */
#include "base/units.h"
#include "http/e2b/routes.h"
#include "http/e2b/sandbox_body.h"
#include "http/e2b/sandboxes.h"
#include "http/program/pause.h"
#include "http/program/startup.h"

#define FORK_LIMIT 100

/* "memory", which is true unless it is false. */
static bool read_memory(struct http_request *request, bool *keeps_memory)
{
    json_object *value = json_get(request->json, "memory");
    *keeps_memory = !value || json_object_get_boolean(value);
    if (!value || json_object_is_type(value, json_type_boolean))
        return true;
    reply_error(request, 400, "memory must be of type boolean");
    return false;
}

static void reply_paused(void *context, const struct change_outcome *outcome, const cordon_error *error)
{
    struct http_request *request = context;
    if (!outcome)
        reply_failure(request, error);
    else if (outcome->was_needless)
        reply_error(request, 409, "the sandbox is paused already");
    else
        reply_empty(request, 204);
    request_release(request);
}

static void pause_sandbox(struct http_request *request)
{
    bool keeps_memory;
    if (read_memory(request, &keeps_memory))
        guest_pause(request->guest, keeps_memory, reply_paused, request_hold(request));
}

/* It may lengthen a running sandbox's life, and never shortens it. */
static void reply_connected(void *context, const struct change_outcome *outcome, const cordon_error *error)
{
    struct http_request *request = context;
    int64_t life = 0;
    if (outcome && outcome->was_needless && sandbox_body_life(request->json, &life, NULL) &&
        wall_clock_now() + life > outcome->guest->ends_at)
        guest_set_life(outcome->guest, life);
    if (outcome)
        sandbox_reply(request, outcome->was_needless ? 200 : 201, outcome->guest);
    else
        reply_failure(request, error);
    request_release(request);
}

static bool differs(json_object *body, const char *key, int64_t present)
{
    return json_get(body, key) && json_get_number(body, key) != present;
}

static void connect_to_sandbox(struct http_request *request)
{
    auto_error cordon_error *error = NULL;
    struct guest *guest = request->guest;
    int64_t life = 0;
    bool keeps_memory;
    if (!sandbox_body_life(request->json, &life, &error))
        reply_failure(request, error);
    else if (differs(request->json, "memoryMB", (int64_t)(guest->spec.memory / MEBIBYTE)) ||
             differs(request->json, "cpuCount", sandbox_cpu_count(guest)))
        reply_error(request, 400, "cordon does not resize a sandbox; create one of that size from a snapshot");
    else if (read_memory(request, &keeps_memory))
        guest_resume(guest, keeps_memory, life, reply_connected, request_hold(request));
}

struct forking {
    struct http_request *request;
    int64_t life, count, unanswered;
    json_object *results;
    bool failed;
};

static void add_fork(void *context, struct guest *guest, const cordon_error *error)
{
    struct forking *forking = context;
    json_object *result = json_put_object(&forking->failed, forking->results, NULL);
    json_object *part = json_put_object(&forking->failed, result, guest ? "sandbox" : "error");
    if (guest) {
        sandbox_put(&forking->failed, part, guest);
    } else {
        json_put_number(&forking->failed, part, "code", error->code == ERROR_EXCEEDED ? 429 : 500);
        json_put_text(&forking->failed, part, "message", error->message);
    }
    if (--forking->unanswered > 0)
        return;
    reply_json(forking->request, 201, forking->results, forking->failed || !forking->results);
    request_release(forking->request);
}

static void open_forks(void *context, const struct change_outcome *outcome, const cordon_error *error)
{
    struct forking *forking = context;
    if (!outcome) {
        reply_failure(forking->request, error);
        request_release(forking->request);
        return;
    }
    struct guest_spec spec = outcome->guest->spec;
    spec.template.files = outcome->files;
    spec.life = forking->life;
    forking->results = json_object_new_array();
    for (int64_t left = forking->unanswered = forking->count; left > 0; left--)
        guest_start(outcome->guest->owner, &spec, add_fork, forking);
}

static void fork_sandbox(struct http_request *request)
{
    auto_error cordon_error *error = NULL;
    struct forking *forking = arena_alloc(&request->arena, sizeof *forking);
    int64_t count = json_get(request->json, "count") ? json_get_number(request->json, "count") : 1;
    if (count < 1 || count > FORK_LIMIT) {
        reply_error(request, 400, "count must be a whole number from 1 to %d", FORK_LIMIT);
    } else if (!arena_check(&request->arena, &error) || !sandbox_body_life(request->json, &forking->life, &error)) {
        reply_failure(request, error);
    } else {
        forking->request = request_hold(request);
        forking->count = count;
        guest_store(request->guest, open_forks, forking);
    }
}

const struct http_route pausing_routes[] = {
    {0, "POST", "/sandboxes/*/pause", ACCESS_OWNER, BODY_JSON, pause_sandbox},
    {0, "POST", "/sandboxes/*/resume", ACCESS_OWNER, BODY_JSON, connect_to_sandbox},
    {0, "POST", "/sandboxes/*/connect", ACCESS_OWNER, BODY_JSON, connect_to_sandbox},
    {0, "POST", "/v2/sandboxes/*/connect", ACCESS_OWNER, BODY_JSON, connect_to_sandbox},
    {0, "POST", "/sandboxes/*/fork", ACCESS_OWNER, BODY_JSON, fork_sandbox},
    {0},
};
