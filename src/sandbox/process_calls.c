#include "sandbox/process_calls.h"

#include "report/result.h"
#include "sandbox/handle.h"
#include "sandbox/request.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

static struct frame question_of(enum process_call call)
{
    struct frame question = frame_new(0, 0);
    frame_add_number(&question, call);
    return question;
}

static bool ask(cordon_sandbox *sandbox, struct frame *question, struct frame *answer, cordon_error **error)
{
    *answer = frame_new(0, 0);
    if (question->payload.failed)
        return fail_with_hint(error, ERROR_INVALID, "write large input to a file first",
                              "the request takes more than 16 MiB");
    return sandbox->calls->ask_processes(sandbox, question, answer, error) &&
           (!answer->payload.failed || fail_no_memory(error));
}

static bool check_answer(const struct frame *answer, cordon_error **error)
{
    return !answer->malformed || fail(error, ERROR_PROTOCOL, "the keeper's answer is malformed");
}

static void process_pack_request(struct frame *question, const cordon_request *request)
{
    frame_add_strings(question, &request->argv);
    frame_add_strings(question, &request->choices.env);
    frame_add_text(question, request->choices.directory ? request->choices.directory : "");
    frame_add_text(question, request->choices.user ? request->choices.user : "");
    frame_add_text(question, request->timeout_name ? request->timeout_name : "");
    frame_add_number(question, request->has_timeout);
    frame_add_number(question, request->only_shortens);
    frame_add_number(question, (uint64_t)request->timeout);
    frame_add_number(question, request->has_terminal);
    frame_add_number(question, request->terminal_size);
    frame_add_bytes(question, request->stdin_length ? request->stdin_bytes : "", request->stdin_length);
}

static const char *optional_text(struct frame *frame, struct arena *arena)
{
    const char *text = frame_text(frame);
    return text[0] ? arena_copy(arena, text) : NULL;
}

cordon_request *process_unpack_request(struct frame *question, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings argv = {0};
    frame_strings(question, &arena, &argv);
    cordon_request *request = arena_check(&arena, error) ? cordon_request_new(argv.items, error) : NULL;
    if (!request)
        return NULL;
    struct strings env = {0};
    frame_strings(question, &arena, &env);
    list_each (assignment, &env)
        cordon_request_add_env(request, *assignment);
    request->choices.directory = optional_text(question, &request->arena);
    request->choices.user = optional_text(question, &request->arena);
    request->timeout_name = optional_text(question, &request->arena);
    request->has_timeout = frame_number(question);
    request->only_shortens = frame_number(question);
    request->timeout = (int64_t)frame_number(question);
    request->has_terminal = frame_number(question);
    request->terminal_size = (uint32_t)frame_number(question);
    size_t length = 0;
    const char *bytes = frame_bytes(question, &length);
    cordon_request_set_stdin(request, bytes, length);
    if (arena_check(&arena, error) && request_check(request, error) &&
        (frame_is_whole(question) || fail(error, ERROR_PROTOCOL, "the keeper cannot read the command")))
        return request;
    cordon_request_free(request);
    return NULL;
}

uint64_t cordon_sandbox_spawn(cordon_sandbox *sandbox, const cordon_request *request, cordon_error **error)
{
    if (!handle_check_request(request, error))
        return 0;
    if (request->stdin_fd >= 0 || request->output_fds[0] >= 0 || request->output_fds[1] >= 0 || request->on_output) {
        (void)fail_with_hint(error, ERROR_INVALID, "give its input as bytes, and read its output afterwards",
                             "a detached command outlives this call, so it takes no descriptor or output callback");
        return 0;
    }
    auto_frame struct frame question = question_of(PROCESS_SPAWN);
    auto_frame struct frame answer = {0};
    process_pack_request(&question, request);
    uint64_t id = ask(sandbox, &question, &answer, error) ? frame_number(&answer) : 0;
    return check_answer(&answer, error) ? id : 0;
}

static char *ask_for_text(cordon_sandbox *sandbox, enum process_call call, cordon_error **error)
{
    auto_frame struct frame question = question_of(call);
    auto_frame struct frame answer = {0};
    const char *text = ask(sandbox, &question, &answer, error) ? frame_text(&answer) : NULL;
    char *copy = text && check_answer(&answer, error) ? strdup(text) : NULL;
    if (!copy)
        error_set_no_memory(error);
    return copy;
}

char *cordon_sandbox_processes(cordon_sandbox *sandbox, cordon_error **error)
{
    return ask_for_text(sandbox, PROCESS_LIST, error);
}

char *cordon_sandbox_usage(cordon_sandbox *sandbox, cordon_error **error)
{
    return ask_for_text(sandbox, PROCESS_USAGE, error);
}

