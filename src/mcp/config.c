/* The mcpServers file. Other programs' keys are ignored unless they restrict, but a near miss is an error. */
#include "mcp/config.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "base/units.h"
#include "mcp/restrictions.h"
#include "mcp/substitution.h"
#include "policy/document.h"
#include "policy/variables.h"

#include <strings.h>

#define TOKEN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"
#define SHORTEST_SECRET 6
#define LONGEST_TIME (86400 * SECOND)

static const char *const top_keys[] = {"mcpServers", "groups", NULL};
static const char *const server_keys[] = {"command", "args",    "env",           "envFile",         "cwd",
                                          "url",     "httpUrl", "serverUrl",     "headers",         "type",
                                          "group",   "timeout", "start_timeout", "circuit_breaker", "disabled",
                                          NULL};
/* Keys that mean nothing to cordon, and are no slips although they resemble one of its own. */
static const char *const remarks[] = {"comment", "serverId", "serverKey", NULL};
static const char *const url_keys[] = {"httpUrl", "url", "serverUrl", NULL};
static const char *const transport_keys[] = {"type", "transport", "transportType", NULL};
/* Where clients keep their settings, at the top of a project or of the home folder. */
static const char *const client_folders[] = {".vscode", ".cursor", ".gemini", ".qwen", ".roo", ".claude", NULL};
static const char *const inherited[] = {"HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"};

struct reading {
    struct arena *arena;
    const struct mcp_scope *scope;
    struct mcp_endpoint *endpoint;
    json_object *entry;
    cordon_error **error;
};

static bool is_among(const char *const *words, const char *word)
{
    while (*words && !text_equal(*words, word))
        words++;
    return *words != NULL;
}

