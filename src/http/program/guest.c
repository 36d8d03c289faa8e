#include "http/program/guest.h"

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "http/program/ceiling.h"
#include "http/program/settings.h"
#include "http/program/stored.h"
#include "sandbox/long_lived.h"

#include <inttypes.h>
#include <sys/eventfd.h>

struct guest_list guests = TAILQ_HEAD_INITIALIZER(guests);
struct guest_hooks guest_hooks;
static size_t unclosed_count;
static struct {
    uint64_t sandboxes, memory;
} counted;

int64_t wall_clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

struct guest *guest_hold(struct guest *guest)
{
    guest->holds++;
    return guest;
}

void guest_release(struct guest *guest)
{
    if (!guest || --guest->holds > 0)
        return;
    json_object_put(guest->spec.metadata);
    stored_release(guest->spec.template.files);
    arena_free(&guest->rules_arena);
    arena_free(&guest->arena);
    free(guest);
}

bool guests_are_gone(void)
{
    return unclosed_count == 0;
}

struct guest *guest_find(const char *id)
{
    struct guest *guest;
    TAILQ_FOREACH(guest, &guests, others)
    if (guest->state != GUEST_OPENING && text_equal(guest->id, id))
        return guest;
    return NULL;
}

const char *guest_user(const struct guest *guest, const char *named)
{
    if (!guest->spec.template.image)
        return NULL;
    return named ? named : guest->spec.template.user;
}

/* Ties the key and the id that clients know to the id in the sandbox's own events. It runs in a job. */
static bool record(const struct guest *guest, const char *action, cordon_error **error)
{
    struct audit *audit = NULL;
    if (!settings.policy.audit || !guest->sandbox)
        return true;
    if (!audit_open(&audit, settings.policy.audit, settings.log, error))
        return false;
    const struct sandbox *sandbox = sandbox_of(guest->sandbox);
    audit_set_run(audit, sandbox->audit_id);
    struct audit_event event = audit_begin(audit, "served");
    json_put_text(&event.failed, event.fields, "action", action);
    json_put_text(&event.failed, event.fields, "sandbox", sandbox->instance.id);
    json_put_text(&event.failed, event.fields, "id", guest->id);
    json_put_text(&event.failed, event.fields, "key", guest->owner->id);
    json_put_text(&event.failed, event.fields, "template", guest->spec.template.id);
    json_put_text(&event.failed, event.fields, "reason", guest->why_ended);
    bool is_recorded = audit_record(audit, &event, error);
    audit_close(audit);
    return is_recorded;
}

static bool close_sandbox(void *context, cordon_error **error)
{
    struct guest *guest = context;
    auto_error cordon_error *unrecorded = NULL;
    record(guest, "close", &unrecorded);
    log_error(settings.log, unrecorded);
    cordon_sandbox_close(guest->sandbox);
    close_fd(&guest->failure.fd);
    return !guest->folder || tree_remove(AT_FDCWD, guest->folder) ||
           fail_errno(error, "cannot remove %s", guest->folder);
}

static void finish_closing(void *context, const cordon_error *error)
{
    struct guest *guest = context;
    guest->sandbox = NULL;
    unclosed_count--;
    if (guest->is_counted) {
        counted.sandboxes--;
        counted.memory -= guest->spec.memory;
    }
    log_error(settings.log, error);
    if (guest->on_change)
        guest->on_change(guest->change_context, guest, NULL);
    guest_release(guest);
}

/* A tenant may make others leave, so the list is read again after each. */
static void evict(void *context)
{
    struct guest *guest = context;
    for (struct tenant *tenant = LIST_FIRST(&guest->tenants); tenant;) {
        if (tenant->is_told || !tenant->on_end) {
            tenant = LIST_NEXT(tenant, others);
            continue;
        }
        tenant->is_told = true;
        tenant->on_end(tenant);
        tenant = LIST_FIRST(&guest->tenants);
    }
    if (!LIST_EMPTY(&guest->tenants))
        return;
    timer_set(&guest->closing, NO_DEADLINE);
    guest->job = (struct job){close_sandbox, finish_closing, .context = guest};
    job_submit(&guest->job, JOB_LIFE_CYCLE);
}

static bool wake(void *context, cordon_error **error)
{
    (void)error;
    sandbox_prepare_shutdown(context);
    return true;
}

static void finish_waking(void *context, const cordon_error *error)
{
    (void)context;
    (void)error;
}

