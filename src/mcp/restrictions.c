#include "mcp/restrictions.h"

#include "base/text.h"
#include "policy/document.h"

#include <ctype.h>
#include <fnmatch.h>

enum meaning {
    NO_RESTRICTION,
    ENABLES,
    DISABLES,
    ONLY_TOOLS,
    NOT_TOOLS,
    ONLY_SERVERS,
    NOT_SERVERS
};
enum level {
    IN_ENTRY = 1,
    AT_TOP = 2,
    ANYWHERE = IN_ENTRY | AT_TOP
};

/* Keys are compared without case or punctuation, so disabledTools is also disabled_tools. */
static const struct key {
    const char *name;
    enum meaning meaning;
    enum level level;
} keys[] = {
    {"enabled", ENABLES, ANYWHERE},
    {"enable", ENABLES, IN_ENTRY},
    {"active", ENABLES, IN_ENTRY},
    {"isActive", ENABLES, IN_ENTRY},
    {"mcp.enabled", ENABLES, AT_TOP},
    {"admin.mcp.enabled", ENABLES, AT_TOP},
    {"disabled", DISABLES, ANYWHERE},
    {"tools", ONLY_TOOLS, IN_ENTRY},
    {"includeTools", ONLY_TOOLS, ANYWHERE},
    {"allowedTools", ONLY_TOOLS, ANYWHERE},
    {"enabledTools", ONLY_TOOLS, ANYWHERE},
    {"excludeTools", NOT_TOOLS, ANYWHERE},
    {"disabledTools", NOT_TOOLS, ANYWHERE},
    {"disallowedTools", NOT_TOOLS, ANYWHERE},
    {"deniedTools", NOT_TOOLS, ANYWHERE},
    {"blockedTools", NOT_TOOLS, ANYWHERE},
    {"tools.exclude", NOT_TOOLS, AT_TOP},
    {"permissions.deny", NOT_TOOLS, AT_TOP},
    {"permissions.ask", NOT_TOOLS, AT_TOP}, /* there is nobody to ask */
    {"mcp.allowed", ONLY_SERVERS, AT_TOP},
    {"allowMCPServers", ONLY_SERVERS, AT_TOP},
    {"allowedMcpServers", ONLY_SERVERS, AT_TOP},
    {"enabledMcpjsonServers", ONLY_SERVERS, AT_TOP},
    {"mcp.excluded", NOT_SERVERS, AT_TOP},
    {"excludeMCPServers", NOT_SERVERS, AT_TOP},
    {"deniedMcpServers", NOT_SERVERS, AT_TOP},
    {"disabledMcpServers", NOT_SERVERS, AT_TOP},
    {"disabledMcpjsonServers", NOT_SERVERS, AT_TOP},
    /* These spare the user a client's question, and forbid nothing. */
    {"autoApprove", NO_RESTRICTION, ANYWHERE},
    {"alwaysAllow", NO_RESTRICTION, ANYWHERE},
    {"tools.allowed", NO_RESTRICTION, AT_TOP},
};

static const char *const sections[] = {"mcp", "tools", "permissions", "admin", "admin.mcp", NULL};
static const char *const subjects[] = {"mcp", "server", "tool", "sandbox", NULL};
static const char *const forbidding[] = {"disab",   "disallow",   "exclu",    "deny", "denied",  "block",
                                         "black",   "forbid",     "restrict", "only", "sandbox", "approv",
                                         "confirm", "permission", "filter",   NULL};
static const char *const permitting[] = {"allow", "enable", "inclu", "whitelist", NULL};

struct reading {
    struct arena *arena;
    struct mcp_endpoint *endpoint;
    enum level level;
    bool *is_disabled;
    cordon_error **error;
};

static const char *fold(struct arena *arena, const char *key)
{
    char *folded = arena_alloc(arena, strlen(key) + 1);
    if (!folded)
        return "";
    char *out = folded;
    for (; *key; key++)
        if (isalnum((unsigned char)*key))
            *out++ = (char)tolower((unsigned char)*key);
    *out = '\0';
    return folded;
}

static bool mentions(const char *text, const char *const *words)
{
    while (*words && !strstr(text, *words))
        words++;
    return *words != NULL;
}

static bool is_section(const char *path)
{
    const char *const *section = sections;
    while (*section && !text_equal(*section, path))
        section++;
    return *section != NULL;
}

