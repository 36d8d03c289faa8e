#include "http/e2b/file_call.h"

#include "base/path.h"
#include "base/text.h"
#include "http/e2b/connect.h"
#include "sandbox/handle.h"

#define BASE_HOME "/home/user"

static struct file_call *call_of(struct tenant *tenant)
{
    return (struct file_call *)((char *)tenant - offsetof(struct file_call, tenant));
}

static void tell_gone(struct file_call *call)
{
    auto_error cordon_error *error = NULL;
    error_set(&error, ERROR_UNAVAILABLE, "The sandbox was not found: it has %s",
              call->guest->state == GUEST_PAUSED ? "been paused" : "ended");
    if (!call->is_over)
        call->steps->on_done(call, error);
    file_call_end(call);
}

static void evict(struct tenant *tenant)
{
    if (!call_of(tenant)->is_busy)
        tell_gone(call_of(tenant));
}

static void end_with_request(struct http_request *request)
{
    file_call_end(request->state);
}

void *file_call_open(struct http_request *request, const char *user, size_t size, const struct file_steps *steps)
{
    struct file_call *call = calloc(1, size);
    if (!call) {
        reply_error(request, 500, "the server is out of memory");
        return NULL;
    }
    *call = (struct file_call){
        .steps = steps, .guest = request->guest, .helper = NO_LINK, .tenant = {.kind = steps, .on_end = evict}};
    if (!guest_join(call->guest, &call->tenant)) {
        reply_error(request, 502, "The sandbox was not found: %s", call->guest->id);
        free(call);
        return NULL;
    }
    user = guest_user(call->guest, user && *user ? user : NULL);
    call->user = user ? arena_copy(&call->arena, user) : "";
    call->request = request_hold(request);
    request->state = call;
    request->on_close = end_with_request;
    return call;
}

static bool take_helper(struct file_call *call, cordon_error **error)
{
    cordon_sandbox *sandbox = call->guest->sandbox;
    if (!arena_check(&call->arena, error) || !sandbox->calls->take_helper(sandbox, &call->helper, error))
        return false;
    call->is_taken = call->is_lent = true;
    /* The server's own umask is no business of the client's. */
    static const struct caller client = {.umask = 022, .has_umask = true};
    call->helper.caller = &client;
    call->home = BASE_HOME;
    return !call->guest->spec.template.image ||
           link_file_user(&call->helper, call->user, &call->arena, &call->home, error);
}

static bool run_step(void *context, cordon_error **error)
{
    struct file_call *call = context;
    bool is_done = (call->is_taken || take_helper(call, error)) && call->steps->work(call, error);
    if (!is_done && *error && (*error)->code == ERROR_PROTOCOL)
        link_close(&call->helper);
    return is_done;
}

static bool return_helper(void *context, cordon_error **error)
{
    (void)error;
    struct file_call *call = context;
    cordon_sandbox *sandbox = call->guest->sandbox;
    if (!call->is_lent) {
        link_close(&call->helper);
        return true;
    }
    const char *home = NULL;
    bool is_clean = !call->has_open_file && call->helper.fd >= 0 &&
                    (!*call->user || link_file_user(&call->helper, "", &call->arena, &home, NULL));
    sandbox->calls->give_helper(sandbox, &call->helper, is_clean);
    return true;
}

static void free_call(void *context, const cordon_error *error)
{
    (void)error;
    struct file_call *call = context;
    if (call->steps->on_free)
        call->steps->on_free(call);
    file_call_detach(call);
    guest_leave(call->guest, &call->tenant);
    arena_free(&call->arena);
    free(call);
}

static void close_call(struct file_call *call)
{
    call->is_busy = true;
    /* A paused sandbox's helpers would not answer. */
    call->has_open_file |= call->guest->state != GUEST_RUNNING;
    call->job = (struct job){return_helper, free_call, .context = call, .group = call->guest};
    job_submit(&call->job, JOB_QUICK);
}

static void finish_step(void *context, const cordon_error *error)
{
    struct file_call *call = context;
    call->is_busy = false;
    if (call->is_over)
        close_call(call);
    else if (call->tenant.is_told)
        tell_gone(call);
    else
        call->steps->on_done(call, error);
}

