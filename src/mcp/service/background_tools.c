/* Commands that outlast the call that started them. Each is an ordinary run, on a thread of its own. */
#include "base/text.h"
#include "base/thread.h"
#include "mcp/service/service.h"
#include "report/capture.h"
#include "report/report.h"
#include "sandbox/request.h"

#define JOB_LIMIT 32
#define NOTICES_LIMIT ((size_t)16 << 10)
#define LONGEST_CHARACTER 4

struct job {
    struct service *service;
    struct jobs *jobs;
    long long id;
    char title[120];
    pthread_t thread;

    /* Under the lock. */
    cordon_request *request;        /* NULL once the command has ended */
    struct capture output, notices; /* what has not been read */
    bool has_started;
    char status[32];
    int exit_code;
    size_t holders; /* the calls that use it */
};

/* No other lock is taken while this one is held. */
struct jobs {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job *list[JOB_LIMIT]; /* oldest first */
    size_t count;
    long long last_id;
};

struct jobs *jobs_new(void)
{
    struct jobs *jobs = malloc(sizeof *jobs);
    if (jobs) {
        *jobs = (struct jobs){.lock = PTHREAD_MUTEX_INITIALIZER};
        condition_init(&jobs->changed);
    }
    return jobs;
}

static void job_free(struct job *job)
{
    pthread_join(job->thread, NULL);
    capture_free(&job->output);
    capture_free(&job->notices);
    free(job);
}

void jobs_free(struct jobs *jobs)
{
    if (!jobs)
        return;
    pthread_mutex_lock(&jobs->lock);
    for (size_t i = 0; i < jobs->count; i++)
        if (jobs->list[i]->request)
            cordon_request_cancel(jobs->list[i]->request);
    pthread_mutex_unlock(&jobs->lock);
    for (size_t i = 0; i < jobs->count; i++)
        job_free(jobs->list[i]);
    pthread_cond_destroy(&jobs->changed);
    free(jobs);
}

static void on_start(void *context)
{
    struct job *job = context;
    pthread_mutex_lock(&job->jobs->lock);
    job->has_started = true;
    pthread_cond_broadcast(&job->jobs->changed);
    pthread_mutex_unlock(&job->jobs->lock);
}

static bool on_output(void *context, cordon_stream stream, const char *bytes, size_t length)
{
    (void)stream;
    struct job *job = context;
    pthread_mutex_lock(&job->jobs->lock);
    capture_add(&job->output, bytes, length);
    pthread_mutex_unlock(&job->jobs->lock);
    return true;
}

static void on_notice(void *context, cordon_log_level level, const char *line)
{
    (void)level;
    struct job *job = context;
    char text[LOG_LINE_LIMIT + sizeof "cordon: \n"];
    text_format(text, sizeof text, "cordon: %s\n", line);
    pthread_mutex_lock(&job->jobs->lock);
    capture_add(&job->notices, text, strlen(text));
    pthread_mutex_unlock(&job->jobs->lock);
}

