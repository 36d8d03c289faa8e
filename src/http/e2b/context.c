/*
 * kernels/relay.py describes the lines that go to and fro. The sandbox's code can write any of them, so the server
 * parses none: an event is passed on as bytes, to the one client whose cell is running, at that client's pace.
 */
#include "http/e2b/context.h"

#include "base/embed.h"
#include "base/text.h"
#include "http/program/command.h"
#include "http/program/settings.h"

#include <strings.h>

#define START_LIMIT (60 * SECOND)
/* How long an interrupted cell may keep the next one waiting, before its context is ended. */
#define INTERRUPT_GRACE (10 * SECOND)
/* A longer line is passed on in pieces. */
#define LINE_LIMIT ((size_t)64 << 10)
#define COMPLAINT_LIMIT 1024
#define EXIT_BAD_REQUEST 64

EMBED(relay_source, "src/http/e2b/kernels/relay.py");
EMBED(python_kernel_source, "src/http/e2b/kernels/kernel.py");
EMBED(javascript_kernel_source, "src/http/e2b/kernels/kernel.js");
EMBED(bash_kernel_source, "src/http/e2b/kernels/kernel.sh");

static const struct language languages[] = {
    {"python", "py", python_kernel_source},
    {"javascript", "js", javascript_kernel_source},
    {"bash", "sh", bash_kernel_source},
};

/* A request that waits for the context. It lies in that request's arena. */
struct turn {
    struct context *context;
    struct http_request *request;
    void (*on_ready)(struct context *context, struct http_request *request);
    TAILQ_ENTRY(turn) others;
};

static void advance(struct context *context);

const struct language *language_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(languages); i++)
        if (strcasecmp(name, languages[i].name) == 0 || strcasecmp(name, languages[i].short_name) == 0)
            return &languages[i];
    return NULL;
}

struct context *context_of(struct tenant *tenant)
{
    return tenant->kind == languages ? (struct context *)tenant : NULL;
}

static struct turn *take_turn(struct context *context)
{
    struct turn *turn = TAILQ_FIRST(&context->turns);
    if (turn) {
        TAILQ_REMOVE(&context->turns, turn, others);
        turn->request->on_close = NULL;
    }
    return turn;
}

static struct http_request *take_client(struct context *context)
{
    struct http_request *client = context->client;
    context->client = NULL;
    if (client) {
        client->on_close = client->on_drain = NULL;
        if (context->command)
            command_hold_output(context->command, false);
    }
    return client;
}

/* Ends the running cell's reply with an error of the server's own. Neither text may need escaping. */
static void fail_cell(struct context *context, const char *name, const char *value)
{
    struct http_request *client = take_client(context);
    char line[512];
    if (!client)
        return;
    if (context->is_within_line || context->guest->state != GUEST_RUNNING ||
        !text_format(line, sizeof line, "{\"type\":\"error\",\"name\":\"%s\",\"value\":\"%s\",\"traceback\":\"\"}\n",
                     name, value)) {
        reply_abort(client);
        return;
    }
    reply_write(client, line, strlen(line));
    reply_end(client);
}

static void stop(struct context *context)
{
    timer_set(&context->patience, NO_DEADLINE);
    context->is_stopping = context->command != NULL;
    if (context->command)
        cordon_request_cancel(command_request(context->command));
}

static void free_context(struct context *context)
{
    guest_leave(context->guest, &context->tenant);
    free(context);
}

void context_remove(struct context *context)
{
    context->is_removed = true;
    fail_cell(context, "ContextRemoved", "the context was removed while the cell ran");
    for (struct turn *turn; (turn = take_turn(context));) {
        if (context->guest->state == GUEST_RUNNING)
            reply_error(turn->request, 404, "context %s was removed", context->id);
        else
            reply_error(turn->request, 502, "The sandbox was not found: %s", context->guest->id);
    }
    stop(context);
    if (!context->command)
        free_context(context);
}

void context_restart(struct context *context)
{
    fail_cell(context, "ContextRestarting", "the context was restarted while the cell ran");
    context->has_lost_state = false;
    stop(context);
}

/* A context whose id nobody has been told goes with its failure. */
static void refuse_turns(struct context *context, unsigned status, const char *why)
{
    for (struct turn *turn; (turn = take_turn(context));)
        reply_error(turn->request, status, "cannot start a %s context: %s", context->language->name, why);
    if (!context->is_default && !context->has_served)
        context_remove(context);
}

