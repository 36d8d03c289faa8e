#include "network/secret_value.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "base/places.h"
#include "base/process.h"
#include "base/text.h"
#include "policy/host_program.h"
#include "wire/proxy_messages.h"

#include <poll.h>
#include <signal.h>

#define COMMAND_TIMEOUT (60 * SECOND) /* it may ask the user to unlock a keyring */
#define FIXED_ARGUMENTS 3             /* those of the shell that starts a command */

void wipe_buffer(struct buffer *buffer)
{
    if (buffer->bytes)
        explicit_bzero(buffer->bytes, buffer->capacity);
    buffer_free(buffer);
}

void secret_value_wipe(struct secret_value *value)
{
    wipe_buffer(&value->text);
    wipe_buffer(&value->key_id);
    wipe_buffer(&value->session_token);
}

void secret_value_add(struct frame *frame, const struct secret_value *value)
{
    frame_add_text(frame, buffer_text(&value->text));
    frame_add_text(frame, buffer_text(&value->key_id));
    frame_add_text(frame, buffer_text(&value->session_token));
}

/* cordon's state has what the commands of other runs wrote: homes, stages and caches. */
static struct strings exposed_folders(struct arena *arena, const struct policy *policy, const struct plan *plan)
{
    struct strings folders = host_exposed_folders(arena, policy);
    const char *state = place_state(arena, &policy->caller);
    if (state && (state = path_resolve(arena, state)))
        strings_add(arena, &folders, state);
    for (size_t i = 0; plan && i < plan->mounts.count; i++)
        if (plan->mounts.items[i].kind == MOUNT_BIND && plan->mounts.items[i].writable)
            strings_add_once(arena, &folders, plan->mounts.items[i].source);
    return folders;
}

bool secret_source_prepare(struct arena *arena, const struct policy *policy, const struct plan *plan,
                           const struct secret *secret, struct secret_source *source, cordon_error **error)
{
    static const char hint[] = "keep the program and its files outside the workspace and the folders of --write";
    *source = (struct secret_source){.secret = secret, .caller = &policy->caller};
    if (!secret->command.count)
        return true;
    struct strings exposed = exposed_folders(arena, policy, plan);
    const char *name = secret->command.items[0];
    const char *program = host_program_find(arena, source->caller, &exposed, name);
    if (!program && host_program_find(arena, source->caller, &(struct strings){0}, name))
        return fail_with_hint(error, ERROR_DENIED, hint,
                              "%s, the command of the secret %s, lies where a sandbox could have changed it", name,
                              secret->variable);
    if (!program)
        return fail_with_hint(error, ERROR_INVALID,
                              "install it, or give \"command\" a program and a list of its arguments",
                              "cannot find %s, the command of the secret %s", name, secret->variable);

    /* Interpreters look for modules in the working directory, so that is not the workspace. */
    strings_add(arena, &source->argv, "/bin/sh");
    strings_add(arena, &source->argv, "-c");
    strings_add(arena, &source->argv, "cd / && exec \"$0\" \"$@\"");
    strings_add(arena, &source->argv, program);
    for (size_t i = 1; i < secret->command.count; i++) {
        if (host_text_is_exposed(arena, &exposed, secret->command.items[i]))
            return fail_with_hint(error, ERROR_DENIED, hint,
                                  "argument %zu of the command of the secret %s names a path that a sandbox could have "
                                  "changed",
                                  i, secret->variable);
        strings_add(arena, &source->argv, secret->command.items[i]);
    }
    source->env = host_program_environment(arena, source->caller, &exposed);
    return arena_check(arena, error);
}

/* False at the end of the output, or past the buffer's limit. */
static bool read_available(int fd, struct buffer *output)
{
    char chunk[4096];
    ssize_t count;
    while ((count = read(fd, chunk, sizeof chunk)) > 0 && buffer_append(output, chunk, (size_t)count))
        continue;
    bool may_go_on = count < 0 && (errno == EAGAIN || errno == EINTR);
    explicit_bzero(chunk, sizeof chunk);
    return may_go_on;
}

/* Reads until the process ends, since a daemon that it started may keep the pipe open. Returns why it gave up. */
static const char *collect(const struct process *process, int fd, int cancel_fd, struct buffer *output)
{
    struct pollfd awaited[] = {{fd, POLLIN, 0}, {process->pidfd, POLLIN, 0}, {cancel_fd, POLLIN, 0}};
    for (int64_t deadline = deadline_in(COMMAND_TIMEOUT), left; (left = deadline - clock_now()) > 0;) {
        if (poll(awaited, COUNT_OF(awaited), (int)(left / MILLISECOND) + 1) < 0 && errno != EINTR)
            return "could not be watched";
        if (awaited[0].fd >= 0 && !read_available(fd, output))
            awaited[0].fd = -1;
        if (output->failed)
            return "printed more than 16 KiB";
        if (awaited[1].revents)
            return NULL;
        if (awaited[2].revents)
            return "was interrupted";
    }
    return "did not end within a minute";
}