/* A frozen sandbox would not answer when its tenants end their commands. */
static void wake_to_end(struct guest *guest)
{
    if (guest->state != GUEST_PAUSED || LIST_EMPTY(&guest->tenants))
        return;
    struct guest_job *job = arena_alloc(&guest->arena, sizeof *job);
    if (!job)
        return;
    *job = (struct guest_job){wake, finish_waking, .context = sandbox_of(guest->sandbox)};
    guest_submit(guest, job, JOB_LIFE_CYCLE);
}

void guest_end(struct guest *guest, const char *why, guest_callback *on_closed, void *context)
{
    wake_to_end(guest);
    log_debug(settings.log, "sandbox %s: %s", guest->id, why);
    guest->state = GUEST_ENDED;
    guest->why_ended = arena_copy(&guest->arena, why);
    watch_set(&guest->failure, 0);
    guest->on_change = on_closed;
    guest->change_context = context;
    TAILQ_REMOVE(&guests, guest, others);
    timer_set(&guest->expiry, NO_DEADLINE);
    timer_set(&guest->closing, 0);
    guest_hooks.on_end(guest);
}

static void expire(void *context)
{
    struct guest *guest = context;
    if (guest->state == GUEST_PAUSED || guest->spec.pauses_at_expiry)
        guest_hooks.on_pause_due(guest);
    else
        guest_end(guest, "timeout", NULL, NULL);
}

void guest_set_life(struct guest *guest, int64_t life)
{
    int64_t now = wall_clock_now();
    guest->ends_at = earlier(now + life, guest->started_at + settings.max_life);
    timer_set(&guest->expiry, deadline_in(guest->ends_at - now));
}

bool guest_join(struct guest *guest, struct tenant *tenant)
{
    if ((guest->state != GUEST_RUNNING && guest->state != GUEST_PAUSED) || !guest->sandbox)
        return false;
    tenant->is_told = false;
    guest_hold(guest);
    LIST_INSERT_HEAD(&guest->tenants, tenant, others);
    return true;
}

void guest_leave(struct guest *guest, struct tenant *tenant)
{
    LIST_REMOVE(tenant, others);
    if (guest->state == GUEST_ENDED && LIST_EMPTY(&guest->tenants))
        timer_set(&guest->closing, 0);
    guest_release(guest);
}

static bool run_job(void *context, cordon_error **error)
{
    struct guest_job *job = context;
    return job->guest ? job->work(job->context, error) : fail(error, ERROR_NOT_FOUND, "The sandbox was not found");
}

static void finish_job(void *context, const cordon_error *error)
{
    struct guest_job *job = context;
    struct guest *guest = job->guest ? guest_hold(job->guest) : NULL;
    if (guest)
        guest_leave(guest, &job->tenant);
    job->on_done(job->context, error);
    guest_release(guest);
}

void guest_submit(struct guest *guest, struct guest_job *job, enum job_queue queue)
{
    job->tenant = (struct tenant){0};
    job->guest = guest_join(guest, &job->tenant) ? guest : NULL;
    job->job = (struct job){run_job, finish_job, .context = job, .group = job->guest};
    job_submit(&job->job, queue);
}

static const char *copy_optional(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, text) : NULL;
}

static struct strings copy_strings(struct arena *arena, const struct strings *list)
{
    struct strings copy = {0};
    list_each (text, list)
        strings_add(arena, &copy, *text);
    return copy;
}

static void copy_spec(struct arena *arena, struct guest_spec *to, const struct guest_spec *from)
{
    *to = *from;
    to->predecessor = NULL;
    to->template.id = copy_optional(arena, from->template.id);
    to->template.alias = copy_optional(arena, from->template.alias);
    to->template.image = copy_optional(arena, from->template.image);
    to->template.user = copy_optional(arena, from->template.user);
    to->template.directory = copy_optional(arena, from->template.directory);
    to->template.files = stored_hold(from->template.files);
    to->template.start_command = copy_optional(arena, from->template.start_command);
    to->template.ready_command = copy_optional(arena, from->template.ready_command);
    to->template.env = copy_strings(arena, &from->template.env);
    to->host_mask = copy_optional(arena, from->host_mask);
    to->metadata = json_object_get(from->metadata);
    to->env = copy_strings(arena, &from->env);
    to->allow = copy_strings(arena, &from->allow);
    to->deny = copy_strings(arena, &from->deny);
}

static void end_failed(void *context, uint32_t events)
{
    struct guest *guest = context;
    (void)events;
    watch_set(&guest->failure, 0);
    if (guest->state == GUEST_PAUSED)
        timer_set(&guest->expiry, 0);
    else
        guest_end(guest, "failed", NULL, NULL);
}