static void lose_patience(void *argument)
{
    struct context *context = argument;
    context->has_lost_state |= context->is_ready;
    stop(context);
    if (!context->is_ready)
        refuse_turns(context, 500, "it was not ready in time");
}

static void take_line(struct context *context)
{
    const struct buffer *line = &context->line;
    const char *directory = text_after(line->bytes, "ready ");
    bool is_whole = line->bytes[line->length - 1] == '\n';
    if (context->is_within_line || line->bytes[0] == '{') {
        if (context->client && !context->is_skipping)
            reply_write(context->client, line->bytes, line->length);
        context->is_within_line = !is_whole;
        context->is_skipping &= !is_whole;
    } else if (context->is_ready ? text_equal(line->bytes, "done\n") : directory != NULL) {
        struct http_request *client = take_client(context);
        if (directory && context->directory[0] != '/')
            text_format(context->directory, sizeof context->directory, "%.*s", (int)strcspn(directory, "\n"),
                        directory);
        if (client)
            reply_end(client);
        context->is_ready = true;
        context->is_busy = false;
        timer_set(&context->patience, NO_DEADLINE);
        advance(context);
    } else if (context->is_ready) {
        context->has_lost_state = !context->client;
        fail_cell(context, "DeadKernelError", "the context sent nonsense and was ended, and its variables are lost");
        stop(context);
    }
}

static void on_output(void *argument, cordon_stream stream, const char *bytes, size_t length)
{
    struct context *context = argument;
    struct buffer *line = &context->line;
    if (stream == CORDON_STDERR) {
        size_t room = COMPLAINT_LIMIT - context->complaint.length;
        buffer_append(&context->complaint, bytes, length < room ? length : room);
        return;
    }
    while (length > 0 && !context->is_stopping) {
        size_t room = LINE_LIMIT - line->length;
        size_t count = length < room ? length : room;
        const char *end = memchr(bytes, '\n', count);
        count = end ? (size_t)(end - bytes) + 1 : count;
        if (!buffer_append(line, bytes, count)) {
            fail_cell(context, "DeadKernelError", "the server ran out of memory");
            stop(context);
        } else if (end || line->length == LINE_LIMIT) {
            take_line(context);
            buffer_clear(line);
        }
        bytes += count;
        length -= count;
    }
    if (context->client && reply_is_full(context->client))
        command_hold_output(context->command, true);
}

static void report_death(struct context *context, const cordon_result *result)
{
    char value[256];
    text_format(value, sizeof value, "the context ended (%s, exit code %d), and its variables are lost",
                result ? cordon_result_outcome(result) : "failed", result ? cordon_result_exit_code(result) : -1);
    context->has_lost_state = !context->client;
    fail_cell(context, "DeadKernelError", value);
}

static void on_end(void *argument, const cordon_result *result, const cordon_error *error)
{
    struct context *context = argument;
    bool has_failed_to_start = !context->is_ready && !context->is_stopping;
    int code = result ? cordon_result_exit_code(result) : -1;
    char why[2 * ERROR_TEXT_LIMIT];
    if (result)
        error = cordon_result_error(result);
    text_format(why, sizeof why, "%s%s", error ? error->message : buffer_text(&context->complaint),
                code == 127 ? " (run_code needs python3 in the sandbox)" : "");
    context->command = NULL;
    timer_set(&context->patience, NO_DEADLINE);
    if (context->is_ready && !context->is_stopping)
        report_death(context, result);
    buffer_free(&context->line);
    buffer_free(&context->complaint);
    context->is_ready = context->is_busy = context->is_stopping = context->is_within_line = false;
    if (context->is_removed || context->guest->state == GUEST_ENDED)
        context_remove(context);
    else if (has_failed_to_start)
        refuse_turns(context, code == EXIT_BAD_REQUEST ? 400 : 500, *why ? why : "it ended at once");
    else
        advance(context);
}

static void ignore(void *argument)
{
    (void)argument;
}

