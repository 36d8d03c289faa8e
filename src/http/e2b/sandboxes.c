/* The control plane's calls on sandboxes. */
#include "base/text.h"
#include "http/e2b/routes.h"
#include "http/program/guest.h"
#include "http/program/settings.h"

/* The SDK tries only what this version of envd could do. */
#define ENVD_VERSION "0.5.7"
#define DEFAULT_LIFE (300 * SECOND)

static void reply_created(void *context, struct guest *guest, const cordon_error *error)
{
    struct http_request *request = context;
    if (guest) {
        bool failed = false;
        json_object *body = json_object_new_object();
        json_put_text(&failed, body, "templateID", guest->spec.template.id);
        json_put_text(&failed, body, "sandboxID", guest->id);
        json_put_text(&failed, body, "clientID", "cordon");
        json_put_text(&failed, body, "envdVersion", ENVD_VERSION);
        json_put_text(&failed, body, "envdAccessToken", guest->token);
        json_put_text(&failed, body, "trafficAccessToken", guest->traffic_token);
        json_put_text(&failed, body, "domain", settings.domain);
        reply_json(request, 201, body, failed);
    } else {
        reply_failure(request, error);
    }
    request_release(request);
}

static void create(struct http_request *request)
{
    const char *name = json_get_text(request->json, "templateID");
    struct guest_spec spec = {.template.id = name ? name : "base", .life = earlier(DEFAULT_LIFE, settings.max_life)};
    list_each (template, &settings.templates)
        if (text_equal(template->name, spec.template.id))
            spec.template.image = template->image;
    if (spec.template.image || text_equal(spec.template.id, "base"))
        guest_open(request->key, &spec, reply_created, request_hold(request));
    else
        reply_error(request, 404, "template '%s' not found", spec.template.id);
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

static void check_health(struct http_request *request)
{
    reply_empty(request, 204);
}

const struct http_route sandbox_routes[] = {
    {0, "POST", "/sandboxes", ACCESS_KEY, BODY_JSON, create},
    {0, "POST", "/v2/sandboxes", ACCESS_KEY, BODY_JSON, create},
    {0, "DELETE", "/sandboxes/*", ACCESS_OWNER, BODY_WHOLE, kill_sandbox},
    {ENVD_PORT, "GET", "/health", ACCESS_TOKEN, BODY_WHOLE, check_health},
    {0},
};
