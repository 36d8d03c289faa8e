#include "code/session.h"

#include "base/sigpipe.h"
#include "base/text.h"
#include "code/screen.h"

#include <sys/eventfd.h>

#define WAITING_LIMIT ((size_t)256 << 20)
#define FAILURE_LIMIT 2048
#define CODE_SIZE 32

struct cordon_call {
    cordon_call *next;
    struct session *session;
    struct catalog_tool tool;
    uint64_t id;
    size_t size;
    const char *arguments;
    bool is_settled;
    char code[CODE_SIZE]; /* "" for an answer */
    struct buffer reply;
    char name[];
};

static void enqueue(struct call_queue *queue, cordon_call *call)
{
    call->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = call;
    queue->last = call;
}

static cordon_call *dequeue(struct call_queue *queue)
{
    cordon_call *call = queue->first;
    if (call)
        queue->first = call->next;
    return call;
}

struct session *session_new(struct thread_pool *thread_pool, cordon_error **error)
{
    auto_close int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct session *session = wake_fd < 0 ? NULL : malloc(sizeof *session);
    if (!session) {
        error_set_errno(error, "cannot prepare the program's run");
        return NULL;
    }
    *session = (struct session){.thread_pool = thread_pool,
                                .wake_fd = take_fd(&wake_fd),
                                .holders = 1,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .to_worker = -1};
    return session;
}

static void let_go(struct session *session)
{
    if (--session->holders == 0)
        free(session);
}

static void call_free(cordon_call *call)
{
    let_go(call->session);
    buffer_free(&call->reply);
    free(call);
}

/* A worker that has gone must not raise SIGPIPE in the host program. */
static ssize_t write_quietly(int fd, const char *bytes, size_t length)
{
    auto_sigpipe struct sigpipe_mask mask = sigpipe_block();
    return write(fd, bytes, length);
}

bool session_flush(struct session *session)
{
    struct buffer *out = &session->router.out;
    if (session->router.ending || session->sent == out->length)
        return false;
    ssize_t written = write_quietly(session->to_worker, out->bytes + session->sent, out->length - session->sent);
    if (written >= 0)
        session->sent += (size_t)written;
    else if (errno != EAGAIN && errno != EINTR)
        session->sent = out->length;
    if (session->sent > out->length / 2) {
        buffer_consume(out, session->sent);
        session->sent = 0;
    }
    return session->sent < out->length;
}

static void add_spare(struct thread_pool *thread_pool)
{
    pthread_mutex_lock(&thread_pool->lock);
    thread_pool->spare++;
    pthread_mutex_unlock(&thread_pool->lock);
}

/* Returns the session's next call, which takes over this one's thread; or NULL. */
static cordon_call *carry_out(cordon_call *call)
{
    struct session *session = call->session;
    if (!session->is_over)
        call->tool.callback(call->tool.context, call);
    cordon_call_fail(call, "INTERNAL", "the tool returned without an answer");

    cordon_call *next = NULL;
    pthread_mutex_lock(&session->lock);
    if (!session->is_over && (next = dequeue(&session->waiting)))
        session->waiting_bytes -= next->size;
    /* Done before the answer is sent, so that the program's next call can reuse this thread. */
    if (!next) {
        session->running--;
        add_spare(session->thread_pool);
    }
    if (!session->is_over) {
        struct router *router = &session->router;
        if (call->code[0])
            router_refuse(router, call->id, !call->tool.name, call->code, buffer_text(&call->reply));
        else
            router_answer(router, call->id, !call->tool.name, (struct span){call->reply.bytes, call->reply.length});
        if (session_flush(session) || router->ending)
            eventfd_write(session->wake_fd, 1);
    }
    pthread_mutex_unlock(&session->lock);
    call_free(call);
    return next;
}

static void *serve_calls(void *context)
{
    struct thread_pool *thread_pool = context;
    for (;;) {
        pthread_mutex_lock(&thread_pool->lock);
        while (!thread_pool->queue.first && !thread_pool->is_closing)
            pthread_cond_wait(&thread_pool->has_work, &thread_pool->lock);
        cordon_call *call = dequeue(&thread_pool->queue);
        pthread_mutex_unlock(&thread_pool->lock);
        if (!call)
            return NULL;
        while (call)
            call = carry_out(call);
    }
}

