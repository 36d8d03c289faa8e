/* The service process.Process: starting, finding and signalling commands. */
#include "http/e2b/process.h"

#include "base/text.h"
#include "base/units.h"
#include "http/e2b/routes.h"

#include <signal.h>

#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80

static const char process_kind;

void process_call_join(struct process_call *call, struct process *process, struct process_calls *list)
{
    call->process = process;
    LIST_INSERT_HEAD(list, call, others);
}

void process_call_leave(struct process_call *call)
{
    if (take(call->process))
        LIST_REMOVE(call, others);
}

void process_reply_done(struct http_request *request)
{
    reply_json(request, 200, json_object_new_object(), false);
}

static struct process *running_process(struct tenant *tenant)
{
    struct process *process = (struct process *)tenant;
    return tenant->kind == &process_kind && process->has_started ? process : NULL;
}

struct process *process_select(struct http_request *request, json_object *message)
{
    json_object *selector = json_get(message, "process");
    const char *tag = json_get_text(selector, "tag");
    int64_t pid = json_object_get_int64(json_get(selector, "pid"));
    if (!tag && !json_get(selector, "pid")) {
        connect_error(request, "invalid_argument", "the request names neither a pid nor a tag");
        return NULL;
    }
    struct tenant *tenant;
    LIST_FOREACH(tenant, &request->guest->tenants, others)
    {
        struct process *process = running_process(tenant);
        const char *own = process ? json_get_text(process->start, "tag") : NULL;
        if (process && (tag ? own && text_equal(own, tag) : command_pid(process->command) == pid))
            return process;
    }
    if (tag)
        connect_error(request, "not_found", "process with tag %s not found", tag);
    else
        connect_error(request, "not_found", "process with pid %lld not found", (long long)pid);
    return NULL;
}

static void on_start(void *context)
{
    struct process *process = context;
    process->has_started = true;
    listeners_send_start(process);
}

static void on_output(void *context, cordon_stream stream, const char *bytes, size_t length)
{
    listeners_send_output(context, stream, bytes, length);
}

static void on_input_taken(void *context)
{
    feeders_wake(context, false);
}

static void on_end(void *context, const cordon_result *result, const cordon_error *error)
{
    struct process *process = context;
    listeners_send_end(process, result, error);
    feeders_wake(process, true);
    for (struct process_call *call; (call = LIST_FIRST(&process->killers));) {
        process_call_leave(call);
        process_reply_done(call->request);
    }
    guest_leave(process->guest, &process->tenant);
    json_object_put(process->start);
    free(process);
}

/* NULL unless it is a string that a program can be given. */
static const char *word_of(json_object *value)
{
    const char *text = json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
    return text && strlen(text) == (size_t)json_object_get_string_len(value) ? text : NULL;
}

static bool read_argv(struct arena *arena, json_object *config, struct strings *argv, cordon_error **error)
{
    json_object *arguments = json_get(config, "args");
    if (arguments && !json_object_is_type(arguments, json_type_array))
        return fail(error, ERROR_INVALID, "args is not a list");
    for (size_t i = 0; i <= json_length(arguments); i++) {
        const char *word = word_of(i ? json_object_array_get_idx(arguments, i - 1) : json_get(config, "cmd"));
        if (!word)
            return fail(error, ERROR_INVALID, "the command and its arguments must be text without a NUL");
        strings_add(arena, argv, word);
    }
    return arena_check(arena, error);
}

static bool read_variables(struct arena *arena, json_object *variables, cordon_request *command, cordon_error **error)
{
    if (!variables)
        return true;
    if (!json_object_is_type(variables, json_type_object))
        return fail(error, ERROR_INVALID, "envs is not an object");
    json_object_object_foreach (variables, name, value) {
        if (!name[0] || strchr(name, '='))
            return fail(error, ERROR_INVALID, "'%s' cannot be the name of a variable", name);
        if (!word_of(value))
            return fail(error, ERROR_INVALID, "the variable %s must be text without a NUL", name);
        cordon_request_add_env(command, arena_format(arena, "%s=%s", name, word_of(value)));
    }
    return arena_check(arena, error);
}

