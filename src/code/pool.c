#include "code/pool.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/thread.h"

#include <string.h>
#include <sys/eventfd.h>

#define CANCEL_CHECK_INTERVAL (20 * MILLISECOND)
/* How long a run waits while every worker is busy. */
#define BUSY_TIMEOUT (60 * SECOND)

static size_t count_slots(const struct pool *pool, enum slot_state state)
{
    size_t count = 0;
    for (size_t i = 0; i < SLOT_LIMIT; i++)
        count += pool->slots[i].state == state;
    return count;
}

static size_t count_used(const struct pool *pool)
{
    return SLOT_LIMIT - count_slots(pool, SLOT_EMPTY);
}

static size_t count_coming(const struct pool *pool)
{
    return count_slots(pool, SLOT_STARTING) + count_slots(pool, SLOT_READY);
}

/* Waits while the worker is idle or in use. True if it served a program. */
static bool offer(struct slot *slot)
{
    struct pool *pool = slot->pool;
    int64_t deadline = deadline_in((int64_t)pool->recipe.settings.pool_idle_ms * MILLISECOND);
    slot->state = SLOT_READY;
    pthread_cond_broadcast(&pool->changed);
    while (slot->state == SLOT_READY && !pool->is_closing && slot->generation == pool->generation &&
           condition_wait_until(&slot->changed, &pool->lock, deadline))
        continue;
    bool was_used = slot->state != SLOT_READY;
    while (slot->state == SLOT_LENT)
        pthread_cond_wait(&slot->changed, &pool->lock);
    slot->state = SLOT_STARTING;
    return was_used;
}

/* A pool that has grown keeps its size while its workers are used. With a pool_min of 0, nothing is started ahead. */
static bool is_wanted(const struct pool *pool, bool was_used)
{
    const struct code_settings *settings = &pool->recipe.settings;
    if (pool->is_closing || count_used(pool) > settings->pool_max)
        return false;
    return count_coming(pool) <= pool->waiters || count_used(pool) <= settings->pool_min ||
           (was_used && settings->pool_min > 0);
}

/* Without the lock. A worker is taken down after its run has returned, so what is said here waits for the next call. */
static void take_down(struct pool *pool, struct worker *worker)
{
    const struct notices *notices = &worker->sandbox.report.notices;
    size_t earlier_count = notices->list.count;
    sandbox_close(&worker->sandbox);
    pthread_mutex_lock(&pool->lock);
    for (size_t i = earlier_count; i < notices->list.count; i++)
        notices_add(&pool->late, notices->list.items[i].level, notices->list.items[i].text);
    pthread_mutex_unlock(&pool->lock);
    worker_stop(worker);
}

