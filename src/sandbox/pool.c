#include "sandbox/pool.h"

#include "base/fd.h"
#include "base/thread.h"
#include "policy/config_ahead.h"
#include "sandbox/spare.h"

#include <string.h>
#include <sys/eventfd.h>

#define THREAD_LIMIT 4
/* Opening a sandbox keeps two cores busy, so a short command gets this long to end first. */
#define REFILL_DELAY (10 * MILLISECOND)

struct sandbox_pool {
    size_t size;
    pid_t owner;   /* a child of fork has the descriptors too, and must leave the sandboxes alone */
    int cancel_fd; /* readable while the pool is being emptied */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct spare *spares; /* the newest first */
    pthread_t threads[THREAD_LIMIT];
    size_t thread_count;
    int64_t refill_at; /* no sandbox is opened before this */
    bool is_emptying;
    bool has_told_obstacle;
    cordon_error *failure; /* why the last sandbox could not be opened, until a caller has been told */
};

bool sandbox_pool_new(struct sandbox_pool **pool, const cordon_config *config, cordon_error **error)
{
    size_t size = config_pool_size(config);
    if (!size)
        return true;
    auto_close int cancel_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (cancel_fd < 0)
        return fail_errno(error, "cannot make the pool");
    if (!(*pool = malloc(sizeof **pool)))
        return fail_no_memory(error);
    **pool = (struct sandbox_pool){size, getpid(), take_fd(&cancel_fd), .lock = PTHREAD_MUTEX_INITIALIZER};
    condition_init(&(*pool)->changed);
    return true;
}

/* From here to place_orders, each function needs the lock. */

static void unlist(struct sandbox_pool *pool, const struct spare *spare)
{
    struct spare **entry = &pool->spares;
    while (*entry && *entry != spare)
        entry = &(*entry)->next;
    *entry = spare->next;
}

static void list(struct sandbox_pool *pool, struct spare *spare)
{
    spare->next = pool->spares;
    pool->spares = spare;
}

static bool is_wanted(const struct spare *spare)
{
    return spare->state != SPARE_RETIRED && !spare->is_unwanted;
}

static void retire(struct spare *spare)
{
    if (spare->state == SPARE_OPENING)
        spare->is_unwanted = true;
    else
        spare->state = SPARE_RETIRED;
}

static struct spare *find_in_state(const struct sandbox_pool *pool, enum spare_state state)
{
    struct spare *spare = pool->spares;
    while (spare && spare->state != state)
        spare = spare->next;
    return spare;
}

/* It gives up the lock, so the spare may be gone afterwards. */
static void announce(struct sandbox_pool *pool, const struct spare *spare)
{
    struct log log = *config_log(spare->config);
    char id[RUN_ID_SIZE];
    memcpy(id, spare->sandbox->instance.id, sizeof id);
    error_clear(&pool->failure);
    pthread_mutex_unlock(&pool->lock);
    log_debug(&log, "sandbox %s waits in the pool", id);
    pthread_mutex_lock(&pool->lock);
}

static void open_ordered(struct sandbox_pool *pool, struct spare *spare)
{
    auto_error cordon_error *error = NULL;
    spare->state = SPARE_OPENING;
    pthread_mutex_unlock(&pool->lock);
    bool is_open = spare_open(spare, pool->cancel_fd, &error);
    pthread_mutex_lock(&pool->lock);
    bool is_unwanted = spare->is_unwanted;
    spare->state = is_open && !is_unwanted ? SPARE_READY : SPARE_RETIRED;
    if (spare->state == SPARE_READY)
        announce(pool, spare);
    if (is_open || is_unwanted)
        return;
    /* The other orders would fail alike. Only a call orders more, so a pool that cannot be filled costs nothing. */
    error_move(&pool->failure, &error);
    for (struct spare *other = pool->spares; other; other = other->next)
        if (other->state == SPARE_ORDERED)
            retire(other);
}