static bool start(struct context *context, cordon_error **error)
{
    static const struct command_callbacks callbacks = {ignore, on_output, ignore, on_end};
    const struct language *language = context->language;
    const char *argv[] = {"python3",          "-I", "-S", "-c", relay_source, language->name, language->kernel,
                          context->directory, NULL};
    cordon_request *request = cordon_request_new(argv, error);
    if (!request)
        return false;
    cordon_request_set_user(request, guest_user(context->guest, NULL));
    context->line = BUFFER_UP_TO(LINE_LIMIT);
    context->complaint = BUFFER_UP_TO(COMPLAINT_LIMIT);
    context->command = command_start(context->guest, request, true, &callbacks, context, error);
    if (context->command)
        timer_set(&context->patience, deadline_in(START_LIMIT));
    return context->command != NULL;
}

static void advance(struct context *context)
{
    auto_error cordon_error *error = NULL;
    if (TAILQ_EMPTY(&context->turns) || context->is_stopping)
        return;
    if (!context->command && !start(context, &error)) {
        refuse_turns(context, error->code == ERROR_EXCEEDED ? 429 : 500, error->message);
        return;
    }
    if (context->is_busy && !context->client && !context->patience.previous)
        timer_set(&context->patience, deadline_in(INTERRUPT_GRACE));
    for (struct turn *turn; context->is_ready && !context->is_busy && (turn = take_turn(context));) {
        context->has_served = true;
        turn->on_ready(context, turn->request);
    }
}

static void leave_queue(struct http_request *request)
{
    struct turn *turn = request->state;
    TAILQ_REMOVE(&turn->context->turns, turn, others);
}

void context_await(struct context *context, struct http_request *request,
                   void (*on_ready)(struct context *context, struct http_request *request))
{
    struct turn *turn = request->state = arena_alloc(&request->arena, sizeof *turn);
    if (!turn) {
        reply_error(request, 500, "out of memory");
        return;
    }
    *turn = (struct turn){.context = context, .request = request, .on_ready = on_ready};
    request->on_close = leave_queue;
    TAILQ_INSERT_TAIL(&context->turns, turn, others);
    advance(context);
}

static void abandon_cell(struct http_request *request)
{
    static const char order[] = "interrupt\n";
    struct context *context = request->state;
    take_client(context);
    command_write(context->command, order, strlen(order));
    advance(context);
}

static void resume_output(struct http_request *request)
{
    struct context *context = request->state;
    command_hold_output(context->command, false);
}

static void tell_of_loss(struct http_request *request)
{
    char line[256];
    text_format(line, sizeof line,
                "{\"type\":\"stderr\",\"timestamp\":%lld,\"text\":\"cordon: the context ended after the last cell, and "
                "its variables are lost\\n\"}\n",
                (long long)time(NULL) * SECOND);
    reply_write(request, line, strlen(line));
}

static void begin_cell(struct context *context, struct http_request *request)
{
    const char *cell = json_text(request->json);
    const char *line = cell ? arena_format(&request->arena, "%s\n", cell) : NULL;
    if (!line || strlen(line) > settings.max_buffered) {
        reply_error(request, 413, "the cell is larger than the server's --max-buffered");
        return;
    }
    /* This fails if the process is ending, which on_end then reports. */
    command_write(context->command, line, strlen(line));
    context->is_busy = true;
    context->client = request;
    request->state = context;
    request->on_close = abandon_cell;
    request->on_drain = resume_output;
    reply_stream(request, 200, "application/x-ndjson", SIZE_UNKNOWN);
    /* An event from before this cell may be half read. */
    context->is_skipping = context->is_within_line;
    if (context->has_lost_state)
        tell_of_loss(request);
    context->has_lost_state = false;
}

void context_run(struct context *context, struct http_request *request)
{
    context_await(context, request, begin_cell);
}

static void on_guest_end(struct tenant *tenant)
{
    context_remove(context_of(tenant));
}

struct context *context_new(struct guest *guest, const struct language *language, const char *directory)
{
    struct context *context = malloc(sizeof *context);
    if (!context)
        return NULL;
    *context = (struct context){.tenant = {.kind = languages, .on_end = on_guest_end},
                                .language = language,
                                .guest = guest,
                                .patience = {lose_patience, .context = context}};
    TAILQ_INIT(&context->turns);
    if (text_format(context->directory, sizeof context->directory, "%s", directory) &&
        text_random(context->id, sizeof context->id) && guest_join(guest, &context->tenant))
        return context;
    free(context);
    return NULL;
}
