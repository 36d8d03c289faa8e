/* The mcpServers file. Other programs' keys are ignored unless they restrict, but a near miss is an error. */
#include "mcp/config.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "mcp/restrictions.h"
#include "policy/document.h"

#include <strings.h>

#define TOKEN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"
#define SHORTEST_SECRET 6

static const char *const top_keys[] = {"mcpServers", "groups", NULL};
static const char *const server_keys[] = {"command",         "args",     "env",   "cwd",     "url",
                                          "headers",         "type",     "group", "timeout", "start_timeout",
                                          "circuit_breaker", "disabled", NULL};
static const char *const inherited[] = {"HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"};

struct reading {
    struct arena *arena;
    const struct caller *caller;
    struct mcp_endpoint *endpoint;
    json_object *entry;
    cordon_error **error;
};

static bool check_slips(json_object *object, const char *const *known, cordon_error **error)
{
    json_object_iter member;
    json_object_object_foreachC(object, member)
    {
        const char *meant = NULL;
        bool is_known = false;
        for (const char *const *key = known; *key; key++) {
            is_known |= text_equal(*key, member.key);
            if (strcasecmp(*key, member.key) == 0 || text_distance(*key, member.key) <= (strlen(*key) > 4 ? 2U : 1U))
                meant = *key;
        }
        if (meant && !is_known) {
            error_set(error, ERROR_INVALID, "unknown key '%s'", member.key);
            error_hint(error, "did you mean '%s'?", meant);
            return false;
        }
    }
    return true;
}

static void note_secret(const struct reading *reading, const char *text)
{
    if (strlen(text) >= SHORTEST_SECRET)
        strings_add_once(reading->arena, &reading->endpoint->secrets, text);
}

/* Fills in ${NAME}, ${env:NAME} and ${NAME:-default}. A number or a boolean is taken as text. */
static const char *expand(const struct reading *reading, json_object *value, const char *path)
{
    if (!value || json_object_is_type(value, json_type_object) || json_object_is_type(value, json_type_array)) {
        document_wrong_type(path, "a string", value, reading->error);
        return NULL;
    }
    auto_buffer struct buffer out = DOCUMENT_TEXT;
    const char *rest = json_object_get_string(value);
    for (const char *start, *end; (start = strstr(rest, "${")) && (end = strchr(start, '}')); rest = end + 1) {
        buffer_append(&out, rest, (size_t)(start - rest));
        const char *name = arena_copy_bytes(reading->arena, start + 2, (size_t)(end - start - 2));
        const char *fallback = strstr(name, ":-");
        name = fallback ? arena_copy_bytes(reading->arena, name, (size_t)(fallback - name)) : name;
        name = text_after(name, "env:") ? text_after(name, "env:") : name;
        const char *found = caller_variable(reading->caller, name);
        if (!found && !fallback) {
            error_set(reading->error, ERROR_INVALID, "'%s' needs the variable %s, which is not set", path, name);
            error_hint(reading->error, "set it, or write ${%s:-default}", name);
            return NULL;
        }
        note_secret(reading, found ? found : "");
        buffer_append_text(&out, fallback && (!found || !found[0]) ? fallback + 2 : found);
    }
    if (buffer_append_text(&out, rest))
        return arena_copy(reading->arena, buffer_text(&out));
    error_set(reading->error, ERROR_INVALID, "'%s' is longer than 2 MiB", path);
    return NULL;
}

static bool add_pair(const struct reading *reading, bool is_header, const char *name, const char *value)
{
    note_secret(reading, value);
    if (!is_header) {
        variables_set(reading->arena, &reading->endpoint->env, name, value);
        return (name[0] && !strchr(name, '=')) ||
               fail(reading->error, ERROR_INVALID, "env: '%s' cannot be the name of a variable", name);
    }
    if (!name[0] || name[strspn(name, TOKEN_CHARACTERS)] || strpbrk(value, "\r\n"))
        return fail_with_hint(reading->error, ERROR_INVALID, "use one word as the name, and one line as the value",
                              "headers: '%s' cannot be sent as a header", name);
    /* "Bearer TOKEN": a server may repeat the token alone. */
    note_secret(reading, strchr(value, ' ') ? strrchr(value, ' ') + 1 : "");
    strings_add(reading->arena, &reading->endpoint->headers, arena_format(reading->arena, "%s: %s", name, value));
    return true;
}