static bool open_sandbox(void *context, cordon_error **error)
{
    struct guest *guest = context;
    guest->failure.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (guest->failure.fd < 0)
        return fail_errno(error, "cannot watch the sandbox");
    guest->sandbox = ceiling_open(&guest->arena, &guest->spec, guest->folder, error);
    if (!guest->sandbox || !record(guest, "open", error))
        return false;
    sandbox_signal_failure(sandbox_of(guest->sandbox), guest->failure.fd);
    ceiling_move_in(&guest->arena, guest->sandbox, &guest->spec.template);
    return arena_check(&guest->arena, error);
}

static void finish_opening(void *context, const cordon_error *error)
{
    auto_error cordon_error *unwatched = NULL;
    struct guest *guest = context;
    guest_callback *on_open = guest->on_change;
    void *open_context = guest->change_context;
    guest->state = GUEST_RUNNING;
    guest->started_at = wall_clock_now();
    guest_set_life(guest, guest->spec.life);
    if (!error && !watch_set(&guest->failure, EPOLLIN)) {
        error_set_errno(&unwatched, "cannot watch the sandbox");
        error = unwatched;
    }
    if (error)
        guest_end(guest, "refused", NULL, NULL);
    on_open(open_context, error ? NULL : guest, error);
}

static bool count_in(struct guest *guest, cordon_error **error)
{
    char text[UNITS_TEXT_SIZE];
    if (counted.sandboxes >= settings.max_sandboxes)
        return fail_with_hint(error, ERROR_EXCEEDED, "kill one, or have the operator raise --max-sandboxes",
                              "the server has its most sandboxes, %" PRIu64, settings.max_sandboxes);
    if (counted.memory + guest->spec.memory > settings.max_memory)
        return fail_with_hint(error, ERROR_EXCEEDED, "kill one, ask for less, or have the operator raise --max-memory",
                              "the sandboxes' memory limits would pass %s in all",
                              units_format_size(text, settings.max_memory));
    counted.sandboxes++;
    counted.memory += guest->spec.memory;
    guest->is_counted = true;
    return true;
}

static struct guest *make_guest(const struct key *owner, const struct guest_spec *spec, cordon_error **error)
{
    struct guest *guest = malloc(sizeof *guest);
    if (!guest) {
        error_set_no_memory(error);
        return NULL;
    }
    *guest = (struct guest){.owner = owner,
                            .holds = 1,
                            .expiry = {expire, .context = guest},
                            .closing = {evict, .context = guest},
                            .failure = {-1, end_failed, .context = guest}};
    copy_spec(&guest->arena, &guest->spec, spec);
    if (!text_random(guest->id, sizeof guest->id) || !text_random(guest->token, sizeof guest->token) ||
        !text_random(guest->traffic_token, sizeof guest->traffic_token)) {
        error_set_errno(error, "cannot make an id");
        guest_release(guest);
        return NULL;
    }
    if (!spec->template.image)
        guest->folder = arena_format(&guest->arena, "%s/homes/%s", settings.state, guest->id);
    /* The folder keeps the new id, since an earlier one may still be on its way out. */
    if (spec->predecessor) {
        memcpy(guest->id, spec->predecessor->id, sizeof guest->id);
        memcpy(guest->token, spec->predecessor->token, sizeof guest->token);
        memcpy(guest->traffic_token, spec->predecessor->traffic_token, sizeof guest->traffic_token);
    }
    return guest;
}

struct guest *guest_add_at_rest(const struct key *owner, const struct guest_spec *spec, cordon_error **error)
{
    struct guest *guest = make_guest(owner, spec, error);
    if (!guest || !arena_check(&guest->arena, error) || !ceiling_fit(&guest->spec, error)) {
        guest_release(guest);
        return NULL;
    }
    guest->state = GUEST_PAUSED;
    guest->folder = NULL;
    guest->started_at = spec->predecessor->started_at;
    guest->ends_at = spec->predecessor->ends_at;
    unclosed_count++;
    TAILQ_INSERT_TAIL(&guests, guest, others);
    return guest;
}

struct guest *guest_open(const struct key *owner, const struct guest_spec *spec, guest_callback *on_open, void *context)
{
    auto_error cordon_error *error = NULL;
    struct guest *guest = make_guest(owner, spec, &error);
    if (!guest || !arena_check(&guest->arena, &error) || !ceiling_fit(&guest->spec, &error) ||
        !count_in(guest, &error)) {
        guest_release(guest);
        on_open(context, NULL, error);
        return NULL;
    }
    guest->on_change = on_open;
    guest->change_context = context;
    guest->job = (struct job){open_sandbox, finish_opening, .context = guest};
    unclosed_count++;
    TAILQ_INSERT_TAIL(&guests, guest, others);
    job_submit(&guest->job, JOB_LIFE_CYCLE);
    return guest;
}
