#include "kube/credentials.h"

#include "base/fd.h"
#include "base/memo.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "kube/yaml.h"
#include "policy/document.h"
#include "policy/host_program.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>

#define CREDENTIAL_LIMIT ((size_t)1 << 20)
/* A plug-in may wait for a login in a browser. */
#define PLUGIN_TIMEOUT (120 * SECOND)
/* A token must still be good when its request arrives. */
#define EXPIRY_MARGIN_SECONDS 10
#define STDERR_SHOWN 600
#define WHITE_SPACE " \t\r\n"

static void wipe(struct buffer *buffer)
{
    if (buffer->bytes)
        explicit_bzero(buffer->bytes, buffer->length);
    buffer_free(buffer);
    *buffer = BUFFER_UP_TO(CREDENTIAL_LIMIT);
}

void kube_credentials_free(struct kube_credentials *credentials)
{
    wipe(&credentials->token);
    wipe(&credentials->certificate);
    wipe(&credentials->key);
    credentials->expiry = 0;
    credentials->is_known = false;
}

static size_t trimmed_length(const char *text)
{
    size_t length = strlen(text);
    while (length > 0 && strchr(WHITE_SPACE, text[length - 1]))
        length--;
    return length;
}

bool kube_credentials_set(struct kube_credentials *credentials, const char *token, const char *certificate,
                          const char *key, cordon_error **error)
{
    kube_credentials_free(credentials);
    token = token ? token + strspn(token, WHITE_SPACE) : "";
    size_t length = trimmed_length(token);
    if (strcspn(token, "\r\n") < length)
        return fail(error, ERROR_INVALID, "the token for the cluster holds a line break");
    credentials->is_known = buffer_append(&credentials->token, token, length) &&
                            buffer_append_text(&credentials->certificate, certificate ? certificate : "") &&
                            buffer_append_text(&credentials->key, key ? key : "");
    return credentials->is_known ||
           fail(error, ERROR_INVALID, "a credential for the cluster is over %zu MiB", CREDENTIAL_LIMIT >> 20);
}

/* Reads stdout and stderr until the plug-in has ended, though a browser that it started may still hold them. */
static const char *collect(const struct process *process, const int fds[2], int cancel_fd, struct buffer said[2])
{
    int64_t deadline = deadline_in(PLUGIN_TIMEOUT);
    struct pollfd watched[] = {
        {fds[0], POLLIN, 0}, {fds[1], POLLIN, 0}, {process->pidfd, POLLIN, 0}, {cancel_fd, POLLIN, 0}};
    for (bool has_ended = false;;) {
        if (poll(watched, COUNT_OF(watched), deadline_timeout(deadline)) < 0)
            continue;
        if (watched[3].revents)
            return "was cancelled";
        if (has_ended && !watched[0].revents && !watched[1].revents)
            return NULL;
        has_ended = watched[2].revents;
        for (size_t i = 0; i < 2; i++) {
            char bytes[4096];
            ssize_t count = watched[i].revents ? read(fds[i], bytes, sizeof bytes) : -1;
            if (count == 0)
                watched[i].fd = -1;
            if (count > 0 && !buffer_append(&said[i], bytes, (size_t)count))
                return "wrote more than 1 MiB";
        }
        if (clock_now() >= deadline)
            return "did not end within 2 minutes";
    }
}

static bool run_plugin(const struct kube *kube, const char *const *argv, struct buffer said[2], cordon_error **error)
{
    const char *name = kube->config.plugin.command.items[0];
    int out[2] = {-1, -1};
    int err[2] = {-1, -1};
    bool has_pipes = pipe2(out, O_CLOEXEC) == 0 && pipe2(err, O_CLOEXEC) == 0;
    auto_close int out_read = out[0];
    auto_close int out_write = out[1];
    auto_close int err_read = err[0];
    auto_close int err_write = err[1];
    struct process process = NO_PROCESS;
    if (!has_pipes)
        return fail_errno(error, "cannot run %s", name);
    if (!process_start_external(&process, argv, kube->config.plugin.environment.items,
                                (const int[]){-1, out_write, err_write}, 3, error))
        return false;
    close_fd(&out_write);
    close_fd(&err_write);
    const char *problem = collect(&process, (const int[]){out_read, err_read}, kube->cancel_fd, said);
    if (problem && process.pidfd >= 0)
        kill(-process.pid, SIGKILL);
    int status = process_finish(&process, clock_now());
    /* The status is unknown if the host program reaped the plug-in, and then its answer decides. */
    if (!problem && (status == 0 || (status < 0 && said[0].length)))
        return true;
    const char *words = buffer_text(&said[1]);
    size_t length = trimmed_length(words);
    size_t skipped = length > STDERR_SHOWN ? length - STDERR_SHOWN : 0;
    bool is_cancelled = kube->cancel_fd >= 0 && fd_wait(kube->cancel_fd, POLLIN, -1, clock_now());
    return fail_with_hint(error, is_cancelled ? ERROR_CANCELLED : ERROR_DENIED,
                          "log in to the cluster again, until `kubectl get pods` works without a prompt",
                          "%s, the exec plug-in of %s, %s%s%.*s", name, kube->config.origin,
                          problem ? problem : "failed", length ? ": " : "", (int)(length - skipped), words + skipped);
}

