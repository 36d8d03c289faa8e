/* A sandbox's metrics: one reading, taken when it is asked for. */
#include "backend/link_disk.h"
#include "base/units.h"
#include "http/e2b/sandboxes.h"
#include "http/program/settings.h"
#include "sandbox/long_lived.h"

#include <sys/param.h>

/* A client whose range ends "now" wrote that down a moment ago, in whole seconds. */
#define END_SLACK_SECONDS 5

struct reading {
    struct guest_job job;
    struct http_request *request;
    json_object *usage;
    uint64_t disk_used;
};

static bool take_reading(void *context, cordon_error **error)
{
    struct reading *reading = context;
    struct sandbox *sandbox = sandbox_of(reading->request->guest->sandbox);
    pthread_mutex_lock(&sandbox->lock);
    sandbox_await_snapshot(sandbox);
    bool is_measured = sandbox_check(sandbox, 0, error) &&
                       link_measure_disk(&sandbox->instance.link, &sandbox->plan, &reading->disk_used, error);
    pthread_mutex_unlock(&sandbox->lock);
    char *text = is_measured ? cordon_sandbox_usage(&sandbox->handle, error) : NULL;
    reading->usage = text ? json_parse(text, strlen(text)) : NULL;
    free(text);
    return reading->usage || fail_no_memory(error);
}

/* Of all its CPUs, since the last reading or else the start. */
static double take_load(struct guest *guest, json_object *usage)
{
    double cpu = json_object_get_double(json_get(usage, "cpu_ms"));
    double elapsed = json_object_get_double(json_get(usage, "elapsed_ms"));
    double room = (elapsed - guest->read_elapsed_ms) * (double)sandbox_cpu_count(guest);
    if (room <= 0)
        return 0;
    double load = 100 * (cpu - guest->read_cpu_ms) / room;
    guest->read_cpu_ms = cpu;
    guest->read_elapsed_ms = elapsed;
    return MAX(0, MIN(load, 100));
}

static void put_reading(bool *failed, json_object *entry, const struct reading *reading)
{
    struct guest *guest = reading->request->guest;
    int64_t now = wall_clock_now();
    sandbox_put_time(failed, entry, "timestamp", now);
    json_put_number(failed, entry, "timestampUnix", now / SECOND);
    json_put_number(failed, entry, "cpuCount", sandbox_cpu_count(guest));
    json_put(failed, entry, "cpuUsedPct", json_object_new_double(take_load(guest, reading->usage)));
    json_put_number(failed, entry, "memUsed", json_get_number(reading->usage, "memory_bytes"));
    json_put_number(failed, entry, "memTotal", json_get_number(reading->usage, "memory_limit_bytes"));
    json_put_number(failed, entry, "memCache", 0);
    json_put_number(failed, entry, "diskUsed", (int64_t)reading->disk_used);
    json_put_number(failed, entry, "diskTotal", (int64_t)settings.policy.limits.disk);
}

static void reply_reading(void *context, const cordon_error *error)
{
    struct reading *reading = context;
    if (error) {
        reply_failure(reading->request, error);
    } else {
        json_object *body = json_object_new_array();
        bool failed = !body;
        put_reading(&failed, json_put_object(&failed, body, NULL), reading);
        reply_json(reading->request, 200, body, failed);
    }
    json_object_put(reading->usage);
    request_release(reading->request);
}

static bool read_seconds(struct http_request *request, const char *name, uint64_t *seconds)
{
    const char *text = request_query(request, name);
    return !text || units_parse_number(text, 1, seconds);
}

void sandbox_reply_metrics(struct http_request *request)
{
    uint64_t now = (uint64_t)(wall_clock_now() / SECOND), start = 0, end = now;
    struct reading *reading = arena_alloc(&request->arena, sizeof *reading);
    if (!read_seconds(request, "start", &start) || !read_seconds(request, "end", &end)) {
        reply_error(request, 400, "start and end are whole seconds since 1970");
    } else if (request->guest->state != GUEST_RUNNING || start > now || end < now - END_SLACK_SECONDS) {
        json_object *none = json_object_new_array();
        reply_json(request, 200, none, !none);
    } else if (!reading) {
        reply_error(request, 500, "out of memory");
    } else {
        *reading =
            (struct reading){{take_reading, reply_reading, .context = reading}, .request = request_hold(request)};
        guest_submit(request->guest, &reading->job, JOB_QUICK);
    }
}
