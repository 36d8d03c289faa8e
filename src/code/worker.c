#include "code/worker.h"

#include "base/clock.h"
#include "base/embed.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "code/span.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/wait.h>

#define START_TIMEOUT (30 * SECOND)
#define EXIT_WAIT SECOND
#define STDERR_LIMIT 4096
/* For the interpreter itself, its buffers and /tmp. */
#define MEMORY_BEYOND_HEAP (192 * MEBIBYTE)

EMBED(js_worker_source, "src/code/worker.js");
EMBED(python_worker_source, "src/code/worker.py");

static const struct interpreter {
    const char *name;
    const char *flags; /* the last of which takes source code */
    const char *source;
    const char *path_query;
} interpreters[LANGUAGE_COUNT] = {
    [LANGUAGE_JS] = {"node", "-e", js_worker_source, "console.log(process.execPath)"},
    [LANGUAGE_PYTHON] = {"python3", "-I -S -c", python_worker_source, "import sys; print(sys.executable)"},
};

bool worker_read_stderr(struct worker *worker)
{
    char chunk[16 << 10];
    int *fd = &worker->command.stdio[STDERR_FILENO];
    ssize_t count = *fd < 0 ? 0 : read(*fd, chunk, sizeof chunk);
    if (count > 0)
        capture_add(&worker->stderr_capture, chunk, (size_t)count);
    else if (count == 0 || (errno != EAGAIN && errno != EINTR))
        close_fd(fd);
    return count > 0;
}

static bool await_exit(struct worker *worker, struct command_exit *exit)
{
    struct link *link = &worker->sandbox.instance.link;
    return (link->exit_count > 0 || fd_wait(link->fd, POLLIN, -1, deadline_in(EXIT_WAIT))) &&
           link_wait(link, exit, NULL) && exit->id == worker->command.id;
}

bool worker_explain_exit(struct worker *worker, struct buffer *text)
{
    struct command_exit exit = {0};
    if (!await_exit(worker, &exit))
        buffer_append_text(text, "no exit status");
    else if (WIFSIGNALED(exit.status))
        buffer_format(text, "signal %d", WTERMSIG(exit.status));
    else
        buffer_format(text, "exit status %d", WEXITSTATUS(exit.status));
    for (int reads = 0; reads < 64 && worker_read_stderr(worker); reads++)
        continue;

    auto_buffer struct buffer said = BUFFER_UP_TO(2 * STDERR_LIMIT);
    capture_render(&worker->stderr_capture, &said);
    if (said.length > 0)
        buffer_format(text, "; stderr: %.*s", (int)said.length - text_ends_with(said.bytes, "\n"), said.bytes);
    sandbox_measure(&worker->sandbox);
    /* V8 aborts when its heap is full. */
    bool is_heap_full = strstr(buffer_text(&said), "heap out of memory") ||
                        strstr(buffer_text(&said), "Fatal JavaScript") || strstr(buffer_text(&said), "Last few GCs");
    return worker->sandbox.report.usage.memory_kills > 0 || (WIFSIGNALED(exit.status) && is_heap_full);
}

static void close_pipes(struct worker *worker)
{
    for (size_t i = 0; i < COUNT_OF(worker->command.stdio); i++)
        close_fd(&worker->command.stdio[i]);
}

static bool launch(struct worker *worker, const struct interpreter *interpreter, struct spawn spawn,
                   cordon_error **error)
{
    struct sandbox *sandbox = &worker->sandbox;
    spawn.directory = "/tmp";
    if (!arena_check(&sandbox->arena, error) || !link_spawn(&sandbox->instance.link, &spawn, &worker->command, error))
        return false;
    if (worker->command.exec_errno != 0) {
        error_set(error, ERROR_NOT_FOUND, "cannot start %s in the sandbox: %s", interpreter->name,
                  worker->command.exec_errno == ENOENT ? "it is not on PATH"
                                                       : text_of_errno(worker->command.exec_errno));
        error_hint(error, "install %s, or give --image an image that has it", interpreter->name);
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(worker->command.stdio); i++)
        if (!fd_set_nonblocking(worker->command.stdio[i]))
            return fail_errno(error, "cannot set up the worker's pipes");
    return true;
}