static bool read_size(json_object *message, uint16_t *rows, uint16_t *columns, cordon_error **error)
{
    json_object *size = json_get(json_get(message, "pty"), "size");
    int64_t height = json_get_number(size, "rows"), width = json_get_number(size, "cols");
    *rows = height ? (uint16_t)height : DEFAULT_ROWS;
    *columns = width ? (uint16_t)width : DEFAULT_COLUMNS;
    return (height >= 0 && height <= UINT16_MAX && width >= 0 && width <= UINT16_MAX) ||
           fail(error, ERROR_INVALID, "a terminal has at most %d rows and columns", UINT16_MAX);
}

static bool read_choices(struct http_request *request, json_object *message, cordon_request *command,
                         cordon_error **error)
{
    json_object *config = json_get(message, "process");
    const char *directory = word_of(json_get(config, "cwd"));
    if (json_get(config, "cwd") && !directory)
        return fail(error, ERROR_INVALID, "cwd must be text without a NUL");
    if (directory && directory[0])
        cordon_request_set_directory(command, directory);
    const char *user = connect_user(request);
    if (user && !guest_user(request->guest, user) && !text_equal(user, "user") && !text_equal(user, "root"))
        return fail_with_hint(error, ERROR_INVALID, "use a template with an image that has that account",
                              "this sandbox has only one account, so no command can run as %s", user);
    cordon_request_set_user(command, user);

    const char *timeout = request_header(request, "Connect-Timeout-Ms");
    uint64_t milliseconds = 0;
    if (timeout && !units_parse_number(timeout, 1, &milliseconds))
        return fail(error, ERROR_INVALID, "Connect-Timeout-Ms is not a number");
    cordon_request_shorten_timeout(command, (double)milliseconds / 1000);

    uint16_t rows, columns;
    if (!read_size(message, &rows, &columns, error))
        return false;
    if (json_get(message, "pty"))
        cordon_request_set_terminal(command, rows, columns);
    return read_variables(&request->arena, json_get(config, "envs"), command, error);
}

static cordon_request *read_command(struct http_request *request, json_object *message, cordon_error **error)
{
    struct strings argv = {0};
    if (!read_argv(&request->arena, json_get(message, "process"), &argv, error))
        return NULL;
    cordon_request *command = cordon_request_new(argv.items, error);
    if (command && !read_choices(request, message, command, error))
        cordon_request_free(take(command));
    return command;
}

static json_object *take_message(struct http_request *request)
{
    json_object *message = connect_take(request, &(bool){false});
    if (!message)
        connect_error(request, "invalid_argument", "the body is not a frame that holds a JSON object with no NUL");
    return message;
}

static void start(struct http_request *request)
{
    static const struct command_callbacks callbacks = {on_start, on_output, on_input_taken, on_end};
    auto_json json_object *message = take_message(request);
    if (!message)
        return;
    auto_error cordon_error *error = NULL;
    auto_free struct process *process = calloc(1, sizeof *process);
    cordon_request *command = process ? read_command(request, message, &error) : NULL;
    if (command) {
        process->has_terminal = json_get(message, "pty");
        /* Clients from before the field was added expect stdin to be open. */
        process->takes_input = process->has_terminal || !json_get(message, "stdin") || json_get_bool(message, "stdin");
        process->command = command_start(request->guest, command, process->takes_input, &callbacks, process, &error);
    }
    if (!process || !process->command) {
        error_set_no_memory(&error);
        connect_failure(request, error);
        return;
    }
    process->tenant.kind = &process_kind;
    process->guest = request->guest;
    process->start = take(message);
    guest_join(process->guest, &process->tenant);
    listeners_add(request, take(process));
}

static void reconnect(struct http_request *request)
{
    auto_json json_object *message = take_message(request);
    struct process *process = message ? process_select(request, message) : NULL;
    if (process)
        listeners_add(request, process);
}