static void *drive(void *context)
{
    struct job *job = context;
    auto_error cordon_error *error = NULL;
    cordon_result *result = cordon_sandbox_run(job->service->sandbox, job->request, &error);
    service_release(job->service);

    auto_buffer struct buffer advice = BUFFER_UP_TO(NOTICES_LIMIT);
    const cordon_error *cause = result ? cordon_result_error(result) : error;
    if (cause)
        buffer_format(&advice, "cordon: %s%s%s\n", cordon_error_message(cause), cordon_error_hint(cause)[0] ? "; " : "",
                      cordon_error_hint(cause));
    auto_json json_object *report = result ? json_tokener_parse(cordon_result_json(result)) : NULL;
    if (report)
        advise_on_flags(result, report, &advice);

    pthread_mutex_lock(&job->jobs->lock);
    capture_add(&job->notices, buffer_text(&advice), advice.length);
    text_format(job->status, sizeof job->status, "%s", result ? cordon_result_outcome(result) : "failed");
    job->exit_code = result ? cordon_result_exit_code(result) : EXIT_REFUSED;
    cordon_request_free(take(job->request));
    pthread_cond_broadcast(&job->jobs->changed);
    pthread_mutex_unlock(&job->jobs->lock);
    cordon_result_free(result);
    return NULL;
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

/* Renders and empties the capture. Returns the length to show: the rest has gone back, for the next read. */
static size_t drain(struct capture *capture, bool has_more, struct buffer *out)
{
    size_t limit = capture->head.limit;
    out->failed |= !capture_render(capture, out);
    capture_free(capture);
    *capture = capture_new(limit);
    size_t kept = has_more ? unfinished_length(out) : 0;
    capture_add(capture, buffer_text(out) + out->length - kept, kept);
    return out->length - kept;
}

/* Needs the lock. */
static void write_status(const struct job *job, struct buffer *text)
{
    bool has_exited = text_equal(job->status, "exited");
    if (job->request)
        buffer_format(text, "[command %lld is running]", job->id);
    else
        buffer_format(text, "[command %lld has ended, exit code %d%s%s]", job->id, job->exit_code,
                      has_exited ? "" : ": ", has_exited ? "" : job->status);
}

/* Needs the lock. */
static void present(struct job *job, struct mcp_call *call)
{
    auto_buffer struct buffer output = BUFFER_UP_TO(PAGE_LIMIT);
    auto_buffer struct buffer advice = BUFFER_UP_TO(NOTICES_LIMIT);
    size_t length = drain(&job->output, job->request != NULL, &output);
    drain(&job->notices, false, &advice);
    struct buffer *text = &call->text;
    buffer_append(text, buffer_text(&output), length);
    if (length > 0 && output.bytes[length - 1] != '\n')
        buffer_append_text(text, "\n");
    write_status(job, text);
    buffer_format(text, "\n%s", buffer_text(&advice));
    call->is_error = !job->request && job->exit_code != 0 && !text_equal(job->status, "cancelled");

    bool *failed = &text->failed;
    call->structured = json_object_new_object();
    *failed |= output.failed || advice.failed || !call->structured;
    json_put_number(failed, call->structured, "id", job->id);
    json_put_text(failed, call->structured, "status", job->status);
    if (job->request)
        json_put_text(failed, call->structured, "exit_code", NULL);
    else
        json_put_number(failed, call->structured, "exit_code", job->exit_code);
    json_put_bytes(failed, call->structured, "output", buffer_text(&output), length);
    json_put_text(failed, call->structured, "advice", advice.length ? buffer_text(&advice) : NULL);
}

struct waiter {
    struct job *job;
    bool is_start; /* it waits only for the start, and nobody learns the id if it is cancelled */
    bool is_cancelled;
};

static void cancel_wait(void *context)
{
    struct waiter *waiter = context;
    struct job *job = waiter->job;
    pthread_mutex_lock(&job->jobs->lock);
    waiter->is_cancelled = true;
    if (waiter->is_start && job->request)
        cordon_request_cancel(job->request);
    pthread_cond_broadcast(&job->jobs->changed);
    pthread_mutex_unlock(&job->jobs->lock);
}

/* Waits for the command, gives the call its result, and lets go of the job. */
static void answer_after(struct waiter waiter, double seconds, struct mcp_call *call)
{
    struct job *job = waiter.job;
    struct jobs *jobs = job->jobs;
    int64_t deadline = deadline_in((int64_t)(seconds * (double)SECOND));
    mcp_call_on_cancel(call, cancel_wait, &waiter);
    pthread_mutex_lock(&jobs->lock);
    while (seconds > 0 && job->request && !waiter.is_cancelled && !(waiter.is_start && job->has_started))
        if (!condition_wait_until(&jobs->changed, &jobs->lock, deadline))
            break;
    if (!waiter.is_cancelled)
        present(job, call);
    pthread_mutex_unlock(&jobs->lock);
    mcp_call_on_cancel(call, NULL, NULL);
    pthread_mutex_lock(&jobs->lock);
    job->holders--;
    pthread_mutex_unlock(&jobs->lock);
}

/* Needs the lock. If the list is full, forgets the oldest command that has ended. */
static bool make_room(struct jobs *jobs)
{
    size_t kept = 0;
    bool is_full = jobs->count == JOB_LIMIT;
    for (size_t i = 0; i < jobs->count; i++) {
        struct job *job = jobs->list[i];
        if (is_full && !job->request && job->holders == 0) {
            job_free(job);
            is_full = false;
        } else {
            jobs->list[kept++] = job;
        }
    }
    jobs->count = kept;
    return !is_full;
}

/* False once the call has been failed. */
static bool launch(struct jobs *jobs, struct job *job, struct mcp_call *call)
{
    pthread_mutex_lock(&jobs->lock);
    if (!make_room(jobs)) {
        mcp_call_fail(call, "%d background commands are running; end one with kill_command", JOB_LIMIT);
    } else if (!thread_start(&job->thread, drive, job)) {
        mcp_call_fail(call, "cannot start a thread: %s", text_of_errno(errno));
    } else {
        job->id = ++jobs->last_id;
        jobs->list[jobs->count++] = job;
    }
    pthread_mutex_unlock(&jobs->lock);
    return !call->is_error;
}

static double seconds_of(const struct mcp_call *call, const char *name, double longest)
{
    double asked = json_object_get_double(json_get(call->arguments, name));
    return asked < longest ? asked : longest;
}

static void start_command(void *context, struct mcp_call *call)
{
    struct service *service = context;
    cordon_request *request = call_new_request(call);
    if (!request)
        return;
    struct job *job = malloc(sizeof *job);
    if (!job) {
        mcp_call_fail(call, "out of memory");
        cordon_request_free(request);
        return;
    }
    size_t limit = (size_t)json_get_number(json_get(service->plan, "limits"), "max_output_bytes");
    *job = (struct job){.service = service,
                        .jobs = service->jobs,
                        .request = request,
                        .output = capture_new(limit > 0 && limit < PAGE_LIMIT ? limit : PAGE_LIMIT),
                        .notices = capture_new(NOTICES_LIMIT),
                        .status = "running",
                        .holders = 1};
    text_printable(job->title, sizeof job->title, json_get_text(call->arguments, "command"));
    /* This widens nothing: a process left behind with & is not bound by the policy's time-out either. */
    cordon_request_set_timeout(request, seconds_of(call, "timeout", LONGEST_SECONDS));
    request->timeout_name = "'timeout'";
    request->notice_log = (struct log){on_notice, .context = job};
    cordon_request_set_start_callback(request, on_start, job);
    cordon_request_set_output_callback(request, on_output, job);

    service_hold(service);
    if (launch(service->jobs, job, call)) {
        answer_after((struct waiter){job, .is_start = true}, LONGEST_SECONDS, call);
        return;
    }
    service_release(service);
    cordon_request_free(request);
    free(job);
}

/* Holds the job that the call names. NULL once the call has been failed. */
static struct job *hold(struct jobs *jobs, struct mcp_call *call)
{
    long long id = json_get_number(call->arguments, "id");
    struct job *job = NULL;
    pthread_mutex_lock(&jobs->lock);
    for (size_t i = 0; i < jobs->count; i++)
        if (jobs->list[i]->id == id)
            job = jobs->list[i];
    if (job)
        job->holders++;
    else if (id <= jobs->last_id)
        mcp_call_fail(call, "command %lld has ended, and only %d commands are remembered", id, JOB_LIMIT);
    else
        mcp_call_fail(call, "there is no command %lld; read_output with no id lists them", id);
    pthread_mutex_unlock(&jobs->lock);
    return job;
}

static void list_jobs(struct jobs *jobs, struct buffer *text)
{
    pthread_mutex_lock(&jobs->lock);
    if (jobs->count == 0)
        buffer_append_text(text, "no background command has been started");
    for (size_t i = 0; i < jobs->count; i++) {
        write_status(jobs->list[i], text);
        buffer_format(text, " %s\n", jobs->list[i]->title);
    }
    pthread_mutex_unlock(&jobs->lock);
}

static void read_output(void *context, struct mcp_call *call)
{
    const struct service *service = context;
    if (!json_get(call->arguments, "id")) {
        list_jobs(service->jobs, &call->text);
        return;
    }
    struct job *job = hold(service->jobs, call);
    double seconds = seconds_of(call, "wait", service->timeout > 0 ? service->timeout : LONGEST_SECONDS);
    if (job)
        answer_after((struct waiter){.job = job}, seconds, call);
}

static void kill_command(void *context, struct mcp_call *call)
{
    const struct service *service = context;
    struct job *job = hold(service->jobs, call);
    if (!job)
        return;
    pthread_mutex_lock(&job->jobs->lock);
    if (job->request)
        cordon_request_cancel(job->request);
    pthread_mutex_unlock(&job->jobs->lock);
    answer_after((struct waiter){.job = job}, LONGEST_SECONDS, call);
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
