#include "backend/docker/container.h"

#include "backend/docker/attach.h"
#include "backend/docker/layout.h"
#include "base/text.h"
#include "wire/messages.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define EXIT_TIMEOUT (5 * SECOND)
#define REMOVE_TIMEOUT (15 * SECOND)

static const char *path_of(const struct container *container, const char *rest)
{
    return arena_format(container->engine->arena, "/containers/%s%s", container->name, rest);
}

static bool request_creation(struct container *container, json_object *spec, struct call *call, cordon_error **error)
{
    *call = (struct call){.purpose = "create the container",
                          .method = "POST",
                          .path = arena_format(container->engine->arena, "/containers/create?name=%s", container->name),
                          .json = spec,
                          .grace = CHANGE_GRACE};
    container->may_exist = true;
    return engine_call(container->engine, call, error);
}

bool container_create(struct container *container, json_object *spec, const struct image *bare, cordon_error **error)
{
    auto_call struct call call = {0};
    if (!request_creation(container, spec, &call, error))
        return false;
    if (call.status == 404 && bare) {
        call_free(&call);
        if (!bare_image_import(container->engine, bare, error) || !request_creation(container, spec, &call, error))
            return false;
    }
    if (call_succeeded(&call, error))
        return true;
    if (strcasestr(call_message(&call), "runtime"))
        error_hint(error, "pass --runtime a name that `docker info` lists");
    else if (strcasestr(call_message(&call), "memory limit"))
        error_hint(error, "pass a larger --memory");
    else if (failure_cause(call_message(&call)) == CAUSE_NOT_LOCAL)
        error_hint(error, "this engine does not see this machine's files, so an image is required: pass --image");
    return false;
}

/*
 * The folder is reached through its descriptor, because a socket's address is far shorter than a path may be.
 * Any uid may connect: on the host, only the caller can enter the run's folder above it.
 */
static int listen_in(int folder)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    text_format(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d/" LINK_SOCKET_NAME, folder);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool ok = fd >= 0 && bind(fd, (const struct sockaddr *)&address, sizeof address) == 0 &&
              fchmodat(folder, LINK_SOCKET_NAME, 0666, 0) == 0 && listen(fd, 1) == 0;
    return ok ? take_fd(&fd) : -1;
}

static void report_early_end(const struct call *attach, cordon_error **error)
{
    char said[ERROR_TEXT_LIMIT] = "";
    attach_demux(&(struct demux){0}, attach->body.bytes, attach->body.length, NULL, said, sizeof said);
    for (size_t end = strlen(said); end > 0 && said[end - 1] == '\n';)
        said[--end] = '\0';
    error_set(error, ERROR_ENGINE, "the container ended before cordon-init connected%s%s", said[0] ? ": " : "", said);
    error_hint(error,
               "an image is required (--image) unless the engine and its runtime share this machine's kernel and "
               "files; and the limits must leave room to start");
    if (strstr(said, INIT_NO_LINK_TAG))
        error_set_cause(error, CAUSE_NOT_LOCAL);
    /* With nothing on stderr, the cause may be the engine, so another try may work. */
    if (!said[0])
        error_mark_retryable(error);
}

int container_start(struct container *container, const char *link_folder, cordon_error **error)
{
    auto_close int folder = open(link_folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int listener = folder < 0 ? -1 : listen_in(folder);
    if (listener < 0) {
        error_set_errno(error, "cannot make a socket in %s", link_folder);
        error_hint(error, "set XDG_STATE_HOME to a folder on a local file system");
        return -1;
    }

    /* The stream carries only cordon-init's stderr, and its end says that the container has died. */
    auto_call struct call attach = {.purpose = "attach to the container",
                                    .method = "POST",
                                    .path = path_of(container, "/attach?stream=1&stderr=1")};
    auto_call struct call start = {.purpose = "start the container",
                                   .method = "POST",
                                   .path = path_of(container, "/start"),
                                   .grace = CHANGE_GRACE};
    if (!engine_begin(container->engine, &attach, error) || !call_succeeded(&attach, error) ||
        !engine_call(container->engine, &start, error) || !call_succeeded(&start, error) ||
        !engine_watch(&attach, listener, error))
        return -1;

    auto_close int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 && errno == EAGAIN) {
        report_early_end(&attach, error);
        return -1;
    }
    if (fd < 0 || unlinkat(folder, LINK_SOCKET_NAME, 0) != 0) {
        error_set_errno(error, "cannot take cordon-init's connection");
        return -1;
    }
    container->has_connected = true;
    return take_fd(&fd);
}

/* A wait that failed is an error object inside a 200. */
static bool await_removal(struct container *container, int64_t timeout, cordon_error **error)
{
    auto_call struct call wait = {.purpose = "wait for the container to go",
                                  .method = "POST",
                                  .path = path_of(container, "/wait?condition=removed"),
                                  .timeout = timeout,
                                  .grace = timeout};
    if (!engine_call(container->engine, &wait, error) || (wait.status != 404 && !call_succeeded(&wait, error)))
        return false;
    const char *problem = json_get_text(json_get(wait.reply, "Error"), "Message");
    if (problem && problem[0])
        return fail(error, ERROR_ENGINE, "cannot remove the container: %s", problem);
    container->may_exist = false;
    return true;
}

/* By the engine's clock; 0 if there was none. */
struct last_events {
    int64_t oom, die;
};

static void on_memory_event(void *context, const char *line, size_t length)
{
    struct last_events *last = context;
    auto_json json_object *event = json_parse(line, length);
    const char *action = json_get_text(event, "Action");
    if (action)
        *(text_equal(action, "oom") ? &last->oom : &last->die) = json_get_number(event, "timeNano") | 1;
}

/* The cgroup went with the container, but the engine keeps its recent events. */
bool container_ran_out_of_memory(struct container *container)
{
    struct arena *arena = container->engine->arena;
    if (container->may_exist)
        await_removal(container, EXIT_TIMEOUT, NULL);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const char *filters = arena_format(arena, "{\"container\":[\"%s\"],\"event\":[\"oom\",\"die\"]}", container->name);
    struct last_events last = {0};
    auto_call struct call events = {
        .purpose = "read the container's events",
        .method = "GET",
        .path = arena_format(arena, "/events?since=1&until=%lld.%09ld&filters=%s", (long long)now.tv_sec, now.tv_nsec,
                             url_escape(arena, filters, "")),
        .timeout = EXIT_TIMEOUT,
        .on_line = on_memory_event,
        .context = &last,
    };
    engine_call(container->engine, &events, NULL);
    /* An earlier kill took only a command, and is not why the container ended. */
    return last.oom && last.die < last.oom + 2 * SECOND;
}

bool container_remove(struct container *container, cordon_error **error)
{
    if (!container->may_exist || (container->has_connected && await_removal(container, EXIT_TIMEOUT, NULL)))
        return true;
    auto_call struct call removal = {.purpose = "remove the container",
                                     .method = "DELETE",
                                     .path = path_of(container, "?force=1&v=1"),
                                     .timeout = REMOVE_TIMEOUT,
                                     .grace = CHANGE_GRACE};
    if (!engine_call(container->engine, &removal, error))
        return false;
    if (removal.status == 409) /* it is already removing itself */
        return await_removal(container, REMOVE_TIMEOUT, error);
    container->may_exist = removal.status != 404 && !call_succeeded(&removal, error);
    return !container->may_exist;
}