/* RFC 3339. Returns 0 if it is malformed. */
static time_t parse_time(const char *text)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (!rest)
        return 0;
    rest += *rest == '.' ? 1 + strspn(rest + 1, "0123456789") : 0;
    if (text_equal(rest, "Z"))
        return timegm(&parts);
    struct tm offset = {0};
    const char *end = *rest == '+' || *rest == '-' ? strptime(rest + 1, "%H:%M", &offset) : NULL;
    time_t seconds = ((time_t)offset.tm_hour * 60 + offset.tm_min) * 60;
    return end && !*end ? timegm(&parts) + (*rest == '+' ? -seconds : seconds) : 0;
}

static bool take_answer(struct kube *kube, const struct buffer *answer, cordon_error **error)
{
    const struct kube_plugin *plugin = &kube->config.plugin;
    auto_json json_object *top = yaml_parse("", buffer_text(answer), answer->length, NULL);
    json_object *status = json_get(top, "status");
    const char *version = json_get_text(top, "apiVersion");
    const char *token = json_get_text(status, "token");
    const char *certificate = json_get_text(status, "clientCertificateData");
    const char *key = json_get_text(status, "clientKeyData");
    const char *until = json_get_text(status, "expirationTimestamp");
    time_t expiry = until ? parse_time(until) : 0;
    const char *problem = NULL;
    if (!version || !status)
        problem = "no ExecCredential";
    else if (!text_equal(version, plugin->api_version))
        problem = "another apiVersion than the kubeconfig names";
    else if (!(token && *token) && !(certificate && key))
        problem = "neither a token nor a certificate with its key";
    else if (until && !expiry)
        problem = "a malformed expirationTimestamp";
    if (problem)
        return fail_with_hint(error, ERROR_INVALID, "run it yourself to see; cordon shows none of its stdout",
                              "%s, the exec plug-in of %s, printed %s", plugin->command.items[0], kube->config.origin,
                              problem);
    if (!kube_credentials_set(&kube->credentials, token, certificate, key, error))
        return false;
    kube->credentials.expiry = expiry;
    return true;
}

static const char *own_directory(struct arena *arena)
{
    const char *directory = caller_capture(arena, NULL).directory;
    return directory ? directory : "/";
}

/* The plug-in runs outside the sandbox, so nothing that a command can write may have a say in it. */
static bool find_plugin(struct arena *arena, const struct kube *kube, struct strings *argv, cordon_error **error)
{
    const struct kube_plugin *plugin = &kube->config.plugin;
    const struct caller *caller = kube->choice.caller;
    const char *name = plugin->command.items[0];
    const char *program = host_program_find(arena, caller, &plugin->exposed, name);
    if (plugin->needs_terminal)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "log in with kubectl, and set interactiveMode to IfAvailable",
                              "%s, the exec plug-in of %s, needs a terminal", name, kube->config.origin);
    if (!program && !host_program_find(arena, caller, &(struct strings){0}, name))
        return fail_with_hint(error, ERROR_NOT_FOUND,
                              plugin->install_hint ? plugin->install_hint : "install it, or give its whole path",
                              "there is no program %s, the exec plug-in of %s", name, kube->config.origin);
    /* npx and python -m load code from the folder that they start in, which is the process's own. */
    if (host_path_is_exposed(arena, &plugin->exposed, own_directory(arena)))
        strings_split(arena, argv, "/bin/sh\n-c\ncd / && exec \"$@\"\nsh", "\n");
    bool is_exposed = !program;
    list_each (word, &plugin->command) {
        const char *path = caller_path(arena, caller, *word);
        bool is_first = word == plugin->command.items;
        is_exposed |= !is_first && **word && path[0] == '/' && (strpbrk(*word, "/.") && access(path, F_OK) == 0) &&
                      host_path_is_exposed(arena, &plugin->exposed, path_join(arena, "/", path));
        strings_add(arena, argv, is_first && program ? program : *word);
    }
    if (is_exposed)
        return fail_with_hint(
            error, ERROR_DENIED, "move it, and the files that it names, out of the workspace",
            "%s, the exec plug-in of %s, would run on this machine from files that commands can change", name,
            kube->config.origin);
    return arena_check(arena, error);
}