static void describe(bool *failed, json_object *entry, const struct process *process)
{
    static const char *const members[] = {"cmd", "args", "envs", "cwd"};
    json_object *config = json_put_object(failed, entry, "config");
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        json_object *value = json_get(json_get(process->start, "process"), members[i]);
        if (value)
            json_put(failed, config, members[i], json_object_get(value));
    }
    json_put_number(failed, entry, "pid", command_pid(process->command));
    if (json_get_text(process->start, "tag"))
        json_put_text(failed, entry, "tag", json_get_text(process->start, "tag"));
}

static void list(struct http_request *request)
{
    bool failed = false;
    json_object *body = json_object_new_object();
    json_object *entries = json_put_array(&failed, body, "processes");
    struct tenant *tenant;
    LIST_FOREACH(tenant, &request->guest->tenants, others)
    if (running_process(tenant))
        describe(&failed, json_put_object(&failed, entries, NULL), running_process(tenant));
    reply_json(request, 200, body, failed);
}

static void stop_waiting(struct http_request *request)
{
    process_call_leave(request->state);
}

/* An enum comes by name or by number. */
static int read_signal(json_object *message)
{
    const char *name = json_get_text(message, "signal");
    int64_t number = json_get_number(message, "signal");
    if (name ? text_equal(name, "SIGNAL_SIGKILL") : number == SIGKILL)
        return SIGKILL;
    return (name ? text_equal(name, "SIGNAL_SIGTERM") : number == SIGTERM) ? SIGTERM : 0;
}

static void send_signal(struct http_request *request)
{
    int number = read_signal(request->json);
    if (!number) {
        connect_error(request, "invalid_argument", "the signal is neither SIGNAL_SIGTERM nor SIGNAL_SIGKILL");
        return;
    }
    struct process *process = process_select(request, request->json);
    if (!process)
        return;
    cordon_request_signal(command_request(process->command), number);
    process->is_killed |= number == SIGKILL;
    listeners_pace(process);
    struct process_call *call = number == SIGKILL ? arena_alloc(&request->arena, sizeof *call) : NULL;
    if (!call) {
        process_reply_done(request);
        return;
    }
    call->request = request;
    request->state = call;
    request->on_close = stop_waiting;
    process_call_join(call, process, &process->killers);
}

static void update(struct http_request *request)
{
    struct process *process = process_select(request, request->json);
    auto_error cordon_error *error = NULL;
    uint16_t rows, columns;
    if (!process)
        return;
    if (!json_get(request->json, "pty")) {
        process_reply_done(request);
    } else if (!process->has_terminal) {
        connect_error(request, "invalid_argument", "the process has no terminal to resize");
    } else if (!read_size(request->json, &rows, &columns, &error)) {
        connect_failure(request, error);
    } else {
        cordon_request_resize(command_request(process->command), rows, columns);
        process_reply_done(request);
    }
}

const struct http_route process_routes[] = {
    {ENVD_PORT, "POST", "/process.Process/Start", ACCESS_TOKEN, BODY_WHOLE, start},
    {ENVD_PORT, "POST", "/process.Process/Connect", ACCESS_TOKEN, BODY_WHOLE, reconnect},
    {ENVD_PORT, "POST", "/process.Process/List", ACCESS_TOKEN, BODY_JSON, list},
    {ENVD_PORT, "POST", "/process.Process/SendSignal", ACCESS_TOKEN, BODY_JSON, send_signal},
    {ENVD_PORT, "POST", "/process.Process/Update", ACCESS_TOKEN, BODY_JSON, update},
    {ENVD_PORT, "POST", "/process.Process/SendInput", ACCESS_TOKEN, BODY_JSON, process_input_send},
    {ENVD_PORT, "POST", "/process.Process/StreamInput", ACCESS_TOKEN, BODY_STREAMED, process_input_stream},
    {ENVD_PORT, "POST", "/process.Process/CloseStdin", ACCESS_TOKEN, BODY_JSON, process_input_end},
    {0},
};
