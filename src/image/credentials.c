#include "image/credentials.h"

#include "base/base64.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"
#include "engine/address.h"
#include "image/reference.h"
#include "policy/host_program.h"

#include <fcntl.h>
#include <poll.h>

/* The key under which the default registry's credentials are stored. */
#define DEFAULT_SERVER "https://index." DEFAULT_REGISTRY "/v1/"
#define AUTH_VARIABLE "DOCKER_AUTH_CONFIG"
#define ANSWER_LIMIT ((size_t)64 << 10)
#define HELPER_TIMEOUT (60 * SECOND) /* it may ask the user to unlock a key ring */

/* The helper gets a PATH without the workspace too, since it may be a script or start other programs. */
static struct strings helper_environment(struct arena *arena, const struct credentials_query *query)
{
    struct strings env = {0};
    list_each (entry, &query->caller->environment)
        strings_add(arena, &env, *entry);
    variables_set(arena, &env, "PATH", host_search_path(arena, query->caller, &query->exposed));
    return env;
}

static bool read_answer(int fd, int cancel_fd, struct buffer *answer)
{
    int64_t deadline = deadline_in(HELPER_TIMEOUT);
    while (fd_wait(fd, POLLIN, cancel_fd, deadline)) {
        char chunk[4096];
        ssize_t count = read(fd, chunk, sizeof chunk);
        if (count == 0)
            return true;
        if (count < 0 && errno != EINTR)
            return false;
        if (count > 0 && !buffer_append(answer, chunk, (size_t)count)) {
            errno = EFBIG;
            return false;
        }
    }
    return false;
}

