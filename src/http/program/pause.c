#include "http/program/pause.h"

#include "base/file.h"
#include "base/text.h"
#include "http/program/catalog.h"
#include "http/program/paused_record.h"
#include "http/program/settings.h"
#include "http/program/startup.h"

#include <sys/param.h>

/* Calls that wait for their turn on one guest. */
#define WAITING_LIMIT 1000

struct change {
    char id[GUEST_ID_SIZE];
    void (*begin)(struct change *change);
    bool keeps_memory;
    int64_t life;
    change_callback *on_done;
    void *context;

    struct timer turn;
    struct guest *guest; /* held, from its turn on */
    struct guest_job job;
    struct storing storing;
    json_object *record;
    int64_t deadline; /* of the life that a pause has suspended */
    cordon_error *failure;
    struct change_outcome outcome;
    TAILQ_ENTRY(change) others;
};

static TAILQ_HEAD(, change) changes = TAILQ_HEAD_INITIALIZER(changes);

static void finish(struct change *change, const cordon_error *cause)
{
    auto_error cordon_error *error = NULL;
    change->outcome.guest = guest_find(change->id);
    if (!change->outcome.guest)
        error_set(&error, ERROR_NOT_FOUND, "The sandbox was not found: %s", change->id);
    if (cause || error)
        change->on_done(change->context, NULL, cause ? cause : error);
    else
        change->on_done(change->context, &change->outcome, NULL);
    struct change *next = TAILQ_NEXT(change, others);
    while (next && !text_equal(next->id, change->id))
        next = TAILQ_NEXT(next, others);
    if (next)
        timer_set(&next->turn, 0);
    TAILQ_REMOVE(&changes, change, others);
    stored_release(change->outcome.files);
    json_object_put(change->record);
    guest_release(change->guest);
    free(change);
}

static void take_turn(void *context)
{
    struct change *change = context;
    struct guest *guest = guest_find(change->id);
    if (!guest) {
        finish(change, NULL);
        return;
    }
    change->guest = guest_hold(guest);
    change->begin(change);
}

static void enqueue(const struct guest *guest, struct change model)
{
    auto_error cordon_error *error = NULL;
    size_t ahead = 0;
    struct change *change;
    TAILQ_FOREACH(change, &changes, others)
    ahead += text_equal(change->id, guest->id);
    if (ahead >= WAITING_LIMIT)
        error_set(&error, ERROR_EXCEEDED, "%d calls are waiting to pause, resume or store the sandbox", WAITING_LIMIT);
    else if (!(change = malloc(sizeof *change)))
        error_set_no_memory(&error);
    if (error || !change) {
        model.on_done(model.context, NULL, error);
        return;
    }
    *change = model;
    memcpy(change->id, guest->id, sizeof change->id);
    change->turn = (struct timer){take_turn, .context = change};
    TAILQ_INSERT_TAIL(&changes, change, others);
    if (ahead == 0)
        take_turn(change);
}

static void submit(struct change *change, bool (*work)(void *context, cordon_error **error),
                   void (*on_done)(void *context, const cordon_error *error))
{
    change->job = (struct guest_job){work, on_done, .context = change};
    guest_submit(change->guest, &change->job, JOB_LIFE_CYCLE);
}

static bool begin_storing(struct change *change)
{
    auto_error cordon_error *error = NULL;
    const struct guest *guest = change->guest;
    change->storing = (struct storing){guest->sandbox, guest->folder, .origin = guest->spec.template.files};
    if (storing_begin(&change->storing, guest->owner, &error))
        return true;
    finish(change, error);
    return false;
}

static bool store_files(void *context, cordon_error **error)
{
    struct change *change = context;
    return storing_work(&change->storing, error);
}

static void finish_storing(void *context, const cordon_error *cause)
{
    struct change *change = context;
    auto_error cordon_error *error = NULL;
    change->outcome.files = storing_end(&change->storing, cause, &error);
    finish(change, error);
}

static void begin_snapshot(struct change *change)
{
    change->outcome.files = stored_hold(change->guest->kept);
    if (change->outcome.files)
        finish(change, NULL);
    else if (begin_storing(change))
        submit(change, store_files, finish_storing);
}

void guest_store(struct guest *guest, change_callback *on_done, void *context)
{
    enqueue(guest, (struct change){.begin = begin_snapshot, .on_done = on_done, .context = context});
}

/* The record goes at once, since a sandbox that was killed or has run on must not come back after a crash. */
static void remove_record(const char *id)
{
    auto_error cordon_error *error = NULL;
    paused_record_remove(id, &error);
    log_error(settings.log, error);
}

static void forget(struct guest *guest)
{
    if (!guest->kept || (guest->state == GUEST_ENDED && text_equal(guest->why_ended, "shutdown")))
        return;
    remove_record(guest->id);
    stored_release(take(guest->kept));
}

static void finish_reopening(void *context, struct guest *guest, const cordon_error *error)
{
    struct change *change = context;
    if (guest && change->guest->state == GUEST_ENDED)
        guest_end(guest, "killed", NULL, NULL);
    else if (guest)
        guest_end(change->guest, "resumed", NULL, NULL);
    finish(change, error);
}

static void reopen(struct change *change)
{
    struct guest_spec spec = change->guest->spec;
    spec.template.files = change->guest->kept;
    spec.predecessor = change->guest;
    spec.life = change->life;
    guest_start(change->guest->owner, &spec, finish_reopening, change);
}

/* A resume goes on from here, and a pause is done. */
static void finish_resting(void *context, struct guest *closed, const cordon_error *error)
{
    struct change *change = context;
    struct guest *guest = guest_find(change->id);
    (void)closed;
    if (!guest || !change->life) {
        finish(change, error);
        return;
    }
    guest_release(change->guest);
    change->guest = guest_hold(guest);
    reopen(change);
}