static bool thread_pool_take(struct thread_pool *thread_pool, cordon_call *call)
{
    pthread_mutex_lock(&thread_pool->lock);
    if (thread_pool->spare == 0 && thread_pool->count < THREAD_POOL_LIMIT &&
        pthread_create(&thread_pool->threads[thread_pool->count], NULL, serve_calls, thread_pool) == 0) {
        thread_pool->count++;
        thread_pool->spare++;
    }
    bool has_thread = thread_pool->spare > 0;
    if (has_thread) {
        thread_pool->spare--;
        enqueue(&thread_pool->queue, call);
    }
    pthread_mutex_unlock(&thread_pool->lock);
    pthread_cond_signal(&thread_pool->has_work);
    return has_thread;
}

void thread_pool_close(struct thread_pool *thread_pool)
{
    pthread_mutex_lock(&thread_pool->lock);
    thread_pool->is_closing = true;
    pthread_cond_broadcast(&thread_pool->has_work);
    pthread_mutex_unlock(&thread_pool->lock);
    for (size_t i = 0; i < thread_pool->count; i++)
        pthread_join(thread_pool->threads[i], NULL);
}

void session_dispatch(struct session *session, const struct routed_call *routed)
{
    struct router *router = &session->router;
    size_t name_size = strlen(routed->name) + 1;
    size_t size = sizeof(cordon_call) + name_size + routed->arguments.length + 1;
    cordon_call *call = session->waiting_bytes + size <= WAITING_LIMIT ? calloc(1, size) : NULL;
    if (!call) {
        router_refuse(router, routed->id, routed->is_resource, "RATE_LIMIT", "too many calls are waiting");
        return;
    }
    *call = (cordon_call){.session = session,
                          .tool = *routed->tool,
                          .id = routed->id,
                          .size = size,
                          .arguments = call->name + name_size,
                          .reply = BUFFER_UP_TO(code_settings_frame_limit(&router->settings))};
    memcpy(call->name, routed->name, name_size);
    memcpy(call->name + name_size, routed->arguments.bytes, routed->arguments.length);
    session->holders++;
    if (session->running >= router->settings.max_parallel) {
        session->waiting_bytes += size;
        enqueue(&session->waiting, call);
    } else if (thread_pool_take(session->thread_pool, call)) {
        session->running++;
    } else {
        router_refuse(router, routed->id, routed->is_resource, "RATE_LIMIT", "too many calls are in progress");
        call_free(call);
    }
}

void session_end(struct session *session)
{
    pthread_mutex_lock(&session->lock);
    session->is_over = true;
    session->to_worker = -1;
    struct call_queue waiting = session->waiting;
    session->waiting = (struct call_queue){0};
    pthread_mutex_unlock(&session->lock);
    for (cordon_call *call; (call = dequeue(&waiting));)
        call_free(call);
}

void session_release(struct session *session)
{
    router_free(&session->router);
    close_fd(&session->wake_fd);
    let_go(session);
}

const char *cordon_call_server(const cordon_call *call)
{
    return call->tool.server;
}

const char *cordon_call_name(const cordon_call *call)
{
    return call->name;
}

const char *cordon_call_arguments(const cordon_call *call)
{
    return call->arguments;
}

bool cordon_call_is_abandoned(const cordon_call *call)
{
    return call->session->is_over;
}

void cordon_call_answer(cordon_call *call, const char *json)
{
    if (call->is_settled)
        return;
    json = json ? json : "null";
    struct span value = span_check(json, strlen(json), SPAN_DEPTH_LIMIT);
    if (!value.bytes)
        cordon_call_fail(call, "INTERNAL", "the tool's answer is not JSON at most 200 deep");
    else if (!buffer_append(&call->reply, value.bytes, value.length))
        cordon_call_fail(call, "TOOL_ERROR", "the answer is larger than max_ipc_message_size");
    call->is_settled = true;
}

void cordon_call_fail(cordon_call *call, const char *code, const char *message)
{
    if (call->is_settled)
        return;
    char start[FAILURE_LIMIT];
    call->is_settled = true;
    text_format(call->code, sizeof call->code, "%s", code && code[0] ? code : "TOOL_ERROR");
    text_format(start, sizeof start, "%s", message ? message : "the tool failed");
    buffer_clear(&call->reply);
    screen_message(start, &call->reply);
}
