/* Commands that outlast the call that started them. The sandbox runs them detached; this keeps what has been read. */
#include "base/clock.h"
#include "base/text.h"
#include "mcp/service/service.h"
#include "report/capture.h"
#include "sandbox/exec.h"
#include "sandbox/long_lived.h"

#include <inttypes.h>

#define ADVICE_LIMIT ((size_t)1 << 20)
#define LONGEST_CHARACTER 4
/* How soon a wait notices that its call was cancelled. */
#define WAIT_STEP_MS 50

/* How a command has ended. Both are NULL while it runs. */
struct ending {
    cordon_result *result;
    cordon_error *error;
};

static void ending_free(struct ending *ending)
{
    cordon_result_free(ending->result);
    error_clear(&ending->error);
}

#define auto_ending __attribute__((cleanup(ending_free)))

static struct ending ending_of(const struct service *service, uint64_t process, uint32_t wait_ms)
{
    struct ending ending = {0};
    cordon_sandbox_wait(service->sandbox, process, wait_ms, &ending.result, &ending.error);
    return ending;
}

static bool has_ended(const struct ending *ending)
{
    return ending->result || ending->error;
}

static const char *status_of(const struct ending *ending)
{
    if (ending->result)
        return cordon_result_outcome(ending->result);
    return ending->error ? "failed" : "running";
}

static int exit_code_of(const struct ending *ending)
{
    return ending->result ? cordon_result_exit_code(ending->result) : EXIT_REFUSED;
}

static void write_status(const struct job *job, const struct ending *ending, struct buffer *text)
{
    bool has_exited = text_equal(status_of(ending), "exited");
    if (has_ended(ending))
        buffer_format(text, "[command %" PRId64 " has ended, exit code %d%s%s]", job->id, exit_code_of(ending),
                      has_exited ? "" : ": ", has_exited ? "" : status_of(ending));
    else
        buffer_format(text, "[command %" PRId64 " is running]", job->id);
}

/* The commands of a sandbox that has died are forgotten. */
static struct jobs *lock_jobs(struct service *service)
{
    struct jobs *jobs = &service->jobs;
    pthread_mutex_lock(&jobs->lock);
    if (jobs->deaths != service->deaths)
        jobs->count = 0;
    jobs->deaths = service->deaths;
    return jobs;
}

/* Needs the lock. NULL once the call has been failed. */
static struct job *find_job(struct jobs *jobs, int64_t id, struct mcp_call *call)
{
    for (size_t i = 0; i < jobs->count; i++)
        if (jobs->list[i].id == id)
            return &jobs->list[i];
    if (id <= jobs->last_id)
        mcp_call_fail(call, "command %" PRId64 " has ended, and only %d commands of the present sandbox are remembered",
                      id, JOB_LIMIT);
    else
        mcp_call_fail(call, "there is no command %" PRId64 "; read_output with no id lists them", id);
    return NULL;
}

/* 0 once the call has been failed. */
static uint64_t find_process(struct service *service, int64_t id, struct mcp_call *call)
{
    struct jobs *jobs = lock_jobs(service);
    const struct job *job = find_job(jobs, id, call);
    uint64_t process = job ? job->process : 0;
    pthread_mutex_unlock(&jobs->lock);
    return process;
}

static bool keep_output(void *capture, cordon_stream stream, const char *bytes, size_t length)
{
    (void)stream;
    capture_add(capture, bytes, length);
    return true;
}

/* How many bytes at the end are the start of a UTF-8 character whose rest has not come yet. */
static size_t unfinished_length(const struct buffer *text)
{
    for (size_t count = 1; count < LONGEST_CHARACTER && count <= text->length; count++) {
        const char *at = text->bytes + text->length - count;
        if ((*at & 0xc0) != 0x80)
            return (*at & 0x80) && text_character_length(at, count) == 0 ? count : 0;
    }
    return 0;
}

/* Moves the job's cursor past what it appends. */
static void take_output(const struct service *service, struct job *job, bool is_last, struct buffer *output)
{
    size_t limit = (size_t)json_get_number(json_get(service->plan, "limits"), "max_output_bytes");
    struct capture capture = capture_new(limit > 0 && limit < PAGE_LIMIT ? limit : PAGE_LIMIT);
    while (
        cordon_sandbox_read_output(service->sandbox, job->process, &job->cursor, 0, 0, keep_output, &capture, NULL)) {
        if (job->cursor.skipped > 0)
            buffer_format(output, "[... %" PRIu64 " bytes truncated ...]\n", job->cursor.skipped);
        if (!is_last || job->cursor.has_ended)
            break;
    }
    output->failed |= !capture_render(&capture, output);
    capture_free(&capture);
    size_t unfinished = is_last ? 0 : unfinished_length(output);
    job->cursor.position -= unfinished;
    output->length -= unfinished;
}