static bool read_pairs(const struct reading *reading, const char *key)
{
    json_object *pairs = json_get(reading->entry, key);
    if (!json_object_is_type(pairs, json_type_object))
        return !pairs || document_wrong_type(key, "an object of names and values", pairs, reading->error);
    json_object_iter pair;
    json_object_object_foreachC(pairs, pair)
    {
        const char *value = expand(reading, pair.val, arena_format(reading->arena, "%s.%s", key, pair.key));
        if (!value || !add_pair(reading, text_equal(key, "headers"), pair.key, value))
            return false;
    }
    return true;
}

static bool read_command(const struct reading *reading)
{
    struct mcp_endpoint *endpoint = reading->endpoint;
    json_object *arguments = json_get(reading->entry, "args");
    if (arguments && !json_object_is_type(arguments, json_type_array))
        return document_wrong_type("args", "a list of strings", arguments, reading->error);
    for (size_t i = 0; i <= json_length(arguments); i++) {
        const char *word = i ? expand(reading, json_object_array_get_idx(arguments, i - 1), "args")
                             : expand(reading, json_get(reading->entry, "command"), "command");
        if (!word)
            return false;
        const char *option = i && word[0] == '-' ? word : i > 1 ? endpoint->argv.items[i - 1] : "";
        if (option[0] == '-' && (strcasestr(option, "key") || strcasestr(option, "token") ||
                                 strcasestr(option, "secret") || strcasestr(option, "pass")))
            note_secret(reading, option != word ? word : strchr(word, '=') ? strchr(word, '=') + 1 : "");
        strings_add(reading->arena, &endpoint->argv, word);
        if (!arena_check(reading->arena, reading->error))
            return false;
    }
    json_object *folder = json_get(reading->entry, "cwd");
    const char *named = folder ? expand(reading, folder, "cwd") : ".";
    if (!named)
        return false;
    endpoint->folder = path_join(reading->arena, endpoint->folder, named);
    endpoint->names_folder = folder != NULL;
    for (size_t i = 0; i < COUNT_OF(inherited); i++)
        if (caller_variable(reading->caller, inherited[i]))
            variables_set(reading->arena, &endpoint->env, inherited[i], caller_variable(reading->caller, inherited[i]));
    return read_pairs(reading, "env");
}

static bool read_url(const struct reading *reading)
{
    const char *url = reading->endpoint->url = expand(reading, json_get(reading->entry, "url"), "url");
    if (!url)
        return false;
    if (strncasecmp(url, "http://", 7) != 0 && strncasecmp(url, "https://", 8) != 0)
        return fail(reading->error, ERROR_INVALID, "'url' must start with http:// or https://");
    struct strings parts = {0};
    strings_split(reading->arena, &parts, strchrnul(url, '?'), "?&");
    list_each (part, &parts)
        note_secret(reading, strchr(*part, '=') ? strchr(*part, '=') + 1 : *part);
    const char *type = json_get_text(reading->entry, "type");
    if (type && strcasecmp(type, "sse") == 0)
        return fail_with_hint(reading->error, ERROR_UNSUPPORTED,
                              "use its streamable HTTP address, often /mcp, with \"type\": \"http\"",
                              "the HTTP+SSE transport is not supported");
    return read_pairs(reading, "headers");
}

static bool read_time(json_object *object, const char *key, int64_t *time, cordon_error **error)
{
    json_object *value = json_get(object, key);
    if (!value || (units_parse_time(json_object_get_string(value), time, error) &&
                   ((*time > 0 && *time <= 86400 * SECOND) ||
                    fail_with_hint(error, ERROR_INVALID, "a bare number is seconds; write 500ms, 30s or 5m",
                                   "it must be above 0 and at most a day"))))
        return true;
    error_prefix(error, "%s", key);
    return false;
}

static bool read_switch(json_object *object, const char *key, bool *is_on, cordon_error **error)
{
    json_object *value = json_get(object, key);
    if (!json_object_is_type(value, json_type_boolean))
        return !value || document_wrong_type(key, "true or false", value, error);
    *is_on = json_object_get_boolean(value);
    return true;
}

static bool read_breaker(json_object *breaker, struct mcp_endpoint *endpoint, cordon_error **error)
{
    if (!breaker)
        return true;
    if (!document_check_keys(breaker, "circuit_breaker", (const char *[]){"failures", "recovery", NULL}, error))
        return false;
    const char *text = json_object_get_string(json_get(breaker, "failures"));
    uint64_t count = endpoint->failure_limit;
    if (text && (!units_parse_number(text, 1, &count) || count > 1000))
        return fail(error, ERROR_INVALID, "'circuit_breaker.failures' must be a whole number from 0 to 1000");
    endpoint->failure_limit = (unsigned)count;
    return read_time(breaker, "recovery", &endpoint->recovery_time, error);
}