/* The helper's input is written before it starts, so that a helper that exits early cannot raise SIGPIPE here. */
static bool run_helper(const char *program, const struct strings *env, const char *server, int cancel_fd,
                       struct buffer *answer, cordon_error **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot make a pipe");
    auto_close int question = ends[0];
    bool is_written = fd_write_all(ends[1], server, strlen(server));
    close_fd(&ends[1]);
    if (!is_written || pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot make a pipe");
    auto_close int output = ends[0];

    struct process helper = NO_PROCESS;
    /* The helper runs outside the workspace, since interpreters look for modules in the working directory. */
    const char *const argv[] = {"/bin/sh", "-c", "cd / && exec \"$0\" get", program, NULL};
    bool is_started = process_start_external(&helper, argv, env->items, (const int[]){question, ends[1], -1}, 3, error);
    close_fd(&ends[1]);
    bool ok = is_started && (read_answer(output, cancel_fd, answer) ||
                             fail_errno(error, "no answer from the credential helper %s", program));
    process_finish(&helper, deadline_in(ok ? SECOND : 0));
    return ok;
}

static bool ask_helper(struct arena *arena, const struct credentials_query *query, const char *name, const char *server,
                       struct credentials *found, cordon_error **error)
{
    const char *hint = "install it outside the workspace, or correct credHelpers or credsStore in Docker's config.json";
    const char *program =
        host_program_find(arena, query->caller, &query->exposed, arena_format(arena, "docker-credential-%s", name));
    if (!program)
        return fail_with_hint(error, ERROR_NOT_FOUND, hint,
                              "the credential helper docker-credential-%s is not on PATH outside the workspace", name);

    struct strings env = helper_environment(arena, query);
    auto_buffer struct buffer answer = BUFFER_UP_TO(ANSWER_LIMIT);
    if (!arena_check(arena, error) || !run_helper(program, &env, server, query->cancel_fd, &answer, error))
        return false;
    auto_json json_object *reply = json_parse(buffer_text(&answer), answer.length);
    const char *username = json_get_text(reply, "Username");
    const char *secret = json_get_text(reply, "Secret");
    /* The helper's output is not shown, since it may hold the secret. */
    if (!username || !secret)
        return strstr(buffer_text(&answer), "credentials not found") ||
               fail_with_hint(error, ERROR_DENIED, "log in to the registry again",
                              "the credential helper %s failed for %s", program, server);
    if (text_equal(username, "<token>"))
        found->token = arena_copy(arena, secret);
    else
        *found = (struct credentials){arena_copy(arena, username), arena_copy(arena, secret), NULL};
    return true;
}

/* Keys are hosts, or URLs with any path. */
static json_object *entry_for(struct arena *arena, json_object *entries, const char *server)
{
    if (!json_object_is_type(entries, json_type_object) || json_get(entries, server))
        return json_get(entries, server);
    const char *wanted = text_equal(server, DEFAULT_SERVER) ? "index." DEFAULT_REGISTRY : server;
    json_object_iter entry;
    json_object_object_foreachC(entries, entry)
    {
        const char *host = strstr(entry.key, "://");
        host = host ? host + 3 : entry.key;
        if (text_equal(arena_copy_bytes(arena, host, strcspn(host, "/")), wanted))
            return entry.val;
    }
    return NULL;
}

static const char *copy_member(struct arena *arena, json_object *entry, const char *key)
{
    const char *text = json_get_text(entry, key);
    return text && text[0] ? arena_copy(arena, text) : NULL;
}

static bool read_stored(struct arena *arena, json_object *config, const char *origin, const char *server,
                        struct credentials *found, cordon_error **error)
{
    json_object *entry = entry_for(arena, json_get(config, "auths"), server);
    *found = (struct credentials){copy_member(arena, entry, "username"), copy_member(arena, entry, "password"),
                                  copy_member(arena, entry, "identitytoken")};
    const char *encoded = json_get_text(entry, "auth");
    if (!encoded || !encoded[0])
        return true;
    const char *pair = base64_decode(arena, encoded);
    const char *colon = pair ? strchr(pair, ':') : NULL;
    if (!colon)
        return fail_with_hint(error, ERROR_INVALID, "log in to the registry again",
                              "the credentials for %s in %s are malformed", server, origin);
    found->username = arena_copy_bytes(arena, pair, (size_t)(colon - pair));
    found->password = colon + 1;
    return true;
}

static bool encode_header(struct arena *arena, const struct credentials *found, const char *server, const char **header,
                          cordon_error **error)
{
    bool failed = false;
    auto_json json_object *object = json_object_new_object();
    json_put_text(&failed, object, "username", found->username);
    json_put_text(&failed, object, "password", found->password);
    json_put_text(&failed, object, "identitytoken", found->token);
    json_put_text(&failed, object, "serveraddress", server);
    const char *text = failed ? NULL : json_text(object);
    if (!text)
        return fail_no_memory(error);
    *header = arena_format(arena, "X-Registry-Auth: %s", base64url_encode(arena, text));
    return arena_check(arena, error);
}

static bool read_config(struct arena *arena, const struct credentials_query *query, json_object *config,
                        const char *server, struct credentials *found, cordon_error **error)
{
    const char *helper = json_get_text(json_get(config, "credHelpers"), server);
    helper = helper ? helper : json_get_text(config, "credsStore");

    if (helper && helper[0] && !ask_helper(arena, query, helper, server, found, error))
        return false;
    return found->username || found->token || read_stored(arena, config, "Docker's config.json", server, found, error);
}

static const char *server_of(const char *registry)
{
    return text_equal(registry, DEFAULT_REGISTRY) ? DEFAULT_SERVER : registry;
}

bool credentials_find(struct arena *arena, const struct credentials_query *query, struct credentials *found,
                      cordon_error **error)
{
    const char *server = server_of(query->registry);

    /* As in the docker program, the variable outranks the file and its helpers, one registry at a time. */
    const char *text = caller_variable(query->caller, AUTH_VARIABLE);
    auto_json json_object *given = text ? json_parse(text, strlen(text)) : NULL;
    if (text && text[0] && !json_object_is_type(given, json_type_object))
        return fail_with_hint(error, ERROR_INVALID, "write it as Docker's config.json is written, or unset it",
                              AUTH_VARIABLE " is not a JSON object");
    if (!read_stored(arena, given, AUTH_VARIABLE, server, found, error))
        return false;

    auto_json json_object *config = NULL;
    if (!found->username && !found->token &&
        (!docker_config_read(arena, query->caller, &config, error) ||
         !read_config(arena, query, config, server, found, error)))
        return false;
    return arena_check(arena, error);
}

bool credentials_header(struct arena *arena, const struct policy *policy, const char *registry, int cancel_fd,
                        const char **header, cordon_error **error)
{
    *header = NULL;
    struct credentials_query query = {&policy->caller, registry, host_exposed_folders(arena, policy), cancel_fd};
    struct credentials found = {0};
    return credentials_find(arena, &query, &found, error) &&
           ((!found.username && !found.token) || encode_header(arena, &found, server_of(registry), header, error));
}