bool cordon_sandbox_kill(cordon_sandbox *sandbox, uint64_t id, int signal_number, cordon_error **error)
{
    if (signal_number < 0 || signal_number >= NSIG)
        return fail(error, ERROR_INVALID, "%d is not a signal", signal_number);
    auto_frame struct frame question = question_of(PROCESS_KILL);
    auto_frame struct frame answer = {0};
    frame_add_number(&question, id);
    frame_add_number(&question, (uint64_t)signal_number);
    return ask(sandbox, &question, &answer, error);
}

static uint64_t time_until(int64_t deadline)
{
    int64_t left = deadline - clock_now();
    return left > 0 ? (uint64_t)left : 0;
}

/* Passes the pieces of an answer to PROCESS_READ to the callback, and moves the cursor past them. */
static bool process_deliver_output(struct frame *answer, cordon_cursor *cursor, cordon_output_callback *callback,
                                   void *context, cordon_error **error)
{
    uint64_t start = frame_number(answer);
    bool is_all = frame_number(answer);
    cursor->skipped = start > cursor->position ? start - cursor->position : 0;
    cursor->position = start;
    for (bool wants_more = true; wants_more && !answer->malformed && !frame_is_whole(answer);) {
        cordon_stream stream = frame_number(answer) == CORDON_STDERR ? CORDON_STDERR : CORDON_STDOUT;
        size_t length = 0;
        const char *bytes = frame_bytes(answer, &length);
        cursor->position += length;
        wants_more = !callback || callback(context, stream, bytes, length);
    }
    cursor->has_ended = is_all && frame_is_whole(answer);
    return check_answer(answer, error);
}

bool cordon_sandbox_read_output(cordon_sandbox *sandbox, uint64_t id, cordon_cursor *cursor, size_t limit,
                                uint32_t wait_ms, cordon_output_callback *callback, void *context, cordon_error **error)
{
    int64_t deadline = deadline_in(wait_ms * MILLISECOND);
    uint64_t before = cursor->position;
    do {
        auto_frame struct frame question = question_of(PROCESS_READ);
        auto_frame struct frame answer = {0};
        frame_add_number(&question, id);
        frame_add_number(&question, cursor->position);
        frame_add_number(&question, limit);
        frame_add_number(&question, time_until(deadline));
        if (!ask(sandbox, &question, &answer, error) ||
            !process_deliver_output(&answer, cursor, callback, context, error))
            return false;
    } while (cursor->position == before && !cursor->has_ended && clock_now() < deadline);
    return true;
}

void process_pack_result(struct frame *answer, const cordon_result *result)
{
    const cordon_error *problem = cordon_result_error(result);
    size_t lengths[2];
    const char *streams[] = {cordon_result_stdout(result, &lengths[0]), cordon_result_stderr(result, &lengths[1])};
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        frame_add_bytes(answer, streams[i], lengths[i]);
    frame_add_text(answer, cordon_result_outcome(result));
    frame_add_number(answer, (uint64_t)cordon_result_exit_code(result));
    frame_add_number(answer, cordon_result_truncated(result));
    frame_add_text(answer, cordon_result_json(result));
    if (!problem)
        return;
    frame_add_number(answer, problem->code);
    frame_add_text(answer, problem->message);
    frame_add_text(answer, problem->hint);
}

static cordon_result *unpack_result(struct frame *answer, cordon_error **error)
{
    struct buffer streams[] = {BUFFER_UP_TO(FRAME_LIMIT), BUFFER_UP_TO(FRAME_LIMIT)};
    bool has_streams = true;
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        size_t length = 0;
        const char *bytes = frame_bytes(answer, &length);
        has_streams &= buffer_append(&streams[i], bytes, length);
    }
    struct result_parts parts = {.streams = streams};
    parts.outcome = frame_text(answer);
    parts.exit_code = (int)frame_number(answer);
    parts.truncated = frame_number(answer);
    parts.json = frame_text(answer);
    if (!frame_is_whole(answer)) {
        uint64_t code = frame_number(answer);
        error_set(&parts.error, code <= ERROR_EXCEEDED ? (enum error_code)code : ERROR_PROTOCOL, "%s",
                  frame_text(answer));
        error_hint(&parts.error, "%s", frame_text(answer));
    }
    bool is_whole = check_answer(answer, error) && (has_streams || fail_no_memory(error));
    cordon_result *result = is_whole ? result_assemble(&parts, error) : NULL;
    error_clear(&parts.error);
    buffer_free(&streams[0]);
    buffer_free(&streams[1]);
    return result;
}

bool cordon_sandbox_wait(cordon_sandbox *sandbox, uint64_t id, uint32_t wait_ms, cordon_result **result,
                         cordon_error **error)
{
    int64_t deadline = deadline_in(wait_ms * MILLISECOND);
    *result = NULL;
    do {
        auto_frame struct frame question = question_of(PROCESS_RESULT);
        auto_frame struct frame answer = {0};
        frame_add_number(&question, id);
        frame_add_number(&question, time_until(deadline));
        if (!ask(sandbox, &question, &answer, error))
            return false;
        if (frame_number(&answer))
            return (*result = unpack_result(&answer, error)) != NULL;
    } while (clock_now() < deadline);
    return true;
}
