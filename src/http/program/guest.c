#include "http/program/guest.h"

#include "base/file.h"
#include "base/text.h"
#include "http/program/settings.h"

struct guest_list guests = TAILQ_HEAD_INITIALIZER(guests);
static size_t unclosed_count;

static int64_t wall_clock(void)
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
    cordon_config_free(guest->config);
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

static bool close_sandbox(void *context, cordon_error **error)
{
    struct guest *guest = context;
    cordon_sandbox_close(guest->sandbox);
    return !guest->folder || tree_remove(AT_FDCWD, guest->folder) ||
           fail_errno(error, "cannot remove %s", guest->folder);
}

static void finish_closing(void *context, const cordon_error *error)
{
    struct guest *guest = context;
    guest->sandbox = NULL;
    unclosed_count--;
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

void guest_end(struct guest *guest, const char *why, guest_callback *on_closed, void *context)
{
    log_debug(settings.log, "sandbox %s: %s", guest->id, why);
    guest->state = GUEST_ENDED;
    guest->on_change = on_closed;
    guest->change_context = context;
    TAILQ_REMOVE(&guests, guest, others);
    timer_set(&guest->expiry, NO_DEADLINE);
    timer_set(&guest->closing, 0);
}

static void expire(void *context)
{
    guest_end(context, "timeout", NULL, NULL);
}

void guest_set_life(struct guest *guest, int64_t life)
{
    guest->ends_at = wall_clock() + life;
    timer_set(&guest->expiry, deadline_in(life));
}

bool guest_join(struct guest *guest, struct tenant *tenant)
{
    if ((guest->state != GUEST_RUNNING && guest->state != GUEST_PAUSED) || !guest->sandbox)
        return false;
    tenant->is_told = false;
    LIST_INSERT_HEAD(&guest_hold(guest)->tenants, tenant, others);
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
    to->template.id = copy_optional(arena, from->template.id);
    to->template.alias = copy_optional(arena, from->template.alias);
    to->template.image = copy_optional(arena, from->template.image);
    to->template.user = copy_optional(arena, from->template.user);
    to->template.directory = copy_optional(arena, from->template.directory);
    to->template.env = copy_strings(arena, &from->template.env);
    to->metadata = json_object_get(from->metadata);
    to->env = copy_strings(arena, &from->env);
    to->allow = copy_strings(arena, &from->allow);
    to->deny = copy_strings(arena, &from->deny);
}

static bool configure(struct guest *guest, cordon_error **error)
{
    cordon_config *config = guest->config;
    const char *image = guest->spec.template.image;
    if (!cordon_config_set(config, "timeout", "0", error) || !cordon_config_set(config, "no-cache", NULL, error))
        return false;
    if (image)
        return cordon_config_set(config, "policy", "container", error) &&
               cordon_config_set(config, "image", image, error);
    return (folder_make(AT_FDCWD, guest->folder, 0700) || fail_errno(error, "cannot make %s", guest->folder)) &&
           cordon_config_set(config, "policy", "workspace-write", error) &&
           cordon_config_set(config, "workspace", guest->folder, error) &&
           cordon_config_set(config, "directory", guest->folder, error) &&
           cordon_config_set(config, "mount-at", "/home/user", error) &&
           cordon_config_set(config, "env", "HOME=/home/user", error);
}

static bool open_sandbox(void *context, cordon_error **error)
{
    struct guest *guest = context;
    return configure(guest, error) && (guest->sandbox = cordon_sandbox_open(guest->config, error));
}

static void finish_opening(void *context, const cordon_error *error)
{
    struct guest *guest = context;
    guest_callback *on_open = guest->on_change;
    void *open_context = guest->change_context;
    guest->state = GUEST_RUNNING;
    guest->started_at = wall_clock();
    guest_set_life(guest, guest->spec.life);
    if (error)
        guest_end(guest, "refused", NULL, NULL);
    on_open(open_context, error ? NULL : guest, error);
}

void guest_open(const struct key *owner, const struct guest_spec *spec, guest_callback *on_open, void *context)
{
    auto_error cordon_error *error = NULL;
    struct guest *guest = malloc(sizeof *guest);
    if (guest) {
        *guest = (struct guest){.owner = owner,
                                .holds = 1,
                                .expiry = {expire, .context = guest},
                                .closing = {evict, .context = guest},
                                .job = {open_sandbox, finish_opening, .context = guest},
                                .config = cordon_config_copy(settings.config),
                                .on_change = on_open,
                                .change_context = context};
        copy_spec(&guest->arena, &guest->spec, spec);
    }
    if (!guest || !guest->config || !text_random(guest->id, sizeof guest->id) ||
        !text_random(guest->token, sizeof guest->token) ||
        !text_random(guest->traffic_token, sizeof guest->traffic_token)) {
        error_set_errno(&error, "cannot make a sandbox");
    } else if (!spec->template.image) {
        guest->folder = arena_format(&guest->arena, "/tmp/cordon-%s", guest->id);
    }
    if (error || !guest || !arena_check(&guest->arena, &error)) {
        guest_release(guest);
        on_open(context, NULL, error);
        return;
    }
    unclosed_count++;
    TAILQ_INSERT_TAIL(&guests, guest, others);
    job_submit(&guest->job, JOB_LIFE_CYCLE);
}