static void *keep_slot(void *context)
{
    struct slot *slot = context;
    struct pool *pool = slot->pool;
    struct worker worker;
    pthread_mutex_lock(&pool->lock);
    slot->worker = &worker;
    for (bool goes_on = !pool->is_closing; goes_on;) {
        auto_error cordon_error *cause = NULL;
        struct worker_recipe recipe = pool->recipe;
        slot->generation = pool->generation;
        pthread_mutex_unlock(&pool->lock);
        bool has_started = worker_start(&worker, &recipe, pool->stop_fd, &cause);
        pthread_mutex_lock(&pool->lock);
        /* After a failure the interpreter is looked for again. */
        memcpy(pool->recipe.interpreter, recipe.interpreter, sizeof recipe.interpreter);
        if (!has_started)
            pool->recipe.interpreter[0] = '\0';
        bool was_used = has_started && offer(slot);
        pthread_mutex_unlock(&pool->lock);
        take_down(pool, &worker);
        pthread_mutex_lock(&pool->lock);
        if (!has_started && pool->waiters > 0)
            error_move(&pool->failure, &cause);
        goes_on = has_started && is_wanted(pool, was_used);
    }
    slot->state = SLOT_EMPTY;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static bool add_slot(struct pool *pool, cordon_error **error)
{
    struct slot *slot = pool->slots;
    while (slot->state != SLOT_EMPTY)
        slot++;
    if (slot->has_thread)
        pthread_join(slot->thread, NULL);
    *slot = (struct slot){.pool = pool, .state = SLOT_STARTING};
    condition_init(&slot->changed);

    slot->has_thread = thread_start(&slot->thread, keep_slot, slot);
    if (slot->has_thread)
        return true;
    slot->state = SLOT_EMPTY;
    return fail_errno(error, "cannot start a thread for a worker");
}

static bool grow(struct pool *pool, cordon_error **error)
{
    const struct code_settings *settings = &pool->recipe.settings;
    while (count_used(pool) < settings->pool_max &&
           (count_coming(pool) < pool->waiters || count_used(pool) < settings->pool_min))
        if (!add_slot(pool, error))
            return false;
    return true;
}

static struct slot *lend_ready(struct pool *pool)
{
    for (struct slot *slot = pool->slots; slot < pool->slots + SLOT_LIMIT; slot++) {
        if (slot->state != SLOT_READY || slot->generation != pool->generation)
            continue;
        slot->state = worker_is_waiting(slot->worker) ? SLOT_LENT : SLOT_STARTING;
        if (slot->state == SLOT_LENT)
            return slot;
        pthread_cond_signal(&slot->changed);
    }
    return NULL;
}

static bool may_wait(struct pool *pool, int cancel_fd, int64_t deadline, cordon_error **error)
{
    if (pool->failure) {
        error_move(error, &pool->failure);
        return false;
    }
    if (!fd_wait(-1, 0, cancel_fd, 0) && errno == ECANCELED)
        return fail(error, ERROR_CANCELLED, "cancelled before the program started");
    /* A first start has bounds of its own, and may have to pull an image. */
    bool is_first_start = !pool->recipe.interpreter[0] && count_slots(pool, SLOT_STARTING) > 0;
    if (clock_now() < deadline || is_first_start)
        return grow(pool, error);
    error_set(error, ERROR_UNAVAILABLE, "no worker became free within 60 s");
    error_hint(error, "raise pool_max, or run fewer programs at once");
    error_mark_retryable(error);
    return false;
}

struct slot *pool_take(struct pool *pool, int cancel_fd, cordon_error **error)
{
    int64_t deadline = deadline_in(BUSY_TIMEOUT);
    struct slot *slot;
    pthread_mutex_lock(&pool->lock);
    pool->waiters++;
    while (!(slot = lend_ready(pool)) && may_wait(pool, cancel_fd, deadline, error))
        condition_wait_until(&pool->changed, &pool->lock, deadline_in(CANCEL_CHECK_INTERVAL));
    if (--pool->waiters == 0)
        error_clear(&pool->failure);
    if (slot)
        grow(pool, NULL);
    pthread_mutex_unlock(&pool->lock);
    return slot;
}

void pool_give_back(struct slot *slot)
{
    struct pool *pool = slot->pool;
    pthread_mutex_lock(&pool->lock);
    slot->state = SLOT_STARTING;
    pthread_cond_signal(&slot->changed);
    pthread_mutex_unlock(&pool->lock);
}

static void wake_slots(struct pool *pool)
{
    for (size_t i = 0; i < SLOT_LIMIT; i++)
        if (pool->slots[i].state == SLOT_READY)
            pthread_cond_signal(&pool->slots[i].changed);
}

bool pool_open(struct pool *pool, const struct worker_recipe *recipe, cordon_error **error)
{
    *pool = (struct pool){
        .lock = PTHREAD_MUTEX_INITIALIZER, .recipe = *recipe, .stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    condition_init(&pool->changed);
    return pool->stop_fd >= 0 || fail_errno(error, "cannot make an eventfd");
}

void pool_change(struct pool *pool, const struct code_settings *settings)
{
    pthread_mutex_lock(&pool->lock);
    const struct code_settings *old = &pool->recipe.settings;
    pool->generation += old->max_heap_size != settings->max_heap_size || old->timeout_ms < settings->timeout_ms ||
                        old->pool_idle_ms != settings->pool_idle_ms || old->pool_max > settings->pool_max;
    pool->recipe.settings = *settings;
    wake_slots(pool);
    pthread_mutex_unlock(&pool->lock);
}

void pool_report(struct pool *pool, const struct log *log)
{
    pthread_mutex_lock(&pool->lock);
    struct notices late = pool->late;
    pool->late = (struct notices){0};
    pthread_mutex_unlock(&pool->lock);
    list_each (notice, &late.list)
        log_line(log, notice->level, "%s", notice->text);
    arena_free(&late.arena);
}

void pool_close(struct pool *pool, const struct log *log)
{
    if (!pool->recipe.config)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->is_closing = true;
    eventfd_write(pool->stop_fd, 1);
    wake_slots(pool);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < SLOT_LIMIT; i++)
        if (pool->slots[i].has_thread)
            pthread_join(pool->slots[i].thread, NULL);
    close_fd(&pool->stop_fd);
    pool_report(pool, log);
}
