#include "base/text.h"
#include "base/units.h"
#include "http/e2b/sandboxes.h"
#include "http/program/settings.h"

#include <inttypes.h>

void sandbox_put_time(bool *failed, json_object *object, const char *key, int64_t time)
{
    char text[SANDBOX_TIME_SIZE];
    struct tm parts = {0};
    gmtime_r(&(time_t){time / SECOND}, &parts);
    size_t length = strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &parts);
    text_format(text + length, sizeof text - length, ".%06" PRId64 "Z", time % SECOND / 1000);
    json_put_text(failed, object, key, text);
}

int64_t sandbox_cpu_count(const struct guest *guest)
{
    return guest->spec.millicpus ? (int64_t)(guest->spec.millicpus + 999) / 1000 : sysconf(_SC_NPROCESSORS_ONLN);
}

static void put_names(bool *failed, json_object *object, const struct guest *guest)
{
    json_put_text(failed, object, "templateID", guest->spec.template.id);
    if (guest->spec.template.alias)
        json_put_text(failed, object, "alias", guest->spec.template.alias);
    json_put_text(failed, object, "sandboxID", guest->id);
    json_put_text(failed, object, "clientID", "cordon");
    json_put_text(failed, object, "envdVersion", ENVD_VERSION);
    json_put_text(failed, object, "domain", settings.domain);
}

void sandbox_put(bool *failed, json_object *object, const struct guest *guest)
{
    put_names(failed, object, guest);
    json_put_text(failed, object, "envdAccessToken", guest->token);
    json_put_text(failed, object, "trafficAccessToken", guest->traffic_token);
}

void sandbox_put_detail(bool *failed, json_object *object, const struct guest *guest)
{
    const struct guest_spec *spec = &guest->spec;
    put_names(failed, object, guest);
    sandbox_put_time(failed, object, "startedAt", guest->started_at);
    sandbox_put_time(failed, object, "endAt", guest->ends_at);
    json_put_number(failed, object, "cpuCount", sandbox_cpu_count(guest));
    json_put_number(failed, object, "memoryMB", (int64_t)(spec->memory / MEBIBYTE));
    json_put_number(failed, object, "diskSizeMB", (int64_t)(settings.policy.limits.disk / MEBIBYTE));
    json_put_text(failed, object, "state", guest->state == GUEST_PAUSED ? "paused" : "running");
    json_put_text(failed, object, "pausedRetentionSeconds", NULL);
    json_put_text(failed, object, "expiresAt", NULL);
    json_put(failed, object, "metadata", spec->metadata ? json_object_get(spec->metadata) : json_object_new_object());
    json_object *lifecycle = json_put_object(failed, object, "lifecycle");
    json_put_bool(failed, lifecycle, "autoResume", spec->resumes_on_traffic);
    json_put_text(failed, lifecycle, "onTimeout", spec->pauses_at_expiry ? "pause" : "kill");
    json_put_bool(failed, object, "allowInternetAccess", !strings_contain(&spec->deny, "*"));
    if (!spec->has_rules && spec->allows_public_traffic && !spec->host_mask)
        return;
    json_object *network = json_put_object(failed, object, "network");
    json_put_bool(failed, network, "allowPublicTraffic", spec->allows_public_traffic);
    if (spec->host_mask)
        json_put_text(failed, network, "maskRequestHost", spec->host_mask);
    json_put_strings(failed, network, "allowOut", &spec->allow);
    json_object *denied = json_put_array(failed, network, "denyOut");
    list_each (rule, &spec->deny)
        json_put_text(failed, denied, NULL, text_equal(*rule, "*") ? "0.0.0.0/0" : *rule);
}

void sandbox_reply(struct http_request *request, unsigned status, const struct guest *guest)
{
    json_object *body = json_object_new_object();
    bool failed = !body;
    sandbox_put(&failed, body, guest);
    reply_json(request, status, body, failed);
}