static bool run_command(const struct secret_source *source, int cancel_fd, struct buffer *output, cordon_error **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot make a pipe");
    auto_close int ours = ends[0];
    auto_close int theirs = ends[1];
    struct process process;
    if (!fd_set_nonblocking(ours))
        return fail_errno(error, "cannot make a pipe");
    if (!process_start_external(&process, source->argv.items, source->env.items, (const int[]){-1, theirs, -1}, 3,
                                error))
        return false;
    close_fd(&theirs);

    const char *problem = collect(&process, ours, cancel_fd, output);
    if (problem && process.pidfd >= 0)
        kill(-process.pid, SIGKILL);
    int status = process_finish(&process, clock_now());
    if (!problem && status == 0)
        return true;
    char ending[sizeof "exited with status 255"];
    text_format(ending, sizeof ending, status < 0 ? "was killed" : "exited with status %d", status);
    bool is_cancelled = cancel_fd >= 0 && fd_wait(cancel_fd, POLLIN, -1, clock_now());
    return fail_with_hint(error, is_cancelled ? ERROR_CANCELLED : ERROR_INVALID,
                          "run it yourself to see why; cordon shows none of its output",
                          "%s, the command of the secret %s, %s", source->argv.items[FIXED_ARGUMENTS],
                          source->secret->variable, problem ? problem : ending);
}

/* Editors and programs add a byte-order mark and a line end, which are no part of the value. */
static void trim(struct buffer *value)
{
    if (text_after(buffer_text(value), "\xef\xbb\xbf"))
        buffer_consume(value, 3);
    while (value->length > 0 && (value->bytes[value->length - 1] == '\n' || value->bytes[value->length - 1] == '\r'))
        value->bytes[--value->length] = '\0';
}

static bool read_variable(const struct caller *caller, const char *name, struct buffer *value, cordon_error **error)
{
    const char *text = caller_variable(caller, name);
    if (!text || !*text) {
        error_set(error, ERROR_INVALID, "the secret variable %s is %s", name, text ? "empty" : "not set");
        error_hint(error, "export %s before running cordon", name);
        return false;
    }
    return buffer_append_text(value, text) ||
           fail(error, ERROR_INVALID, "the secret %s is longer than %zu KiB", name, PROXY_SECRET_LIMIT >> 10);
}

static bool read_text(const struct secret_source *source, int cancel_fd, struct buffer *text, cordon_error **error)
{
    const struct secret *secret = source->secret;
    if (secret->file) {
        if (!file_read(AT_FDCWD, secret->file, text))
            return fail_errno(error, "cannot read the secret %s from %s", secret->variable, secret->file);
        trim(text);
        return text->length > 0 || fail_with_hint(error, ERROR_INVALID, "put the value in that file",
                                                  "the secret file %s is empty", secret->file);
    }
    if (!secret->command.count)
        return read_variable(source->caller, secret->variable, text, error);
    if (!run_command(source, cancel_fd, text, error))
        return false;
    trim(text);
    return text->length > 0 || fail_with_hint(error, ERROR_INVALID, "it must print the value on stdout",
                                              "%s, the command of the secret %s, printed nothing",
                                              source->argv.items[FIXED_ARGUMENTS], secret->variable);
}

/* The text is the secret key alone, or the JSON of a credential_process, which has all three parts. */
static bool read_aws_parts(const struct secret_source *source, struct secret_value *value, cordon_error **error)
{
    const struct secret *secret = source->secret;
    const char *text = buffer_text(&value->text);
    if (text[strspn(text, " \t\r\n")] != '{') {
        const char *token = caller_variable(source->caller, secret->token_variable);
        return read_variable(source->caller, secret->key_id_variable, &value->key_id, error) &&
               (!token || !*token ||
                read_variable(source->caller, secret->token_variable, &value->session_token, error));
    }
    auto_json json_object *parts = json_parse(text, value->text.length);
    const char *key_id = json_get_text(parts, "AccessKeyId");
    const char *key = json_get_text(parts, "SecretAccessKey");
    const char *token = json_get_text(parts, "SessionToken");
    if (!key_id || !*key_id || !key || !*key)
        return fail_with_hint(error, ERROR_INVALID, "give it what 'aws configure export-credentials' prints",
                              "the secret %s is not JSON with AccessKeyId and SecretAccessKey", secret->variable);
    explicit_bzero(value->text.bytes, value->text.length);
    buffer_clear(&value->text);
    return (buffer_append_text(&value->text, key) && buffer_append_text(&value->key_id, key_id) &&
            buffer_append_text(&value->session_token, token ? token : "")) ||
           fail_no_memory(error);
}

static bool has_control(const struct buffer *text)
{
    for (size_t i = 0; i < text->length; i++)
        if ((unsigned char)text->bytes[i] < ' ' || text->bytes[i] == 0x7f)
            return true;
    return false;
}

bool secret_value_read(const struct secret_source *source, int cancel_fd, struct secret_value *value,
                       cordon_error **error)
{
    value->text = value->key_id = value->session_token = BUFFER_UP_TO(PROXY_SECRET_LIMIT);
    if (!read_text(source, cancel_fd, &value->text, error) ||
        (source->secret->injection == INJECT_AWS_SIGV4 && !read_aws_parts(source, value, error)))
        return false;
    if (has_control(&value->text) || has_control(&value->key_id) || has_control(&value->session_token))
        return fail_with_hint(error, ERROR_INVALID, "remove it: an HTTP header cannot carry one",
                              "the secret %s holds a line break or another control character",
                              source->secret->variable);
    return true;
}