/* Closing comes first, so that no more than size sandboxes stand beside those that the threads are busy with. */
static void *work(void *context)
{
    struct sandbox_pool *pool = context;
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        struct spare *retired = find_in_state(pool, SPARE_RETIRED);
        struct spare *ordered = find_in_state(pool, SPARE_ORDERED);
        if (retired) {
            unlist(pool, retired);
            pthread_mutex_unlock(&pool->lock);
            spare_free(retired);
            pthread_mutex_lock(&pool->lock);
        } else if (ordered && clock_now() < pool->refill_at) {
            condition_wait_until(&pool->changed, &pool->lock, pool->refill_at);
        } else if (ordered) {
            open_ordered(pool, ordered);
        } else if (pool->is_emptying) {
            break;
        } else {
            pthread_cond_wait(&pool->changed, &pool->lock);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* With must_add, a full pool gives up its oldest sandbox that was made for another kind of call. */
static void place_orders(struct sandbox_pool *pool, const struct order *order, const struct policy *wanted,
                         bool must_add)
{
    while (!pool->is_emptying && pool->thread_count < pool->size && pool->thread_count < THREAD_LIMIT &&
           thread_start(&pool->threads[pool->thread_count], work, pool))
        pool->thread_count++;
    if (pool->is_emptying || !pool->thread_count)
        return;
    size_t count = 0;
    struct spare *oldest_other = NULL;
    for (struct spare *spare = pool->spares; spare; spare = spare->next) {
        count += is_wanted(spare);
        if (must_add && is_wanted(spare) && !spare_is_for(spare, order, wanted))
            oldest_other = spare;
    }
    if (count >= pool->size && oldest_other) {
        retire(oldest_other);
        count--;
    }
    for (struct spare *spare; count < pool->size && (spare = spare_new(order, wanted)); count++)
        list(pool, spare);
    pthread_cond_broadcast(&pool->changed);
}

/* A policy that is refused is left to the caller, who meets the same refusal and records it. */
static bool can_serve(struct sandbox_pool *pool, const struct order *order, struct sandbox *wanted)
{
    if (!spare_resolve(wanted, order))
        return false;
    const char *obstacle = spare_obstacle(&wanted->policy);
    pthread_mutex_lock(&pool->lock);
    bool is_news = obstacle && !pool->has_told_obstacle;
    pool->has_told_obstacle |= is_news;
    pthread_mutex_unlock(&pool->lock);
    if (is_news)
        log_warning(config_log(order->config), "--pool keeps no sandbox ready with %s", obstacle);
    return !obstacle;
}

void sandbox_pool_fill(struct sandbox_pool *pool, const struct order *order)
{
    if (!pool || pool->owner != getpid())
        return;
    auto_sandbox struct sandbox wanted = {0};
    if (!can_serve(pool, order, &wanted))
        return;
    pthread_mutex_lock(&pool->lock);
    place_orders(pool, order, &wanted.policy, false);
    pthread_mutex_unlock(&pool->lock);
}

static struct spare *take_newest(struct sandbox_pool *pool, const struct order *order, const struct policy *wanted)
{
    pthread_mutex_lock(&pool->lock);
    struct spare *spare = pool->spares;
    while (spare && (spare->state != SPARE_READY || !spare_is_for(spare, order, wanted)))
        spare = spare->next;
    if (spare)
        unlist(pool, spare);
    pthread_mutex_unlock(&pool->lock);
    return spare;
}

struct sandbox *sandbox_pool_take(struct sandbox_pool *pool, const struct order *order)
{
    if (!pool || pool->owner != getpid())
        return NULL;
    auto_sandbox struct sandbox wanted = {0};
    auto_error cordon_error *failure = NULL;
    if (!can_serve(pool, order, &wanted))
        return NULL;
    struct spare *spare = take_newest(pool, order, &wanted.policy);
    bool is_stale = spare && !spare_is_fresh(spare, order, &wanted);
    struct sandbox *sandbox = spare && !is_stale ? spare_hand_over(spare, order) : NULL;

    pthread_mutex_lock(&pool->lock);
    if (spare && !sandbox && (pool->is_emptying || !pool->thread_count))
        spare_free(spare);
    else if (spare && !sandbox)
        list(pool, spare);
    /* What has outdated the newest has outdated the older ones too. */
    for (struct spare *other = pool->spares; is_stale && other; other = other->next)
        if (other->state == SPARE_READY && spare_is_for(other, order, &wanted.policy))
            retire(other);
    /* Under steady calls, orders that already wait are not put off again. */
    if (sandbox && !order->is_long_lived && !find_in_state(pool, SPARE_ORDERED))
        pool->refill_at = deadline_in(REFILL_DELAY);
    place_orders(pool, order, &wanted.policy, !spare);
    if (!spare)
        failure = take(pool->failure);
    pthread_mutex_unlock(&pool->lock);

    if (is_stale)
        log_debug(config_log(order->config), "the ready sandbox has ended, or its plan or files have changed");
    if (failure)
        error_prefix(&failure, "the pool could not open a sandbox ahead");
    log_error(config_log(order->config), failure);
    return sandbox;
}

bool sandbox_pool_retire(struct sandbox_pool *pool, struct sandbox *sandbox)
{
    struct spare *spare = pool->owner == getpid() ? malloc(sizeof *spare) : NULL;
    if (!spare)
        return false;
    *spare = (struct spare){.config = sandbox->config, .sandbox = sandbox, .state = SPARE_RETIRED};
    pthread_mutex_lock(&pool->lock);
    bool is_taken = !pool->is_emptying && pool->thread_count;
    if (is_taken)
        list(pool, spare);
    else
        free(spare);
    pool->refill_at = 0;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->changed);
    return is_taken;
}

void sandbox_pool_empty(struct sandbox_pool *pool)
{
    if (!pool || pool->owner != getpid())
        return;
    pthread_mutex_lock(&pool->lock);
    while (pool->is_emptying)
        pthread_cond_wait(&pool->changed, &pool->lock);
    pool->is_emptying = true;
    for (struct spare *spare = pool->spares; spare; spare = spare->next)
        retire(spare);
    eventfd_write(pool->cancel_fd, 1);
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);

    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);

    pthread_mutex_lock(&pool->lock);
    eventfd_read(pool->cancel_fd, &(eventfd_t){0});
    error_clear(&pool->failure);
    pool->thread_count = 0;
    pool->is_emptying = false;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

void sandbox_pool_free(struct sandbox_pool *pool)
{
    sandbox_pool_empty(pool);
    if (pool)
        close_fd(&pool->cancel_fd);
    free(pool);
}