static bool read_server(const struct reading *reading, json_object *document, bool *is_disabled)
{
    json_object *entry = reading->entry;
    struct mcp_endpoint *endpoint = reading->endpoint;
    cordon_error **error = reading->error;
    if (!json_object_is_type(entry, json_type_object))
        return document_wrong_type(endpoint->name, "an object with a command or a url", entry, error);
    if (!check_slips(entry, server_keys, error) ||
        !mcp_restrictions_read(reading->arena, document, entry, endpoint, is_disabled, error))
        return false;
    if (*is_disabled)
        return true;
    if (!json_get(entry, "command") == !json_get(entry, "url"))
        return fail(error, ERROR_INVALID, "it needs either 'command' or 'url'");
    json_object *group = json_get(entry, "group");
    if (group && (!json_object_is_type(group, json_type_string) || !json_object_get_string_len(group)))
        return fail(error, ERROR_INVALID, "'group' must be a name");
    endpoint->group = group ? arena_copy(reading->arena, json_object_get_string(group)) : NULL;
    return read_time(entry, "tool_timeout_sec", &endpoint->timeout, error) &&
           read_time(entry, "startup_timeout_sec", &endpoint->start_timeout, error) &&
           read_time(entry, "timeout", &endpoint->timeout, error) &&
           read_time(entry, "start_timeout", &endpoint->start_timeout, error) &&
           read_breaker(json_get(entry, "circuit_breaker"), endpoint, error) &&
           (json_get(entry, "url") ? read_url(reading) : read_command(reading));
}

static bool read_group(struct arena *arena, const char *name, json_object *group, json_object *servers,
                       struct mcp_endpoints *endpoints, cordon_error **error)
{
    bool is_strict = true;
    struct strings members = {0};
    bool is_list = json_object_is_type(group, json_type_array);
    if (!is_list && (!document_check_keys(group, name, (const char *[]){"servers", "strict", NULL}, error) ||
                     !read_switch(group, "strict", &is_strict, error)))
        return false;
    if (!document_strings(arena, is_list ? group : json_get(group, "servers"), "servers", &members, error))
        return false;
    list_each (member, &members)
        if (!json_get(servers, *member))
            return fail(error, ERROR_INVALID, "there is no server '%s'", *member);
    list_each (endpoint, endpoints) {
        bool is_listed = strings_contain(&members, endpoint->name);
        bool is_named = endpoint->group && text_equal(endpoint->group, name);
        if (is_listed && endpoint->group && !is_named)
            return fail(error, ERROR_INVALID, "'%s' is in the group '%s' already", endpoint->name, endpoint->group);
        if (is_listed || is_named) {
            endpoint->group = arena_copy(arena, name);
            endpoint->is_strict = is_strict;
        }
    }
    return true;
}

bool mcp_endpoints_parse(struct arena *arena, const struct caller *caller, const char *text, const char *folder,
                         struct mcp_endpoints *endpoints, cordon_error **error)
{
    auto_json json_object *document = document_parse(text, error);
    if (!document || !check_slips(document, top_keys, error))
        return false;
    json_object *servers = json_get(document, "mcpServers");
    if (!json_object_is_type(servers, json_type_object))
        return fail_with_hint(error, ERROR_INVALID, "write {\"mcpServers\": {\"NAME\": {\"command\": \"PROGRAM\"}}}",
                              "there is no object 'mcpServers'");
    if (json_object_object_length(servers) > MCP_ENDPOINT_LIMIT)
        return fail(error, ERROR_INVALID, "there are more than %d servers", MCP_ENDPOINT_LIMIT);
    json_object_iter member;
    json_object_object_foreachC(servers, member)
    {
        struct mcp_endpoint endpoint = {.name = arena_copy(arena, member.key),
                                        .folder = folder,
                                        .timeout = 60 * SECOND,
                                        .start_timeout = 30 * SECOND,
                                        .failure_limit = 5,
                                        .recovery_time = 30 * SECOND,
                                        .is_strict = true};
        bool is_disabled = false;
        if (!read_server(&(struct reading){arena, caller, &endpoint, member.val, error}, document, &is_disabled)) {
            error_prefix(error, "server '%s'", member.key);
            return false;
        }
        if (!is_disabled)
            list_add(arena, endpoints, endpoint);
    }
    json_object *groups = json_get(document, "groups");
    if (!json_object_is_type(groups, json_type_object))
        return groups ? document_wrong_type("groups", "an object", groups, error) : arena_check(arena, error);
    json_object_object_foreachC(groups, member)
    {
        if (!read_group(arena, member.key, member.val, servers, endpoints, error)) {
            error_prefix(error, "group '%s'", member.key);
            return false;
        }
    }
    return arena_check(arena, error);
}
