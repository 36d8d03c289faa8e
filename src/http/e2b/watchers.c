/* Watching a folder: as a stream, or through a watcher that the client polls. */
#include "base/text.h"
#include "http/e2b/connect.h"
#include "http/e2b/file_call.h"
#include "http/e2b/routes.h"
#include "http/e2b/watched_tree.h"
#include "http/program/settings.h"

/* Each takes a process and an inotify instance, of which the kernel gives a user 128 by default. */
#define WATCHER_LIMIT 16
#define KEEPALIVE_INTERVAL (30 * SECOND)

struct watcher {
    struct file_call call;
    struct watched_tree tree;
    struct fd_watch bell;
    json_object *events; /* of the last step */
    bool has_more, has_started, is_stream;
    struct timer keepalive;

    char id[17];
    struct buffer unread;       /* JSON objects, with commas between them */
    struct http_request *asker; /* held */
    bool step_is_older;         /* than the asker's request, so it may miss something */
    cordon_error *failure;      /* for the next who asks */
};

static bool open_tree(struct watcher *watcher, cordon_error **error)
{
    struct file_call *call = &watcher->call;
    if (!(watcher->tree.root = file_call_path(call, &call->arena, watcher->tree.root, error)))
        return false;
    file_call_keep_helper(call);
    watcher->bell.fd = link_file_open_watches(&call->helper, error);
    if (watcher->bell.fd < 0 && *error && (*error)->number == EMFILE) {
        error_clear(error);
        return fail_with_hint(error, ERROR_EXCEEDED, "stop one, or raise the sysctl fs.inotify.max_user_instances",
                              "the kernel allows no more watchers");
    }
    return watcher->bell.fd >= 0 &&
           (watched_tree_open(&watcher->tree, error) || file_call_fail(error, "watch", watcher->tree.root));
}

static bool look(struct file_call *call, cordon_error **error)
{
    struct watcher *watcher = (struct watcher *)call;
    json_object_put(watcher->events);
    if (!(watcher->events = json_object_new_array()))
        return fail_no_memory(error);
    return (watcher->bell.fd >= 0 || open_tree(watcher, error)) &&
           (watched_tree_step(&watcher->tree, watcher->events, &watcher->has_more, error) ||
            file_call_fail(error, "watch", watcher->tree.root));
}

static void begin_step(struct watcher *watcher)
{
    struct file_call *call = &watcher->call;
    if (call->is_busy || call->is_over)
        return;
    watch_set(&watcher->bell, 0);
    if (call->guest->state == GUEST_RUNNING && !(watcher->is_stream && reply_is_full(call->request)))
        file_call_step(call);
}

static void hear_bell(void *context, uint32_t events)
{
    (void)events;
    struct watcher *watcher = context;
    char rings[64];
    watch_set(&watcher->bell, 0);
    if (read(watcher->bell.fd, rings, sizeof rings) == 0 && !watcher->call.is_busy)
        link_close(&watcher->call.helper);
    begin_step(watcher);
}

static void send_member(struct watcher *watcher, const char *key, json_object *value)
{
    bool failed = false;
    json_object *message = json_object_new_object();
    json_put(&failed, message, key, value);
    connect_send(watcher->call.request, message);
}

/* When the client has taken it, there is a step, which also takes up the work again after a pause. */
static void keep_alive(void *context)
{
    struct watcher *watcher = context;
    send_member(watcher, "keepalive", json_object_new_object());
    timer_set(&watcher->keepalive, deadline_in(KEEPALIVE_INTERVAL));
}

static void go_on(struct http_request *request)
{
    struct watcher *watcher = request->state;
    if (!watcher->bell.events)
        begin_step(watcher);
}

static void announce(struct watcher *watcher)
{
    struct http_request *request = watcher->call.request;
    watcher->has_started = true;
    if (watcher->is_stream) {
        connect_stream(request);
        send_member(watcher, "start", json_object_new_object());
        request->on_drain = go_on;
        timer_set(&watcher->keepalive, deadline_in(KEEPALIVE_INTERVAL));
        return;
    }
    bool failed = false;
    json_object *body = json_object_new_object();
    json_put_text(&failed, body, "watcherId", watcher->id);
    reply_json(request, 200, body, failed);
    file_call_detach(&watcher->call);
}

static void answer(struct watcher *watcher)
{
    struct http_request *request = take(watcher->asker);
    if (watcher->failure) {
        connect_failure(request, watcher->failure);
        file_call_end(&watcher->call);
    } else if (request->connection) {
        const char *text = arena_format(&request->arena, "{\"events\":[%s]}", buffer_text(&watcher->unread));
        reply_bytes(request, 200, "application/json", text, strlen(text));
        buffer_clear(&watcher->unread);
    }
    request_release(request);
}

static void pass_on(struct watcher *watcher)
{
    for (size_t i = 0; i < json_length(watcher->events); i++) {
        json_object *event = json_object_array_get_idx(watcher->events, i);
        const char *text = watcher->is_stream ? NULL : json_text(event);
        if (watcher->is_stream)
            send_member(watcher, "filesystem", json_object_get(event));
        else if (!text || !buffer_format(&watcher->unread, "%s%s", watcher->unread.length ? "," : "", text))
            (void)fail_with_hint(&watcher->failure, ERROR_EXCEEDED, "watch again, and ask for events more often",
                                 "the events that nobody asked for passed the server's --max-buffered");
    }
    json_object_put(take(watcher->events));
}