/* Reads a starting interpreter's output until is_whole says so. */
static bool read_start(struct worker *worker, const char *name, bool (*is_whole)(const struct buffer *),
                       struct buffer *output, int cancel_fd, cordon_error **error)
{
    int fd = worker->command.stdio[STDOUT_FILENO];
    for (int64_t deadline = deadline_in(START_TIMEOUT); !is_whole(output);) {
        char chunk[256];
        if (!fd_wait(fd, POLLIN, cancel_fd, deadline))
            return errno == ECANCELED ? fail(error, ERROR_CANCELLED, "cancelled before the worker started")
                                      : fail(error, ERROR_UNAVAILABLE, "%s did not start within 30 s", name);
        ssize_t count = read(fd, chunk, sizeof chunk);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (count > 0 && buffer_append(output, chunk, (size_t)count))
            continue;
        auto_buffer struct buffer cause = BUFFER_UP_TO(4 * STDERR_LIMIT);
        worker_explain_exit(worker, &cause);
        error_set(error, ERROR_UNSUPPORTED, "%s did not start as a worker (%s)", name, buffer_text(&cause));
        error_hint(error, "try: cordon run --policy plugin -- %s --version", name);
        return false;
    }
    return true;
}

static bool is_path_line(const struct buffer *output)
{
    return buffer_text(output)[0] == '/' && output->bytes[output->length - 1] == '\n';
}

static bool is_ready_frame(const struct buffer *output)
{
    static const char *const names[] = {"type"};
    struct span type;
    return output->length > 4 && memcmp(output->bytes, "\0\0\0", 3) == 0 &&
           (unsigned char)output->bytes[3] == output->length - 4 &&
           span_members(span_check(output->bytes + 4, output->length - 4, 1), names, &type, 1) &&
           span_is(type, "\"Ready\"");
}

/* The first on PATH, if that is plainly the system's own interpreter and no shim. */
static const char *find_system_interpreter(struct sandbox *sandbox, const char *name)
{
    const char *search = sandbox->policy.image ? NULL : variables_get(&sandbox->plan.env, "PATH");
    struct strings folders = {0};
    strings_split(&sandbox->arena, &folders, search ? search : "", ":");
    list_each (folder, &folders) {
        const char *path = path_resolve(&sandbox->arena, path_join(&sandbox->arena, *folder, name));
        if (!path && path_within(*folder, INSIDE_FOLDER))
            return NULL;
        if (!path)
            continue;
        char magic[4];
        bool is_plain = path_within(path, "/usr/bin") && text_after(path_name(path), name);
        auto_close int fd = is_plain ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
        return fd >= 0 && read(fd, magic, sizeof magic) == sizeof magic && memcmp(magic, "\177ELF", 4) == 0 ? path
                                                                                                            : NULL;
    }
    return NULL;
}

/* A version manager's shim needs an environment, which a worker does not get. So it is run once to find the real path.
 */
static bool find_interpreter(struct worker *worker, struct worker_recipe *recipe, int cancel_fd, cordon_error **error)
{
    const struct interpreter *interpreter = &interpreters[recipe->language];
    struct sandbox *sandbox = &worker->sandbox;
    const char *path = find_system_interpreter(sandbox, interpreter->name);
    if (path && text_format(recipe->interpreter, sizeof recipe->interpreter, "%s", path))
        return true;

    struct strings argv = {0};
    list_add(&sandbox->arena, &argv, interpreter->name);
    strings_split(&sandbox->arena, &argv, interpreter->flags, " ");
    list_add(&sandbox->arena, &argv, interpreter->path_query);
    struct spawn spawn = {.argv = &argv,
                          .env = &sandbox->plan.env,
                          .image_wins = &sandbox->plan.image_wins,
                          .timeout = START_TIMEOUT,
                          .flags = sandbox->plan.inherits_environment ? SPAWN_INHERIT_ENVIRONMENT : 0};
    auto_buffer struct buffer line = BUFFER_UP_TO(PATH_MAX - 1);
    struct command_exit exit;
    if (!launch(worker, interpreter, spawn, error) ||
        !read_start(worker, interpreter->name, is_path_line, &line, cancel_fd, error))
        return false;
    close_pipes(worker);
    link_kill(&sandbox->instance.link, worker->command.id);
    text_format(recipe->interpreter, sizeof recipe->interpreter, "%.*s", (int)line.length - 1, line.bytes);
    return link_wait(&sandbox->instance.link, &exit, error);
}

/* A limit of 0 is none. */
static uint64_t tighter(uint64_t own, uint64_t chosen)
{
    return chosen > 0 && (own == 0 || chosen < own) ? chosen : own;
}

