#include "http/e2b/sandbox_body.h"

#include "backend/backend.h"
#include "base/text.h"
#include "base/units.h"
#include "http/program/egress.h"
#include "http/program/settings.h"

#include <inttypes.h>

#define HOST_MASK_LIMIT 300
#define HOST_MASK_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:[]${}"
#define DEFAULT_LIFE (300 * SECOND)
#define METADATA_LIMIT ((size_t)64 << 10)
#define VARIABLE_LIMIT 1000
#define LEAST_MEMORY_MB 16

struct unserved {
    const char *key, *hint;
};

/* A member that is absent or null leaves *value as NULL. */
static bool read_member(json_object *object, const char *key, json_type type, json_object **value, cordon_error **error)
{
    *value = json_get(object, key);
    return !*value || json_object_is_type(*value, type) ||
           fail(error, ERROR_INVALID, "%s must be of type %s", key, json_type_to_name(type));
}

static bool read_count(json_object *object, const char *key, int64_t least, uint64_t *count, cordon_error **error)
{
    json_object *value = json_get(object, key);
    if (!value)
        return true;
    double number = json_object_get_double(value);
    bool is_number = json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    if (!is_number || !(number >= (double)least && number <= INT32_MAX) || number != (double)(int64_t)number)
        return fail(error, ERROR_INVALID, "%s must be a whole number from %" PRId64 " to %d", key, least, INT32_MAX);
    *count = (uint64_t)number;
    return true;
}

/* Whether it holds anything but empty lists and objects, null and false. */
static bool asks_for_something(json_object *value)
{
    if (json_object_is_type(value, json_type_array)) {
        for (size_t i = 0; i < json_length(value); i++)
            if (asks_for_something(json_object_array_get_idx(value, i)))
                return true;
        return false;
    }
    if (!json_object_is_type(value, json_type_object))
        return json_object_get_boolean(value);
    json_object_iter member;
    json_object_object_foreachC(value, member)
    {
        if (asks_for_something(member.val))
            return true;
    }
    return false;
}

static bool refuse_unserved(json_object *object, const struct unserved *members, cordon_error **error)
{
    for (; members->key; members++)
        if (asks_for_something(json_get(object, members->key)))
            return fail_with_hint(error, ERROR_UNSUPPORTED, members->hint, "cordon does not support %s", members->key);
    return true;
}

bool sandbox_body_life(json_object *body, int64_t *life, cordon_error **error)
{
    char text[UNITS_TEXT_SIZE];
    uint64_t seconds = (uint64_t)(earlier(DEFAULT_LIFE, settings.max_life) / SECOND);
    if (!read_count(body, "timeout", 0, &seconds, error))
        return false;
    *life = (int64_t)seconds * SECOND;
    return *life <= settings.max_life ||
           fail_with_hint(error, ERROR_INVALID, "ask for less, or have the operator raise --max-life",
                          "the timeout may be at most %s", units_format_time(text, settings.max_life));
}

static bool read_hosts(struct arena *arena, json_object *network, bool is_deny, struct strings *rules,
                       cordon_error **error)
{
    const char *key = is_deny ? "denyOut" : "allowOut";
    json_object *list;
    if (!read_member(network, key, json_type_array, &list, error))
        return false;
    if (json_length(list) > EGRESS_ENTRY_LIMIT)
        return fail(error, ERROR_INVALID, "%s has more than %d entries", key, EGRESS_ENTRY_LIMIT);
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        if (!json_is_c_string(entry))
            return fail(error, ERROR_INVALID, "%s must hold strings", key);
        if (!(is_deny ? egress_deny : egress_allow)(arena, json_object_get_string(entry), rules, error)) {
            error_prefix(error, "%s", key);
            return false;
        }
    }
    return true;
}

bool sandbox_body_network(struct arena *arena, json_object *body, json_object *network, struct guest_spec *spec,
                          cordon_error **error)
{
    static const struct unserved unserved[] = {
        {"rules", "the operator's --secret adds a credential to the requests for a host"},
        {"egressProxy", "the operator's --upstream-proxy chains through a proxy"},
        {"dnsServers", "the sandbox's proxy resolves the names that are allowed"},
        {"httpsPorts", "serve plain HTTP inside; the server has the TLS"},
        {0},
    };
    if (body == network && (json_get(network, "allowPublicTraffic") || json_get(network, "maskRequestHost")))
        return fail(error, ERROR_UNSUPPORTED,
                    "allowPublicTraffic and maskRequestHost are fixed when a sandbox is made");
    json_object *has_internet;
    if (!refuse_unserved(network, unserved, error) ||
        !read_member(body, "allow_internet_access", json_type_boolean, &has_internet, error) ||
        !read_hosts(arena, network, false, &spec->allow, error) ||
        !read_hosts(arena, network, true, &spec->deny, error))
        return false;
    if (has_internet && !json_object_get_boolean(has_internet) && !egress_deny(arena, "*", &spec->deny, error))
        return false;
    spec->has_rules = spec->deny.count > 0;
    return arena_check(arena, error);
}