static bool is_current(const struct kube_credentials *credentials)
{
    return credentials->is_known && (!credentials->expiry || time(NULL) + EXPIRY_MARGIN_SECONDS < credentials->expiry);
}

/* All that the plug-in is given, and the server that its answer goes to. Empty if that is over the limit. */
static struct buffer describe_login(const struct kube *kube, const struct strings *argv)
{
    struct buffer question = BUFFER_UP_TO(CREDENTIAL_LIMIT);
    buffer_format(&question, "%zu %s\n", argv->count, kube->config.server);
    list_each (word, argv)
        buffer_append(&question, *word, strlen(*word) + 1);
    list_each (variable, &kube->config.plugin.environment)
        buffer_append(&question, *variable, strlen(*variable) + 1);
    if (question.failed)
        wipe(&question);
    return question;
}

/* memo may be NULL. What it has held since that time is used, unless it has expired. */
static bool log_in(struct kube *kube, const struct strings *argv, struct memo *memo, int64_t since,
                   cordon_error **error)
{
    struct buffer question = describe_login(kube, argv);
    struct buffer said[] = {BUFFER_UP_TO(CREDENTIAL_LIMIT), BUFFER_UP_TO(CREDENTIAL_LIMIT)};
    const struct buffer *kept = memo ? memo_get(memo, &question, since) : NULL;
    bool ok = kept && take_answer(kube, kept, NULL) && is_current(&kube->credentials);
    if (!ok) {
        ok = run_plugin(kube, argv->items, said, error) && take_answer(kube, &said[0], error);
        if (ok && memo)
            memo_put(memo, &question, &said[0]);
    }
    wipe(&question);
    wipe(&said[0]);
    wipe(&said[1]);
    return ok;
}

static bool ask_plugin(struct kube *kube, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings argv = {0};
    if (!find_plugin(&arena, kube, &argv, error))
        return false;
    /* After a refusal, only an answer that is newer will do. */
    const struct kube_credentials *held = &kube->credentials;
    int64_t since = !held->is_known && (held->token.length || held->certificate.length) ? clock_now() : 0;
    struct memo *memo = kube->choice.login;
    bool is_locked = memo && memo_lock(memo, kube->cancel_fd, deadline_in(PLUGIN_TIMEOUT));
    if (!is_locked && kube->cancel_fd >= 0 && fd_wait(kube->cancel_fd, POLLIN, -1, clock_now()))
        return fail(error, ERROR_CANCELLED, "cancelled while logging in to the cluster");
    bool ok = log_in(kube, &argv, is_locked ? memo : NULL, since, error);
    if (is_locked)
        memo_unlock(memo);
    return ok;
}

bool kube_credentials_renew(struct kube *kube, cordon_error **error)
{
    const struct kube_config *config = &kube->config;
    struct kube_credentials *credentials = &kube->credentials;
    if (config->plugin.command.count)
        return is_current(credentials) || ask_plugin(kube, error);
    auto_buffer struct buffer token = DOCUMENT_TEXT;
    auto_error cordon_error *unread = NULL;
    if (config->token_file && document_read(config->token_file, "token file", &token, &unread) && token.length)
        return kube_credentials_set(credentials, buffer_text(&token), config->certificate, config->key, error);
    /* While the file is being replaced, the last token serves. */
    if (credentials->is_known)
        return true;
    if (!config->token_file || config->token)
        return kube_credentials_set(credentials, config->token, config->certificate, config->key, error);
    error_move(error, &unread);
    return fail(error, ERROR_INVALID, "the token file %s is empty", config->token_file);
}