static void put_to_rest(struct change *change)
{
    auto_error cordon_error *error = NULL;
    struct guest *frozen = change->guest;
    struct guest_spec spec = frozen->spec;
    spec.template.files = NULL;
    spec.predecessor = frozen;
    struct guest *guest = guest_add_at_rest(frozen->owner, &spec, &error);
    if (!guest) {
        finish(change, error);
        return;
    }
    guest->kept = take(frozen->kept);
    guest_end(frozen, "paused", finish_resting, change);
}

static bool freeze_and_store(void *context, cordon_error **error)
{
    struct change *change = context;
    return cordon_sandbox_pause(change->storing.sandbox, error) && storing_work(&change->storing, error) &&
           paused_record_save(change->id, change->record, error);
}

static bool thaw(void *context, cordon_error **error)
{
    struct change *change = context;
    return cordon_sandbox_resume(change->guest->sandbox, error);
}

static void finish_undoing(void *context, const cordon_error *error)
{
    struct change *change = context;
    auto_error cordon_error *cause = take(change->failure);
    if (error && change->guest->state != GUEST_ENDED)
        guest_end(change->guest, "failed", NULL, NULL);
    finish(change, cause);
}

static void finish_pausing(void *context, const cordon_error *cause)
{
    struct change *change = context;
    struct guest *guest = change->guest;
    guest->kept = storing_end(&change->storing, cause, &change->failure);
    if (!guest->kept) {
        remove_record(change->id);
        if (guest->state != GUEST_ENDED && !guest->expiry.previous)
            timer_set(&guest->expiry, change->deadline);
        submit(change, thaw, finish_undoing);
    } else if (guest->state == GUEST_ENDED) {
        forget(guest);
        finish(change, NULL);
    } else {
        /* Its processes last no longer than a running sandbox's could. */
        guest->state = GUEST_PAUSED;
        guest_set_life(guest, settings.max_life);
        guest->ends_at = wall_clock_now();
        if (change->keeps_memory)
            finish(change, NULL);
        else
            put_to_rest(change);
    }
}

static void begin_pausing(struct change *change)
{
    struct guest *guest = change->guest;
    change->outcome.was_needless = guest->state == GUEST_PAUSED;
    if (change->outcome.was_needless) {
        finish(change, NULL);
    } else if (begin_storing(change)) {
        change->record = paused_record_make(guest, change->storing.stored);
        change->deadline = guest->expiry.deadline;
        timer_set(&guest->expiry, NO_DEADLINE);
        submit(change, freeze_and_store, finish_pausing);
    }
}

void guest_pause(struct guest *guest, bool keeps_memory, change_callback *on_done, void *context)
{
    enqueue(guest, (struct change){.begin = begin_pausing, keeps_memory, .on_done = on_done, .context = context});
}

static void finish_thawing(void *context, const cordon_error *error)
{
    struct change *change = context;
    struct guest *guest = change->guest;
    if (guest->state != GUEST_ENDED && error) {
        /* Its processes are lost, and its files are not. */
        log_error(settings.log, error);
        put_to_rest(change);
        return;
    }
    if (guest->state != GUEST_ENDED) {
        forget(guest);
        guest->state = GUEST_RUNNING;
        guest->started_at = wall_clock_now();
        guest_set_life(guest, change->life);
    }
    finish(change, NULL);
}

static void begin_resuming(struct change *change)
{
    change->outcome.was_needless = change->guest->state == GUEST_RUNNING;
    if (change->outcome.was_needless)
        finish(change, NULL);
    else if (!change->guest->sandbox)
        reopen(change);
    else if (change->keeps_memory)
        submit(change, thaw, finish_thawing);
    else
        put_to_rest(change);
}

void guest_resume(struct guest *guest, bool keeps_memory, int64_t life, change_callback *on_done, void *context)
{
    enqueue(guest, (struct change){.begin = begin_resuming, keeps_memory, MAX(life, 1), on_done, .context = context});
}

/* One that cannot be paused ends, so that no life outlasts the operator's limit. */
static void finish_expiry(void *context, const struct change_outcome *outcome, const cordon_error *error)
{
    struct guest *guest = context;
    if (!outcome && guest->state != GUEST_ENDED) {
        log_warning(settings.log, "sandbox %s ends, since it could not be paused: %s", guest->id, error->message);
        guest_end(guest, "timeout", NULL, NULL);
    }
    guest_release(guest);
}

/* Its life may have been renewed while this waited. */
static void begin_expiry(struct change *change)
{
    const struct guest *guest = change->guest;
    if (!guest->sandbox || guest->expiry.previous)
        finish(change, NULL);
    else if (guest->state == GUEST_PAUSED)
        put_to_rest(change);
    else
        begin_pausing(change);
}

static void pause_at_expiry(struct guest *guest)
{
    enqueue(guest, (struct change){.begin = begin_expiry,
                                   .keeps_memory = !guest->spec.drops_memory_at_expiry,
                                   .on_done = finish_expiry,
                                   .context = guest_hold(guest)});
}

bool pause_restore(cordon_error **error)
{
    guest_hooks = (struct guest_hooks){pause_at_expiry, forget};
    const char *homes = arena_format(&settings.arena, "%s/homes", settings.state);
    if (!arena_check(&settings.arena, error) || !stored_load(error) || !catalog_load(error) ||
        !paused_records_load(error))
        return false;
    stored_sweep();
    return tree_remove(AT_FDCWD, homes) || fail_errno(error, "cannot remove %s", homes);
}