/* If the caller named no policy, its relative globs start at a stand-in for the workspace, and mean nothing here. */
static void inherit_globs(struct arena *arena, struct policy *policy, const struct policy *machine)
{
    bool shares_workspace = text_equal(policy->workspace, machine->workspace);
    if (shares_workspace)
        policy->patterns = (struct path_patterns){0};
    list_each (pattern, &machine->patterns)
        if (pattern->hides && (shares_workspace || pattern->text[pattern->is_exception] == '/'))
            list_add(arena, &policy->patterns, *pattern);
}

static void shape_policy(struct policy *policy, const struct worker_recipe *recipe)
{
    const struct policy *machine = recipe->machine;
    const struct code_settings *settings = &recipe->settings;
    policy->backend = machine->backend;
    policy->image = machine->image;
    policy->runtime = machine->runtime;
    policy->kube = machine->kube;
    policy->pull = machine->pull;
    policy->retries = machine->retries;
    policy->strict = machine->strict;
    policy->audit = machine->audit;
    policy->hide = machine->hide;
    policy->reaper_interval = machine->reaper_interval;
    policy->orphan_threshold = machine->orphan_threshold;
    policy->limits.memory = tighter(settings->max_heap_size + MEMORY_BEYOND_HEAP, machine->limits.memory);
    policy->limits.millicpus = tighter(1000, machine->limits.millicpus);
    policy->limits.cpu_shares = tighter(policy->limits.cpu_shares, machine->limits.cpu_shares);
    policy->limits.pids = tighter(policy->limits.pids, machine->limits.pids);
    policy->limits.tmp_size = tighter(policy->limits.tmp_size, machine->limits.tmp_size);
    /* The parent enforces the program's time limit. This only ends a worker whose parent has been stopped. */
    policy->limits.timeout =
        2 * START_TIMEOUT + (int64_t)(settings->pool_idle_ms + settings->timeout_ms) * MILLISECOND + WORKER_GRACE;
}

bool worker_start(struct worker *worker, struct worker_recipe *recipe, int cancel_fd, cordon_error **error)
{
    const struct interpreter *interpreter = &interpreters[recipe->language];
    struct sandbox *sandbox = &worker->sandbox;
    *worker = (struct worker){.command.stdio = {-1, -1, -1}, .stderr_capture = capture_new(STDERR_LIMIT)};
    if (!sandbox_prepare(sandbox, recipe->config, &(struct call_choices){.policy = "plugin"}, error))
        return false;
    shape_policy(&sandbox->policy, recipe);
    inherit_globs(&sandbox->arena, &sandbox->policy, recipe->machine);
    if (!sandbox_open(sandbox, cancel_fd, error) ||
        (!recipe->interpreter[0] && !find_interpreter(worker, recipe, cancel_fd, error)))
        return false;

    uint64_t heap = recipe->settings.max_heap_size;
    struct strings argv = {0};
    strings_add(&sandbox->arena, &argv, recipe->interpreter);
    if (recipe->language == LANGUAGE_JS)
        list_add(&sandbox->arena, &argv,
                 arena_format(&sandbox->arena, "--max-old-space-size=%" PRIu64, heap / MEBIBYTE));
    strings_split(&sandbox->arena, &argv, interpreter->flags, " ");
    list_add(&sandbox->arena, &argv, interpreter->source);
    list_add(&sandbox->arena, &argv, arena_format(&sandbox->arena, "%" PRIu64, heap));
    struct spawn spawn = {.argv = &argv, .env = &(struct strings){0}, .timeout = sandbox->plan.limits.timeout};
    auto_buffer struct buffer greeting = BUFFER_UP_TO(256);
    return launch(worker, interpreter, spawn, error) &&
           read_start(worker, interpreter->name, is_ready_frame, &greeting, cancel_fd, error);
}

bool worker_is_waiting(const struct worker *worker)
{
    struct pollfd watched[] = {{.fd = worker->command.stdio[STDOUT_FILENO], .events = POLLIN},
                               {.fd = worker->sandbox.instance.link.fd, .events = POLLIN}};
    return poll(watched, COUNT_OF(watched), 0) <= 0;
}

void worker_stop(struct worker *worker)
{
    sandbox_free(&worker->sandbox);
    close_pipes(worker);
    capture_free(&worker->stderr_capture);
}