static bool read_metadata(json_object *body, json_object **metadata, cordon_error **error)
{
    if (!read_member(body, "metadata", json_type_object, metadata, error))
        return false;
    if (!*metadata)
        return true;
    size_t size = 0;
    json_object_iter member;
    json_object_object_foreachC(*metadata, member)
    {
        if (!json_object_is_type(member.val, json_type_string))
            return fail(error, ERROR_INVALID, "the metadata '%s' is not a string", member.key);
        size += strlen(member.key) + (size_t)json_object_get_string_len(member.val);
    }
    return size <= METADATA_LIMIT || fail(error, ERROR_INVALID, "the metadata is larger than 64 KiB");
}

static bool read_variables(struct arena *arena, json_object *body, struct strings *env, cordon_error **error)
{
    json_object *variables;
    if (!read_member(body, "envVars", json_type_object, &variables, error))
        return false;
    if (!variables)
        return true;
    if (json_object_object_length(variables) > VARIABLE_LIMIT)
        return fail(error, ERROR_INVALID, "envVars has more than %d variables", VARIABLE_LIMIT);
    json_object_iter member;
    json_object_object_foreachC(variables, member)
    {
        if (strchr(member.key, '='))
            return fail(error, ERROR_INVALID, "the name of a variable cannot hold '='");
        if (!json_is_c_string(member.val))
            return fail(error, ERROR_INVALID, "the variable %s must be a string with no NUL", member.key);
        list_add(arena, env, arena_format(arena, "%s=%s", member.key, json_object_get_string(member.val)));
    }
    return true;
}

static bool read_life_cycle(json_object *body, struct guest_spec *spec, cordon_error **error)
{
    json_object *pauses, *keeps_memory, *resuming, *resumes;
    if (!read_member(body, "autoPause", json_type_boolean, &pauses, error) ||
        !read_member(body, "autoPauseMemory", json_type_boolean, &keeps_memory, error) ||
        !read_member(body, "autoResume", json_type_object, &resuming, error) ||
        !read_member(resuming, "enabled", json_type_boolean, &resumes, error))
        return false;
    spec->pauses_at_expiry = json_object_get_boolean(pauses);
    if (spec->pauses_at_expiry && backend_declared(&settings.policy)->cannot_store_root)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "leave out autoPause, and renew the time-out instead",
                              "a sandbox cannot pause at its time-out, since Kubernetes cannot store a pod's root");
    spec->drops_memory_at_expiry = keeps_memory && !json_object_get_boolean(keeps_memory);
    spec->resumes_on_traffic = json_object_get_boolean(resumes);
    return !(spec->resumes_on_traffic && spec->drops_memory_at_expiry) ||
           fail(error, ERROR_INVALID, "autoResume cannot go with a pause that keeps only files");
}

static bool read_port_settings(json_object *network, struct guest_spec *spec, cordon_error **error)
{
    json_object *is_public, *mask;
    if (!read_member(network, "allowPublicTraffic", json_type_boolean, &is_public, error) ||
        !read_member(network, "maskRequestHost", json_type_string, &mask, error))
        return false;
    spec->allows_public_traffic = !is_public || json_object_get_boolean(is_public);
    size_t length = mask ? (size_t)json_object_get_string_len(mask) : 0;
    spec->host_mask = length ? json_object_get_string(mask) : NULL;
    return !length || (length <= HOST_MASK_LIMIT && strspn(spec->host_mask, HOST_MASK_CHARACTERS) == length) ||
           fail_with_hint(error, ERROR_INVALID, "write it like localhost:${PORT}", "maskRequestHost is not a host");
}

bool sandbox_body_read(struct arena *arena, json_object *body, struct guest_spec *spec, cordon_error **error)
{
    static const struct unserved unserved[] = {
        {"volumeMounts", "upload the files, or start from a snapshot that has them"},
        {"iam", "the operator's --secret adds a credential to the requests for a host"},
        {"pausedRetentionSeconds", "a paused sandbox is kept until it is killed"},
        {0},
    };
    json_object *network;
    uint64_t megabytes = 0, cpus = 0;
    if (json_get(body, "mcp"))
        return fail_with_hint(error, ERROR_UNSUPPORTED, "start the MCP server as a command",
                              "cordon does not support mcp");
    if (!refuse_unserved(body, unserved, error) || !sandbox_body_life(body, &spec->life, error) ||
        !read_count(body, "memoryMB", LEAST_MEMORY_MB, &megabytes, error) ||
        !read_count(body, "cpuCount", 1, &cpus, error) || !read_metadata(body, &spec->metadata, error) ||
        !read_variables(arena, body, &spec->env, error) || !read_life_cycle(body, spec, error) ||
        !read_member(body, "network", json_type_object, &network, error))
        return false;
    spec->memory = megabytes * MEBIBYTE;
    spec->millicpus = cpus * 1000;
    return read_port_settings(network, spec, error) && sandbox_body_network(arena, body, network, spec, error);
}
