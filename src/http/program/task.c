#include "http/program/task.h"

#include "base/embed.h"
#include "base/text.h"

EMBED(template_steps, "src/http/program/template_steps.sh");

cordon_request *task_request(const char *verb, const struct guest_template *template, bool as_root,
                             const struct strings *arguments)
{
    auto_arena struct arena arena = {0};
    const char *user = template->user ? template->user : "root";
    const char *directory = template->directory ? template->directory : "";
    const char *const first[] = {"/bin/sh", "-c", template_steps, "sh", verb, user, directory};
    struct strings argv = {0};
    for (size_t i = 0; i < COUNT_OF(first); i++)
        strings_add(&arena, &argv, first[i]);
    list_each (argument, arguments)
        strings_add(&arena, &argv, *argument);
    cordon_request *request = arena.failed ? NULL : cordon_request_new(argv.items, NULL);
    if (!request)
        return NULL;
    cordon_request_set_user(request, as_root ? "0:0" : user);
    cordon_request_set_directory(request, "/");
    for (size_t i = 0; !as_root && i < template->env.count; i++)
        cordon_request_add_env(request, template->env.items[i]);
    return request;
}

static bool take_output(void *context, cordon_stream stream, const char *bytes, size_t length)
{
    struct task *task = context;
    if (stream == CORDON_STDERR) {
        size_t had = strlen(task->tail), added = length < TASK_TAIL_LIMIT ? length : TASK_TAIL_LIMIT;
        size_t kept = had < TASK_TAIL_LIMIT - added ? had : TASK_TAIL_LIMIT - added;
        memmove(task->tail, task->tail + had - kept, kept);
        memcpy(task->tail + kept, bytes + length - added, added);
        task->tail[kept + added] = '\0';
    }
    return !task->on_output || task->on_output(task->context, stream, bytes, length);
}

static bool judge(struct task *task, cordon_error **error)
{
    const char *outcome = cordon_result_outcome(task->result), *colon = task->tail[0] ? ": " : "";
    if (text_ends_with(task->tail, "\n"))
        task->tail[strlen(task->tail) - 1] = '\0';
    error_copy(error, cordon_result_error(task->result));
    if (text_equal(outcome, "cancelled"))
        return fail(error, ERROR_INVALID, "its sandbox was killed, or its time was over");
    if (!text_equal(outcome, "exited"))
        return fail(error, ERROR_INVALID, "it was stopped (%s)%s%s", outcome, colon, task->tail);
    int code = cordon_result_exit_code(task->result);
    return code == 0 || fail(error, ERROR_INVALID, "exit status %d%s%s", code, colon, task->tail);
}

static void conclude(void *context, const cordon_error *cause)
{
    struct task *task = context;
    auto_error cordon_error *error = NULL;
    error_copy(&error, cause);
    bool has_succeeded = !cause && judge(task, &error);
    cordon_result *result = take(task->result);
    cordon_request_free(take(task->request));
    if (task->guest)
        guest_leave(task->guest, &task->tenant);
    task->on_done(task->context, has_succeeded ? result : NULL, error);
    cordon_result_free(result);
}

static bool finish(void *context, cordon_error **error)
{
    struct task *task = context;
    return (task->result = cordon_exec_finish(take(task->exec), error));
}

static void submit_finish(struct task *task)
{
    watch_set(&task->watch, 0);
    task->on_output = NULL;
    task->job = (struct job){finish, conclude, .context = task, .group = task->guest};
    job_submit(&task->job, JOB_QUICK);
}

static void step(void *context, uint32_t events)
{
    struct task *task = context;
    (void)events;
    if (cordon_exec_poll(task->exec))
        submit_finish(task);
}

static bool begin(void *context, cordon_error **error)
{
    struct task *task = context;
    if (!task->request)
        return fail_no_memory(error);
    if (!task->guest)
        return fail(error, ERROR_INVALID, "its sandbox was killed, or its time was over");
    task->exec = cordon_sandbox_exec(task->guest->sandbox, task->request, error);
    return task->exec && (task->watch.fd = cordon_exec_fd(task->exec, error)) >= 0;
}

static void follow(void *context, const cordon_error *error)
{
    struct task *task = context;
    if (!task->exec) {
        conclude(task, error);
    } else if (error || !watch_set(&task->watch, EPOLLIN)) {
        cordon_request_cancel(task->request);
        submit_finish(task);
    } else {
        step(task, 0);
    }
}

static void cancel(struct tenant *tenant)
{
    struct task *task = (struct task *)((char *)tenant - offsetof(struct task, tenant));
    if (task->request)
        cordon_request_cancel(task->request);
}

void task_start(struct task *task, struct guest *guest, cordon_request *request)
{
    task->request = request;
    task->tail[0] = '\0';
    task->tenant = (struct tenant){.on_end = cancel};
    task->guest = guest_join(guest, &task->tenant) ? guest : NULL;
    task->watch = (struct fd_watch){-1, step, .context = task};
    task->job = (struct job){begin, follow, .context = task, .group = task->guest};
    if (request)
        cordon_request_set_output_callback(request, take_output, task);
    job_submit(&task->job, JOB_QUICK);
}