static void finish_look(struct file_call *call, const cordon_error *error)
{
    struct watcher *watcher = (struct watcher *)call;
    if (error && call->request) {
        connect_failure(call->request, error);
        file_call_end(call);
        return;
    }
    if (error) {
        error_copy(&watcher->failure, error);
    } else {
        /* Nothing is read from inotify, and so there are no events, until every folder is watched. */
        if (!watcher->has_started && (!watcher->has_more || json_length(watcher->events)))
            announce(watcher);
        pass_on(watcher);
    }
    bool needs_step = watcher->has_more || watcher->step_is_older;
    if (watcher->asker && (watcher->failure || !watcher->step_is_older))
        answer(watcher);
    watcher->step_is_older = false;
    if (watcher->failure) {
        watch_set(&watcher->bell, 0);
        link_close(&call->helper);
    } else if (needs_step) {
        begin_step(watcher);
    } else {
        watch_set(&watcher->bell, EPOLLIN);
    }
}

static void free_watcher(struct file_call *call)
{
    struct watcher *watcher = (struct watcher *)call;
    if (watcher->asker)
        answer(watcher);
    watch_set(&watcher->bell, 0);
    close_fd(&watcher->bell.fd);
    timer_set(&watcher->keepalive, NO_DEADLINE);
    watched_tree_free(&watcher->tree);
    json_object_put(watcher->events);
    buffer_free(&watcher->unread);
    error_clear(&watcher->failure);
}

static const struct file_steps steps = {look, finish_look, free_watcher};

static void start(struct http_request *request, json_object *message, bool is_stream)
{
    size_t count = 0;
    for (struct file_call *call = NULL; (call = file_call_next(request->guest, &steps, call));)
        count++;
    if (count >= WATCHER_LIMIT) {
        connect_error(request, "resource_exhausted", "a sandbox may have %d watchers; stop one first", WATCHER_LIMIT);
        return;
    }
    const char *path = file_call_argument(request, message, "path");
    struct watcher *watcher = path ? file_call_open(request, connect_user(request), sizeof *watcher, &steps) : NULL;
    if (!watcher)
        return;
    watcher->tree = (struct watched_tree){&watcher->call.helper, arena_copy(&watcher->call.arena, path),
                                          .is_recursive = json_get_bool(message, "recursive"),
                                          .has_entries = json_get_bool(message, "includeEntry")};
    watcher->bell = (struct fd_watch){-1, hear_bell, .context = watcher};
    watcher->keepalive = (struct timer){keep_alive, .context = watcher};
    watcher->unread = BUFFER_UP_TO(settings.max_buffered);
    watcher->is_stream = is_stream;
    if (text_random(watcher->id, sizeof watcher->id))
        file_call_step(&watcher->call);
    else
        connect_error(request, "internal", "cannot make the watcher's id");
}

static void watch_folder(struct http_request *request)
{
    bool is_bad = false;
    auto_json json_object *message = connect_take(request, &is_bad);
    if (message)
        start(request, message, true);
    else
        connect_error(request, "invalid_argument", "the body is not a Connect frame of JSON");
}

static void create_watcher(struct http_request *request)
{
    start(request, request->json, false);
}

static struct watcher *find_watcher(struct http_request *request)
{
    const char *id = json_get_text(request->json, "watcherId");
    for (struct file_call *call = NULL; id && (call = file_call_next(request->guest, &steps, call));)
        if (!call->request && text_equal(((struct watcher *)call)->id, id))
            return (struct watcher *)call;
    connect_error(request, "not_found", "watcher with id %s not found", id ? id : "");
    return NULL;
}

/* It asks the sandbox first, so that the answer has all that happened before the request. */
static void get_events(struct http_request *request)
{
    struct watcher *watcher = find_watcher(request);
    if (!watcher)
        return;
    if (watcher->asker)
        answer(watcher);
    watcher->asker = request_hold(request);
    watcher->step_is_older = watcher->call.is_busy;
    if (watcher->failure)
        answer(watcher);
    else
        begin_step(watcher);
}

static void remove_watcher(struct http_request *request)
{
    struct watcher *watcher = find_watcher(request);
    if (!watcher)
        return;
    file_call_end(&watcher->call);
    reply_json(request, 200, json_object_new_object(), false);
}

const struct http_route watcher_routes[] = {
    {ENVD_PORT, "POST", "/filesystem.Filesystem/WatchDir", ACCESS_TOKEN, BODY_WHOLE, watch_folder},
    {ENVD_PORT, "POST", "/filesystem.Filesystem/CreateWatcher", ACCESS_TOKEN, BODY_JSON, create_watcher},
    {ENVD_PORT, "POST", "/filesystem.Filesystem/GetWatcherEvents", ACCESS_TOKEN, BODY_JSON, get_events},
    {ENVD_PORT, "POST", "/filesystem.Filesystem/RemoveWatcher", ACCESS_TOKEN, BODY_JSON, remove_watcher},
    {0},
};