static bool matches_any(const struct strings *patterns, const char *name)
{
    list_each (pattern, patterns)
        if (text_equal(*pattern, name) || fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

static bool refuse(const struct reading *reading, const char *path)
{
    return fail_with_hint(reading->error, ERROR_UNSUPPORTED,
                          "remove it, or say it with \"disabled\", \"includeTools\" or \"excludeTools\"",
                          "'%s' looks like a restriction, and cordon cannot honour it", path);
}

static bool read_servers(const struct reading *reading, const char *path, json_object *list, bool is_allowlist)
{
    if (!json_object_is_type(list, json_type_array))
        return document_wrong_type(path, "a list of servers' names", list, reading->error);
    struct strings names = {0};
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        if (json_object_is_type(item, json_type_object) && json_object_object_length(item) == 1)
            item = json_get(item, "serverName");
        if (!json_object_is_type(item, json_type_string))
            return refuse(reading, path);
        strings_add(reading->arena, &names, json_object_get_string(item));
    }
    *reading->is_disabled |= matches_any(&names, reading->endpoint->name) != is_allowlist;
    return true;
}

static bool read_tools(const struct reading *reading, const char *path, json_object *list, bool is_allowlist)
{
    struct mcp_tool_list tools = {.is_allowlist = is_allowlist};
    if (!document_strings(reading->arena, list, path, &tools.patterns, reading->error))
        return false;
    /* cordon does not judge arguments, so "tool(arguments)" forbids the whole tool. */
    for (size_t i = 0, count = tools.patterns.count; i < count && !is_allowlist; i++) {
        const char *pattern = tools.patterns.items[i];
        if (strchr(pattern, '('))
            strings_add(reading->arena, &tools.patterns,
                        arena_copy_bytes(reading->arena, pattern, strcspn(pattern, "(")));
    }
    list_add(reading->arena, &reading->endpoint->tool_lists, tools);
    return true;
}

static bool honour(const struct reading *reading, enum meaning meaning, const char *path, json_object *value)
{
    if (meaning == ONLY_TOOLS || meaning == NOT_TOOLS)
        return read_tools(reading, path, value, meaning == ONLY_TOOLS);
    if (meaning == ONLY_SERVERS || meaning == NOT_SERVERS)
        return read_servers(reading, path, value, meaning == ONLY_SERVERS);
    if (meaning == NO_RESTRICTION)
        return true;
    if (!json_object_is_type(value, json_type_boolean))
        return document_wrong_type(path, "true or false", value, reading->error);
    *reading->is_disabled |= (bool)json_object_get_boolean(value) == (meaning == DISABLES);
    return true;
}

/* The top level of a client's settings holds much that is not about servers, such as its own tools' switches. */
static bool looks_restricting(enum level level, const char *folded, json_object *value)
{
    bool is_switch = json_object_is_type(value, json_type_boolean);
    if (level == AT_TOP && !mentions(folded, subjects))
        return false;
    if (mentions(folded, forbidding))
        return is_switch ? json_object_get_boolean(value)
                         : !json_object_is_type(value, json_type_array) || json_length(value) > 0;
    return mentions(folded, permitting) && !(is_switch && json_object_get_boolean(value));
}

static bool read_key(const struct reading *reading, const char *path, json_object *value)
{
    const char *folded = fold(reading->arena, path);
    const char *meant = NULL;
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        if (!(key->level & reading->level))
            continue;
        const char *known = fold(reading->arena, key->name);
        if (text_equal(known, folded))
            return honour(reading, key->meaning, path, value);
        if (key->meaning != NO_RESTRICTION && strlen(known) > 6 && text_distance(known, folded) <= 2)
            meant = key->name;
    }
    if (!meant)
        return !looks_restricting(reading->level, folded, value) || refuse(reading, path);
    error_set(reading->error, ERROR_INVALID, "unknown key '%s'", path);
    error_hint(reading->error, "did you mean '%s'?", meant);
    return false;
}

static bool read_object(const struct reading *reading, const char *prefix, json_object *object)
{
    json_object_iter member;
    json_object_object_foreachC(object, member)
    {
        const char *path = arena_format(reading->arena, "%s%s", prefix, member.key);
        bool is_nested =
            reading->level == AT_TOP && is_section(path) && json_object_is_type(member.val, json_type_object);
        if (is_nested ? !read_object(reading, arena_format(reading->arena, "%s.", path), member.val)
                      : member.val && !read_key(reading, path, member.val))
            return false;
    }
    return true;
}

bool mcp_restrictions_read(struct arena *arena, json_object *document, json_object *entry,
                           struct mcp_endpoint *endpoint, bool *is_disabled, cordon_error **error)
{
    if (!read_object(&(struct reading){arena, endpoint, AT_TOP, is_disabled, error}, "", document))
        return false;
    /* What else the entry of a disabled server says does not matter. */
    bool is_read = read_object(&(struct reading){arena, endpoint, IN_ENTRY, is_disabled, error}, "", entry);
    if (!is_read && *is_disabled)
        error_clear(error);
    return is_read || *is_disabled;
}

/* Each client has its own way to name a server's tool. */
static bool is_listed(struct arena *arena, const struct strings *patterns, const char *server, const char *tool)
{
    const char *const names[] = {
        tool,
        arena_format(arena, "mcp__%s", server),
        arena_format(arena, "mcp__%s__%s", server, tool),
        arena_format(arena, "mcp_%s_%s", server, tool),
        arena_format(arena, "%s__%s", server, tool),
        arena_format(arena, "%s/%s", server, tool),
        arena_format(arena, "Mcp(%s:%s)", server, tool),
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (matches_any(patterns, names[i]))
            return true;
    return false;
}

bool mcp_tool_is_allowed(struct arena *arena, const struct mcp_endpoint *endpoint, const char *tool)
{
    list_each (list, &endpoint->tool_lists)
        if (is_listed(arena, &list->patterns, endpoint->name, tool) != list->is_allowlist)
            return false;
    return !arena->failed;
}