static void add_advice(void *advice, cordon_log_level level, const char *line)
{
    (void)level;
    buffer_format(advice, "cordon: %s\n", line);
}

/* A server may never end, so its denials cannot wait for its report. The report then leaves them out. */
static void take_denials(const struct service *service, const struct job *job, struct buffer *advice)
{
    struct sandbox *sandbox = sandbox_of(service->sandbox);
    struct log log = {add_advice, .context = advice};
    pthread_mutex_lock(&sandbox->lock);
    sandbox_catch_up(sandbox);
    for (struct exec *exec = sandbox->execs; exec; exec = exec->next)
        if (exec->tag.id == job->process)
            traffic_log(&exec->report.traffic, &sandbox->policy, &log);
    pthread_mutex_unlock(&sandbox->lock);
}

static void take_advice(const struct service *service, struct job *job, const struct ending *ending,
                        struct buffer *advice)
{
    if (!has_ended(ending)) {
        take_denials(service, job, advice);
    } else if (!job->has_told_end) {
        job->has_told_end = true;
        log_error(&(struct log){add_advice, .context = advice},
                  ending->result ? cordon_result_error(ending->result) : ending->error);
        auto_json json_object *report = ending->result ? json_tokener_parse(cordon_result_json(ending->result)) : NULL;
        json_object *notices = json_get(report, "notices");
        for (size_t i = 0; i < json_length(notices); i++)
            add_advice(advice, CORDON_LOG_NOTICE, json_object_get_string(json_object_array_get_idx(notices, i)));
    }
    if (strstr(buffer_text(advice), " --"))
        buffer_append_text(advice, ASK_FOR_FLAG);
}

/* Needs the lock. */
static void present(const struct service *service, struct job *job, const struct ending *ending, struct mcp_call *call)
{
    auto_buffer struct buffer output = BUFFER_UP_TO(2 * PAGE_LIMIT);
    auto_buffer struct buffer advice = BUFFER_UP_TO(ADVICE_LIMIT);
    take_output(service, job, has_ended(ending), &output);
    take_advice(service, job, ending, &advice);
    struct buffer *text = &call->text;
    buffer_append(text, buffer_text(&output), output.length);
    if (output.length > 0 && output.bytes[output.length - 1] != '\n')
        buffer_append_text(text, "\n");
    write_status(job, ending, text);
    buffer_format(text, "\n%s", buffer_text(&advice));
    call->is_error = has_ended(ending) && exit_code_of(ending) != 0 && !text_equal(status_of(ending), "cancelled");

    bool *failed = &text->failed;
    call->structured = json_object_new_object();
    *failed |= output.failed || !call->structured;
    json_put_number(failed, call->structured, "id", job->id);
    json_put_text(failed, call->structured, "status", status_of(ending));
    if (has_ended(ending))
        json_put_number(failed, call->structured, "exit_code", exit_code_of(ending));
    else
        json_put_text(failed, call->structured, "exit_code", NULL);
    json_put_bytes(failed, call->structured, "output", buffer_text(&output), output.length);
    json_put_text(failed, call->structured, "advice", advice.length ? buffer_text(&advice) : NULL);
}

static bool is_cancelled(struct mcp_call *call)
{
    pthread_mutex_lock(&call->lock);
    bool is_so = call->is_cancelled;
    pthread_mutex_unlock(&call->lock);
    return is_so;
}

/* Waits this long for the command to end. A cancelled call gets no answer, so it must take no output. */
static void answer_after(struct service *service, int64_t id, double seconds, struct mcp_call *call)
{
    uint64_t process = find_process(service, id, call);
    if (!process)
        return;
    int64_t deadline = deadline_in((int64_t)(seconds * (double)SECOND));
    auto_ending struct ending ending = ending_of(service, process, 0);
    while (seconds > 0 && !has_ended(&ending) && clock_now() < deadline && !is_cancelled(call))
        ending = ending_of(service, process, WAIT_STEP_MS);
    if (is_cancelled(call))
        return;
    struct jobs *jobs = lock_jobs(service);
    struct job *job = find_job(jobs, id, call);
    if (job)
        present(service, job, &ending, call);
    pthread_mutex_unlock(&jobs->lock);
}