static bool check_slips(json_object *object, const char *const *known, cordon_error **error)
{
    json_object_iter member;
    json_object_object_foreachC(object, member)
    {
        const char *meant = NULL;
        for (const char *const *key = known; *key; key++) {
            if (strcasecmp(*key, member.key) == 0 || text_distance(*key, member.key) <= (strlen(*key) > 4 ? 2U : 1U))
                meant = *key;
        }
        if (meant && !is_among(known, member.key) && !is_among(remarks, member.key)) {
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

/* Fills in the ${...} forms. A number or a boolean is taken as text. */
static const char *expand(const struct reading *reading, json_object *value, const char *path)
{
    if (!value || json_object_is_type(value, json_type_object) || json_object_is_type(value, json_type_array)) {
        document_wrong_type(path, "a string", value, reading->error);
        return NULL;
    }
    struct strings filled = {0};
    const char *text =
        mcp_substitute(reading->arena, reading->scope, path, json_object_get_string(value), &filled, reading->error);
    list_each (each, &filled)
        note_secret(reading, *each);
    return text;
}

static const char *expand_path(const struct reading *reading, const char *key)
{
    const char *path = expand(reading, json_get(reading->entry, key), key);
    const char *home = place_home(reading->arena, reading->scope->caller);
    bool is_at_home = path && home && path[0] == '~' && (!path[1] || path[1] == '/');
    return is_at_home ? arena_format(reading->arena, "%s%s", home, path + 1) : path;
}

/* Gemini CLI's "$NAME". Other clients take a '$' as text, so it counts only as a whole value or a whole token. */
static const char *expand_pair(const struct reading *reading, json_object *value, const char *path)
{
    const char *text = json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
    const char *token = text_after(text, "Bearer ") ? text_after(text, "Bearer ") : text;
    const char *found = token[0] == '$' ? caller_variable(reading->scope->caller, token + 1) : NULL;
    if (!found)
        return expand(reading, value, path);
    note_secret(reading, found);
    return arena_format(reading->arena, "%.*s%s", (int)(token - text), text, found);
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
        if (!pair.val)
            continue;
        const char *value = expand_pair(reading, pair.val, arena_format(reading->arena, "%s.%s", key, pair.key));
        if (!value || !add_pair(reading, text_equal(key, "headers"), pair.key, value))
            return false;
    }
    return true;
}

/* A null in "env" leaves the variable out, as in VS Code. */
static bool is_set_by_entry(const struct reading *reading, const char *name)
{
    return json_object_object_get_ex(json_get(reading->entry, "env"), name, NULL);
}

static bool read_env_file(const struct reading *reading)
{
    if (!json_get(reading->entry, "envFile"))
        return true;
    const char *named = expand_path(reading, "envFile");
    if (!named)
        return false;
    const char *path = reading->endpoint->env_file = path_join(reading->arena, reading->endpoint->folder, named);
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    struct policy holder = {0};
    if (!document_read(path, "env file", &text, reading->error))
        return false;
    if (!variables_parse_file(&(struct draft){.arena = reading->arena, .policy = &holder}, buffer_text(&text),
                              reading->error)) {
        error_prefix(reading->error, "%s", path);
        return false;
    }
    list_each (assignment, &holder.env) {
        size_t length = strcspn(*assignment, "=");
        if (!(*assignment)[length] || is_set_by_entry(reading, arena_copy_bytes(reading->arena, *assignment, length)))
            continue;
        note_secret(reading, *assignment + length + 1);
        variables_assign(reading->arena, &reading->endpoint->env, *assignment);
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
        const char *word =
            i ? expand(reading, json_object_array_get_idx(arguments, i - 1), "args") : expand_path(reading, "command");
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
    for (size_t i = 0; i < COUNT_OF(inherited); i++) {
        const char *value = caller_variable(reading->scope->caller, inherited[i]);
        if (value && !is_set_by_entry(reading, inherited[i]))
            variables_set(reading->arena, &endpoint->env, inherited[i], value);
    }
    if (!read_env_file(reading) || !read_pairs(reading, "env"))
        return false;
    endpoint->names_folder = json_get(reading->entry, "cwd") != NULL;
    const char *named = endpoint->names_folder ? expand_path(reading, "cwd") : ".";
    if (named)
        endpoint->folder = path_join(reading->arena, endpoint->folder, named);
    return named != NULL;
}

/* The first of the keys that the entry has, or NULL. */
static const char *first_key(json_object *entry, const char *const *keys)
{
    while (*keys && !json_get(entry, *keys))
        keys++;
    return *keys;
}

static bool read_url(const struct reading *reading, const char *key)
{
    const char *url = reading->endpoint->url = expand(reading, json_get(reading->entry, key), key);
    if (!url)
        return false;
    if (strncasecmp(url, "http://", 7) != 0 && strncasecmp(url, "https://", 8) != 0)
        return fail(reading->error, ERROR_INVALID, "'%s' must start with http:// or https://", key);
    struct strings parts = {0};
    strings_split(reading->arena, &parts, strchrnul(url, '?'), "?&");
    list_each (part, &parts)
        note_secret(reading, strchr(*part, '=') ? strchr(*part, '=') + 1 : *part);
    const char *type_key = first_key(reading->entry, transport_keys);
    const char *type = type_key ? json_get_text(reading->entry, type_key) : NULL;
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
                   ((*time > 0 && *time <= LONGEST_TIME) ||
                    fail_with_hint(error, ERROR_INVALID, "a bare number is seconds; write 500ms, 30s or 5m",
                                   "it must be above 0 and at most a day"))))
        return true;
    error_prefix(error, "%s", key);
    return false;
}

/* Whether the entry or its place shows a client that counts milliseconds: Gemini CLI, its forks, or Copilot CLI. */
static bool counts_milliseconds(const struct reading *reading)
{
    const char *folder = path_name(reading->endpoint->folder);
    const char *type = json_get_text(reading->entry, "type");
    return text_equal(folder, ".gemini") || text_equal(folder, ".qwen") || text_equal(folder, ".copilot") ||
           json_get(reading->entry, "httpUrl") || json_get(reading->entry, "trust") ||
           (type && text_equal(type, "local"));
}

/* cordon, Cline and Roo count seconds. A number is milliseconds where it cannot be meant as seconds. */
static bool read_timeout(const struct reading *reading)
{
    const char *text = json_object_get_string(json_get(reading->entry, "timeout"));
    uint64_t number = 0;
    if (!text || !units_parse_number(text, 1, &number) ||
        number < (counts_milliseconds(reading) ? 1000 : LONGEST_TIME / SECOND + 1))
        return read_time(reading->entry, "timeout", &reading->endpoint->timeout, reading->error);
    reading->endpoint->timeout = number < LONGEST_TIME / MILLISECOND ? (int64_t)number * MILLISECOND : LONGEST_TIME;
    return true;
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
    const char *url_key = first_key(entry, url_keys);
    if (!json_get(entry, "command") == !url_key)
        return fail(error, ERROR_INVALID, "it needs either 'command' or 'url'");
    json_object *group = json_get(entry, "group");
    if (group && (!json_object_is_type(group, json_type_string) || !json_object_get_string_len(group)))
        return fail(error, ERROR_INVALID, "'group' must be a name");
    endpoint->group = group ? arena_copy(reading->arena, json_object_get_string(group)) : NULL;
    return read_time(entry, "tool_timeout_sec", &endpoint->timeout, error) &&
           read_time(entry, "startup_timeout_sec", &endpoint->start_timeout, error) && read_timeout(reading) &&
           read_time(entry, "start_timeout", &endpoint->start_timeout, error) &&
           read_breaker(json_get(entry, "circuit_breaker"), endpoint, error) &&
           (url_key ? read_url(reading, url_key) : read_command(reading));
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

/* The project that the file belongs to. A file that serves any project belongs to the workspace. */
static const char *find_project(struct arena *arena, const struct caller *caller, const struct mcp_config_place *place)
{
    const char *folder = path_parent(arena, place->path);
    const char *top = is_among(client_folders, path_name(folder))       ? path_parent(arena, folder)
                      : text_equal(path_name(place->path), ".mcp.json") ? folder
                                                                        : NULL;
    const char *home = place_home(arena, caller);
    return top && !(home && text_equal(top, home)) ? top : place->workspace;
}

bool mcp_endpoints_parse(struct arena *arena, const struct caller *caller, const char *text,
                         const struct mcp_config_place *place, struct mcp_endpoints *endpoints, cordon_error **error)
{
    auto_json json_object *document = document_parse(text, error);
    if (!document || !check_slips(document, top_keys, error))
        return false;
    /* VS Code's settings.json holds under "mcp" what its mcp.json holds at the top. */
    json_object *section = json_get(json_get(document, "mcp"), "servers") ? json_get(document, "mcp") : document;
    const struct mcp_scope scope = {caller, find_project(arena, caller, place), json_get(section, "inputs")};
    bool is_vs_code = !json_get(document, "mcpServers");
    json_object *servers = is_vs_code ? json_get(section, "servers") : json_get(document, "mcpServers");
    const char *folder = is_vs_code ? scope.project : path_parent(arena, place->path);
    if (!json_object_is_type(servers, json_type_object))
        return fail_with_hint(error, ERROR_INVALID, "write {\"mcpServers\": {\"NAME\": {\"command\": \"PROGRAM\"}}}",
                              "there is no object 'mcpServers' or 'servers'");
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
        if (!read_server(&(struct reading){arena, &scope, &endpoint, member.val, error}, document, &is_disabled)) {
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
