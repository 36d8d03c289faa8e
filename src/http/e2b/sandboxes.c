/* The control plane's calls on one sandbox. */
#include "http/e2b/sandboxes.h"

#include "base/text.h"
#include "http/e2b/routes.h"
#include "http/e2b/sandbox_body.h"
#include "http/program/catalog.h"
#include "http/program/egress.h"
#include "http/program/settings.h"
#include "http/program/startup.h"

#include <openssl/sha.h>

static bool find_template(const struct key *key, const char *name, struct guest_spec *spec, cordon_error **error)
{
    const struct catalog_entry *entry = catalog_find(key, name);
    if (entry)
        spec->template = entry->template;
    return entry || fail(error, ERROR_NOT_FOUND, "template '%s' not found", name);
}

static void reply_created(void *context, struct guest *guest, const cordon_error *error)
{
    struct http_request *request = context;
    if (guest)
        sandbox_reply(request, 201, guest);
    else
        reply_failure(request, error);
    request_release(request);
}

/* The SDK sends a create again if its answer was lost, and marks both with the same Idempotency-Key. */
static bool reply_to_repeat(struct http_request *request, const struct creation *creation)
{
    struct guest *guest;
    TAILQ_FOREACH(guest, &guests, others)
    if (guest->owner == request->key && memcmp(guest->creation.key, creation->key, sizeof creation->key) == 0)
        break;
    if (!guest)
        return false;
    if (memcmp(guest->creation.body, creation->body, sizeof creation->body) != 0)
        reply_error(request, 409, "this Idempotency-Key was used for another request");
    else if (guest->state == GUEST_OPENING)
        reply_error(request, 503, "the sandbox for this Idempotency-Key is still starting; try again");
    else
        sandbox_reply(request, 201, guest);
    return true;
}

static void create(struct http_request *request)
{
    auto_error cordon_error *error = NULL;
    struct creation creation = {0};
    const char *mark = request_header(request, "Idempotency-Key");
    if (mark && mark[0]) {
        SHA256((const unsigned char *)mark, strlen(mark), creation.key);
        SHA256((const unsigned char *)request->body.bytes, request->body.length, creation.body);
        if (reply_to_repeat(request, &creation))
            return;
    }
    const char *name = json_get(request->json, "templateID") ? json_get_text(request->json, "templateID") : "base";
    struct guest_spec spec = {0};
    if (!name)
        error_set(&error, ERROR_INVALID, "templateID must be of type string");
    if (!name || !sandbox_body_read(&request->arena, request->json, &spec, &error) ||
        !find_template(request->key, name, &spec, &error)) {
        reply_failure(request, error);
        return;
    }
    struct guest *guest = guest_start(request->key, &spec, reply_created, request_hold(request));
    if (guest)
        guest->creation = creation;
}

static void describe(struct http_request *request)
{
    json_object *body = json_object_new_object();
    bool failed = !body;
    sandbox_put_detail(&failed, body, request->guest);
    json_put_text(&failed, body, "envdAccessToken", request->guest->token);
    reply_json(request, 200, body, failed);
}

static bool check_running(struct http_request *request)
{
    if (request->guest->state != GUEST_RUNNING)
        reply_error(request, 409, "the sandbox is paused; connect to it first");
    return request->guest->state == GUEST_RUNNING;
}

static void set_timeout(struct http_request *request)
{
    auto_error cordon_error *error = NULL;
    int64_t life = 0;
    if (!json_get(request->json, "timeout")) {
        reply_error(request, 400, "the body has no timeout");
    } else if (!sandbox_body_life(request->json, &life, &error)) {
        reply_failure(request, error);
    } else if (check_running(request)) {
        guest_set_life(request->guest, life);
        reply_empty(request, 204);
    }
}

static void reply_killed(void *context, struct guest *guest, const cordon_error *error)
{
    (void)guest, (void)error;
    reply_empty(context, 204);
    request_release(context);
}

static void kill_sandbox(struct http_request *request)
{
    guest_end(request->guest, "killed", reply_killed, request_hold(request));
}

struct network_update {
    struct guest_job job;
    struct http_request *request;
    struct arena arena; /* the guest takes it over */
    struct guest_spec rules;
};

static bool apply_update(void *context, cordon_error **error)
{
    struct network_update *update = context;
    return egress_apply(update->request->guest->sandbox, &update->rules.allow, &update->rules.deny, error);
}

static void finish_update(void *context, const cordon_error *error)
{
    struct network_update *update = context;
    struct guest *guest = update->request->guest;
    guest->is_changing_rules = false;
    if (error) {
        arena_free(&update->arena);
        reply_failure(update->request, error);
    } else {
        arena_free(&guest->rules_arena);
        guest->rules_arena = update->arena;
        guest->spec.has_rules = update->rules.has_rules;
        guest->spec.allow = update->rules.allow;
        guest->spec.deny = update->rules.deny;
        reply_empty(update->request, 204);
    }
    request_release(update->request);
}

static void update_network(struct http_request *request)
{
    auto_error cordon_error *error = NULL;
    struct network_update *update = arena_alloc(&request->arena, sizeof *update);
    if (!check_running(request))
        return;
    if (request->guest->is_changing_rules) {
        reply_error(request, 409, "another update of this sandbox's network is in progress");
    } else if (!update) {
        reply_error(request, 500, "out of memory");
    } else if (!sandbox_body_network(&update->arena, request->json, request->json, &update->rules, &error)) {
        arena_free(&update->arena);
        reply_failure(request, error);
    } else {
        request->guest->is_changing_rules = true;
        update->request = request_hold(request);
        update->job = (struct guest_job){apply_update, finish_update, .context = update};
        guest_submit(request->guest, &update->job, JOB_QUICK);
    }
}

static void check_health(struct http_request *request)
{
    reply_empty(request, 204);
}

const struct http_route sandbox_routes[] = {
    {0, "POST", "/sandboxes", ACCESS_KEY, BODY_JSON, create},
    {0, "POST", "/v2/sandboxes", ACCESS_KEY, BODY_JSON, create},
    {0, "GET", "/sandboxes", ACCESS_KEY, BODY_WHOLE, sandboxes_list_running},
    {0, "GET", "/v2/sandboxes", ACCESS_KEY, BODY_WHOLE, sandboxes_list_page},
    {0, "GET", "/sandboxes/*/metrics", ACCESS_OWNER, BODY_WHOLE, sandbox_reply_metrics},
    {0, "GET", "/sandboxes/*", ACCESS_OWNER, BODY_WHOLE, describe},
    {0, "POST", "/sandboxes/*/timeout", ACCESS_OWNER, BODY_JSON, set_timeout},
    {0, "PUT", "/sandboxes/*/network", ACCESS_OWNER, BODY_JSON, update_network},
    {0, "DELETE", "/sandboxes/*", ACCESS_OWNER, BODY_WHOLE, kill_sandbox},
    {ENVD_PORT, "GET", "/health", ACCESS_TOKEN, BODY_WHOLE, check_health},
    {0},
};
