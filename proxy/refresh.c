#include "proxy/refresh.h"

#include "base/clock.h"
#include "base/text.h"
#include "proxy/inject.h"
#include "proxy/loop.h"
#include "wire/proxy_messages.h"

#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define SCRUBBED_VALUE_LIMIT 16 /* for each secret, beside its first; each one slows the scrubbing */
#define WAIT_TIMEOUT (5 * SECOND)
#define RETRY_INTERVAL (30 * SECOND)
#define MANAGER_TIMEOUT (10 * SECOND)

struct value {
    struct arena arena;
    struct patterns patterns;
    struct value *older;
};

struct source {
    struct credential *credential; /* NULL if the secret has no source */
    int socket;
    int64_t interval, due;
    bool is_asked;
    int64_t wait_deadline; /* while it is asked; 0 once requests no longer wait for the answer */
    struct value *newest;
};

static const struct credentials *credentials;
static void (*changed)(const struct patterns *patterns);
static struct source sources[SECRET_COUNT_LIMIT];
static LIST_HEAD(, refresh_wait) waits;

/* A token also ages while the machine sleeps, which the usual clock leaves out. */
static int64_t time_since_boot(void)
{
    struct timespec time = {0};
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static uint64_t bit_of(const struct source *source)
{
    return UINT64_C(1) << (source - sources);
}

void refresh_start(const struct credentials *given_credentials, void (*given_changed)(const struct patterns *patterns))
{
    credentials = given_credentials;
    changed = given_changed;
}

void refresh_cancel(struct refresh_wait *wait)
{
    if (wait->awaited)
        LIST_REMOVE(wait, others);
    wait->awaited = 0;
}

static void release(struct source *source)
{
    source->wait_deadline = 0;
    for (struct refresh_wait *wait = LIST_FIRST(&waits), *next; wait; wait = next) {
        next = LIST_NEXT(wait, others);
        if (wait->awaited != bit_of(source)) {
            wait->awaited &= ~bit_of(source);
            continue;
        }
        refresh_cancel(wait);
        wait->resume(wait->context);
    }
}

static void adopt(struct source *source, const struct credential *fresh)
{
    struct credential *current = source->credential;
    if (text_equal(fresh->value, current->value) && text_equal(fresh->key_id, current->key_id) &&
        text_equal(fresh->session_token, current->session_token))
        return;
    struct value *value = calloc(1, sizeof *value);
    if (!value)
        _exit(1);
    current->value = arena_copy(&value->arena, fresh->value);
    current->key_id = arena_copy(&value->arena, fresh->key_id);
    current->session_token = arena_copy(&value->arena, fresh->session_token);
    inject_add_patterns(&value->arena, current, &value->patterns);
    if (value->arena.failed)
        _exit(1);
    value->older = source->newest;
    source->newest = value;
    changed(&value->patterns);
}

static void read_answer(void *context, int fd, uint32_t events)
{
    (void)events;
    struct source *source = context;
    char byte;
    if (recv(fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN)
        return;
    auto_frame struct frame frame = frame_new(0, 0);
    struct credential fresh = {0};
    if (!frame_receive(fd, &frame, FRAME_LIMIT, deadline_in(MANAGER_TIMEOUT)))
        loop_close(&source->socket);
    else if (frame.type == PROXY_WARNING)
        frame_send(PROXY_CONTROL_FD, &frame, deadline_in(MANAGER_TIMEOUT));
    else
        settings_read_value(&frame, &fresh);

    bool is_fresh = fresh.value && frame_is_whole(&frame);
    if (is_fresh)
        adopt(source, &fresh);
    source->due = time_since_boot() + (is_fresh ? source->interval : MIN(source->interval, RETRY_INTERVAL));
    source->is_asked = false;
    release(source);
}

bool refresh_take_source(struct frame *frame)
{
    uint64_t place = frame_number(frame);
    int64_t interval = (int64_t)(frame_number(frame) & (INT64_MAX / 2));
    auto_close int socket = frame_take_fd(frame, 0, S_IFSOCK);
    if (!frame_is_whole(frame) || place >= MIN(credentials->count, COUNT_OF(sources)) || sources[place].credential)
        return false;
    struct source *source = &sources[place];
    *source =
        (struct source){&credentials->items[place], take_fd(&socket), interval, .due = time_since_boot() + interval};
    return loop_watch(source->socket, EPOLLIN, read_answer, source);
}

static void ask_if_due(struct source *source)
{
    if (source->is_asked || source->socket < 0 || time_since_boot() < source->due)
        return;
    auto_frame struct frame frame = frame_new(PROXY_WANTS_VALUE, 0);
    source->is_asked = frame_send(source->socket, &frame, deadline_in(MANAGER_TIMEOUT));
    source->wait_deadline = source->is_asked ? deadline_in(WAIT_TIMEOUT) : 0;
}

bool refresh_await(struct refresh_wait *wait, const struct request *request)
{
    if (wait->has_waited)
        return false;
    wait->has_waited = true;
    for (struct source *source = sources; source < sources + COUNT_OF(sources); source++) {
        if (!source->credential || !inject_is_usable(source->credential, request))
            continue;
        ask_if_due(source);
        wait->awaited |= source->wait_deadline ? bit_of(source) : 0;
    }
    if (wait->awaited)
        LIST_INSERT_HEAD(&waits, wait, others);
    return wait->awaited != 0;
}

void refresh_expire(int64_t now)
{
    for (struct source *source = sources; source < sources + COUNT_OF(sources); source++)
        if (source->wait_deadline && loop_has_expired(source->wait_deadline, now))
            release(source);
}

void refresh_add_patterns(struct arena *arena, struct patterns *patterns)
{
    for (const struct source *source = sources; source < sources + COUNT_OF(sources); source++) {
        const struct value *value = source->newest;
        for (size_t i = 0; value && i < SCRUBBED_VALUE_LIMIT; i++, value = value->older)
            list_each (pattern, &value->patterns)
                list_add(arena, patterns, *pattern);
    }
}

void refresh_collect(void)
{
    for (struct source *source = sources; source < sources + COUNT_OF(sources); source++) {
        struct value **link = &source->newest;
        for (size_t i = 0; *link && i < SCRUBBED_VALUE_LIMIT; i++)
            link = &(*link)->older;
        while (*link) {
            struct value *old = *link;
            *link = old->older;
            arena_free(&old->arena);
            free(old);
        }
    }
}