/* Needs the lock. If the list is full, forgets the oldest command that has ended. */
static bool make_room(const struct service *service, struct jobs *jobs, cordon_error **error)
{
    for (size_t i = 0; jobs->count == JOB_LIMIT && i < JOB_LIMIT; i++) {
        auto_ending struct ending ending = ending_of(service, jobs->list[i].process, 0);
        if (has_ended(&ending))
            memmove(&jobs->list[i], &jobs->list[i + 1], (--jobs->count - i) * sizeof *jobs->list);
    }
    return jobs->count < JOB_LIMIT || fail_with_hint(error, ERROR_EXCEEDED, "end one with kill_command",
                                                     "%d background commands are running", JOB_LIMIT);
}

static double seconds_of(const struct mcp_call *call, const char *name, double longest)
{
    double asked = json_object_get_double(json_get(call->arguments, name));
    return asked < longest ? asked : longest;
}

static void start_command(void *context, struct mcp_call *call)
{
    struct service *service = context;
    auto_error cordon_error *error = NULL;
    cordon_request *request = call_new_request(call);
    if (!request)
        return;
    /* This widens nothing: a process left behind with & is not bound by the policy's time-out either. */
    cordon_request_set_timeout(request, seconds_of(call, "timeout", LONGEST_SECONDS));
    request->timeout_name = "'timeout'";
    struct job job = {0};
    text_printable(job.title, sizeof job.title, json_get_text(call->arguments, "command"));

    struct jobs *jobs = lock_jobs(service);
    job.process = make_room(service, jobs, &error) ? cordon_sandbox_spawn(service->sandbox, request, &error) : 0;
    if (job.process) {
        job.id = ++jobs->last_id;
        jobs->list[jobs->count++] = job;
    }
    pthread_mutex_unlock(&jobs->lock);
    cordon_request_free(request);
    if (!job.process)
        call_fail_with(call, error);
    else if (is_cancelled(call)) /* nobody learns its id */
        cordon_sandbox_kill(service->sandbox, job.process, 0, NULL);
    else
        answer_after(service, job.id, 0, call);
}

static void list_jobs(struct service *service, struct buffer *text)
{
    struct jobs *jobs = lock_jobs(service);
    if (jobs->count == 0)
        buffer_append_text(text, "there is no background command");
    for (size_t i = 0; i < jobs->count; i++) {
        auto_ending struct ending ending = ending_of(service, jobs->list[i].process, 0);
        write_status(&jobs->list[i], &ending, text);
        buffer_format(text, " %s\n", jobs->list[i].title);
    }
    pthread_mutex_unlock(&jobs->lock);
}

static void read_output(void *context, struct mcp_call *call)
{
    struct service *service = context;
    int64_t id = json_get_number(call->arguments, "id");
    double seconds = seconds_of(call, "wait", service->timeout > 0 ? service->timeout : LONGEST_SECONDS);
    if (id)
        answer_after(service, id, seconds, call);
    else
        list_jobs(service, &call->text);
}

static void kill_command(void *context, struct mcp_call *call)
{
    struct service *service = context;
    auto_error cordon_error *error = NULL;
    int64_t id = json_get_number(call->arguments, "id");
    uint64_t process = find_process(service, id, call);
    if (!process)
        return;
    if (cordon_sandbox_kill(service->sandbox, process, 0, &error))
        answer_after(service, id, 0, call);
    else
        call_fail_with(call, error);
}

const struct mcp_tool start_tool = {
    .name = "start_command",
    .description = "Starts a shell line in the background, in the sandbox of run, and returns its id at once. For "
                   "servers, watchers and jobs that outlast run's time limit. Do not end the line with &. Follow it "
                   "with read_output, and end it with kill_command.",
    .parameters = {{"command", MCP_NAME, true, COMMAND_WORDS},
                   {"timeout", MCP_SECONDS, false, "Seconds after which it is killed. By default there is no limit."},
                   {"cwd", MCP_NAME, false, CWD_WORDS},
                   {"stdin", MCP_TEXT, false, STDIN_WORDS}},
    .uses_network = true,
    .run = start_command,
};

const struct mcp_tool output_tool = {
    .name = "read_output",
    .description = "Returns a background command's status, and its output since the last read. Past 64 KiB, the start "
                   "and the end are kept.",
    .parameters = {{"id", MCP_COUNT, false, "From start_command. Leave it out to list the commands."},
                   {"wait", MCP_WAIT, false, "Seconds to wait for the command to end, at most run's time limit."}},
    .is_read_only = true,
    .run = read_output,
};

const struct mcp_tool kill_tool = {
    .name = "kill_command",
    .description = "Ends a background command and all that it started, and returns the output that was not yet read.",
    .parameters = {{"id", MCP_COUNT, true, "From start_command."}},
    .run = kill_command,
};