static bool refuse_step(void *context, cordon_error **error)
{
    (void)context;
    return fail(error, ERROR_UNAVAILABLE, "The sandbox was not found: it is not running");
}

void file_call_step(struct file_call *call)
{
    if (call->is_busy || call->is_over)
        return;
    call->is_busy = true;
    call->job = (struct job){call->guest->state == GUEST_RUNNING ? run_step : refuse_step, finish_step, .context = call,
                             .group = call->guest};
    job_submit(&call->job, JOB_QUICK);
}

void file_call_end(struct file_call *call)
{
    bool may_close = !call->is_over && !call->is_busy;
    call->is_over = true;
    if (may_close)
        close_call(call);
}

void file_call_detach(struct file_call *call)
{
    struct http_request *request = take(call->request);
    if (!request)
        return;
    request->on_body = request->on_drain = request->on_close = NULL;
    request_release(request);
}

struct file_call *file_call_next(struct guest *guest, const struct file_steps *steps, struct file_call *previous)
{
    struct tenant *tenant = previous ? LIST_NEXT(&previous->tenant, others) : LIST_FIRST(&guest->tenants);
    while (tenant && (tenant->kind != steps || call_of(tenant)->is_over))
        tenant = LIST_NEXT(tenant, others);
    return tenant ? call_of(tenant) : NULL;
}

const char *file_call_path(struct file_call *call, struct arena *arena, const char *path, cordon_error **error)
{
    const char *home = call->home[0] == '/' ? call->home : "/";
    if (!*path && call->guest->spec.template.directory)
        path = call->guest->spec.template.directory;
    if (path[0] == '~' && path[1] && path[1] != '/') {
        (void)fail_with_hint(error, ERROR_INVALID, "give the whole path, or put ./ before it",
                             "%s: ~ stands only for the user's own home", path);
        return NULL;
    }
    const char *whole = path_join(arena, home, path[0] == '~' ? arena_format(arena, ".%s", path + 1) : path);
    return arena_check(arena, error) ? whole : NULL;
}

void file_call_keep_helper(struct file_call *call)
{
    cordon_sandbox *sandbox = call->guest->sandbox;
    sandbox->calls->give_helper(sandbox, &NO_LINK, true);
    call->is_lent = false;
}

bool file_call_fail(cordon_error **error, const char *verb, const char *path)
{
    int number = *error ? (*error)->number : 0;
    if (number == EROFS)
        error_hint(error, "only " BASE_HOME " and /tmp can be changed, unless the template has an image");
    if (number == EACCES || number == EPERM)
        error_hint(error, "%s",
                   text_after(path, "/proc/") ? "use a command for what is in /proc"
                                              : "in a template with an image, pass user=\"root\"");
    if (number == EISDIR || number == ENOTDIR || number == EINVAL || number == ENAMETOOLONG || number == ELOOP)
        (*error)->code = ERROR_INVALID;
    handle_name_failure(error, verb, path);
    return false;
}

void file_call_reply_failure(struct file_call *call, const cordon_error *error)
{
    int number = error->number;
    unsigned status = number == ENOENT                                              ? 404
                      : number == ENOSPC || number == EDQUOT || number == EFBIG     ? 507
                      : number == EACCES || number == EPERM || number == EROFS      ? 403
                      : call->guest->state != GUEST_RUNNING || call->tenant.is_told ? 502
                                                                                    : 0;
    if (status)
        reply_error(call->request, status, "%s%s%s", error->message, error->hint[0] ? "; " : "", error->hint);
    else
        reply_failure(call->request, error);
}

const char *file_call_argument(struct http_request *request, json_object *message, const char *key)
{
    json_object *value = json_get(message, key);
    const char *text = value ? json_get_text(message, key) : "";
    if (text && strlen(text) == (size_t)json_object_get_string_len(value))
        return text;
    connect_error(request, "invalid_argument", "the %s is not text, or holds a NUL", key);
    return NULL;
}
