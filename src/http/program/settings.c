#include "http/program/settings.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/config.h"

#include <arpa/inet.h>
#include <fcntl.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
#define NAME_LIMIT 64
#define COUNT_LIMIT 1000000
/* A server that was killed may still be ending its sandboxes. */
#define LOCK_TIMEOUT (3 * SECOND)

struct server_settings settings = {
    .name = "default",
    .max_sandboxes = 1000,
    .max_connections = 4096,
    .max_body = 10 * GIBIBYTE,
    .max_buffered = 8 * MEBIBYTE,
    .max_stored = 100 * GIBIBYTE,
    .max_life = SECOND * 3600 * 24,
};

static bool is_name(const char *text)
{
    return text[0] && text[0] != '.' && !text[strspn(text, NAME_CHARACTERS)] && strlen(text) <= NAME_LIMIT;
}

static bool apply_listen(const char *value, cordon_error **error)
{
    const char *colon = strrchr(value, ':');
    const char *host = arena_copy_bytes(&settings.arena, value, colon ? (size_t)(colon - value) : 0);
    struct sockaddr_in *four = (struct sockaddr_in *)&settings.address;
    struct sockaddr_in6 *six = (struct sockaddr_in6 *)&settings.address;
    uint64_t port = 0;
    settings.address = (struct sockaddr_storage){0};
    settings.host = text_equal(host, "localhost") ? "127.0.0.1" : host;
    if (host[0] == '[' && text_ends_with(host, "]") &&
        inet_pton(AF_INET6, arena_copy_bytes(&settings.arena, host + 1, strlen(host) - 2), &six->sin6_addr) == 1) {
        six->sin6_family = AF_INET6;
        settings.is_loopback = IN6_IS_ADDR_LOOPBACK(&six->sin6_addr);
    } else if (inet_pton(AF_INET, settings.host, &four->sin_addr) == 1) {
        four->sin_family = AF_INET;
        settings.is_loopback = ntohl(four->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    }
    if (!colon || !settings.address.ss_family || !units_parse_number(colon + 1, 1, &port) || port > UINT16_MAX)
        return fail_with_hint(error, ERROR_INVALID, "write it like 127.0.0.1:7878, 0.0.0.0:443 or [::1]:7878",
                              "'%s' is not an address and a port", value);
    settings.port = (uint16_t)port;
    four->sin_port = htons(settings.port);
    return true;
}

static bool apply_template(const char *value, cordon_error **error)
{
    size_t length = strcspn(value, "=");
    const char *name = arena_copy_bytes(&settings.arena, value, length);
    if (!value[length] || !value[length + 1] || !is_name(name))
        return fail_with_hint(error, ERROR_INVALID, "write it like base=python:3.12", "'%s' is not NAME=IMAGE", value);
    list_each (template, &settings.templates)
        if (text_equal(template->name, name))
            return fail(error, ERROR_INVALID, "the template %s is named twice", name);
    list_add(&settings.arena, &settings.templates, {name, value + length + 1});
    return true;
}

static bool apply_domain(const char *value, cordon_error **error)
{
    settings.domain = value;
    return (value[0] && !value[strspn(value, NAME_CHARACTERS ":")]) ||
           fail_with_hint(error, ERROR_INVALID, "write it like sandboxes.example.com, with no scheme",
                          "'%s' is not a domain", value);
}

static bool apply_count(const char *value, uint64_t *count, cordon_error **error)
{
    return (units_parse_number(value, 1, count) && *count >= 1 && *count <= COUNT_LIMIT) ||
           fail(error, ERROR_INVALID, "'%s' is not a whole number from 1 to %d", value, COUNT_LIMIT);
}

static bool apply_size(const char *value, uint64_t least, uint64_t *size, cordon_error **error)
{
    char text[UNITS_TEXT_SIZE];
    return units_parse_size(value, false, size, error) &&
           (*size >= least || fail(error, ERROR_INVALID, "the least is %s", units_format_size(text, least)));
}

static bool apply_path(const char *value, const char **path, cordon_error **error)
{
    const struct caller caller = config_caller(settings.config, &settings.arena);
    const char *start = value[0] == '/' ? "/" : caller_directory(&caller, error);
    *path = start ? path_join(&settings.arena, start, value) : NULL;
    return start;
}

static bool apply(const char *name, const char *value, cordon_error **error)
{
    if (text_equal(name, "allow-plain-http"))
        return (settings.allow_plain_http = !value) || fail(error, ERROR_INVALID, "it takes no value");
    if (text_equal(name, "public-ports"))
        return (settings.has_public_ports = !value) || fail(error, ERROR_INVALID, "it takes no value");
    if (!value)
        return fail(error, ERROR_INVALID, "it needs a value");
    if (text_equal(name, "listen"))
        return apply_listen(value, error);
    if (text_equal(name, "key-file"))
        return apply_path(value, &settings.key_file, error);
    if (text_equal(name, "template"))
        return apply_template(value, error);
    if (text_equal(name, "allow-image"))
        return strings_add(&settings.arena, &settings.images, value), true;
    if (text_equal(name, "tls-cert"))
        return apply_path(value, &settings.tls_certificate, error);
    if (text_equal(name, "tls-key"))
        return apply_path(value, &settings.tls_key, error);
    if (text_equal(name, "domain"))
        return apply_domain(value, error);
    if (text_equal(name, "state"))
        return is_name(settings.name = value) ||
               fail(error, ERROR_INVALID, "a name has up to %d letters, digits, '_', '-' and '.'", NAME_LIMIT);
    if (text_equal(name, "max-sandboxes"))
        return apply_count(value, &settings.max_sandboxes, error);
    if (text_equal(name, "max-memory"))
        return apply_size(value, MEBIBYTE, &settings.max_memory, error);
    if (text_equal(name, "max-life"))
        return units_parse_time(value, &settings.max_life, error) &&
               (settings.max_life >= SECOND || fail(error, ERROR_INVALID, "the least is 1s"));
    if (text_equal(name, "max-connections"))
        return apply_count(value, &settings.max_connections, error);
    if (text_equal(name, "max-body"))
        return apply_size(value, KIBIBYTE, &settings.max_body, error);
    if (text_equal(name, "max-buffered"))
        return apply_size(value, MEBIBYTE, &settings.max_buffered, error);
    if (text_equal(name, "max-stored"))
        return apply_size(value, MEBIBYTE, &settings.max_stored, error);
    return fail_with_hint(error, ERROR_INVALID, "'cordon serve --help' lists the options", "there is no such option");
}

bool settings_apply(const char *option, cordon_error **error)
{
    size_t length = strcspn(option, "=");
    const char *name = arena_copy_bytes(&settings.arena, option, length);
    if (apply(name, option[length] ? arena_copy(&settings.arena, option + length + 1) : NULL, error))
        return true;
    error_prefix(error, "--%s", name);
    return false;
}

/* The descriptor stays open, and so locked, for as long as the server runs. */
bool settings_lock_state(cordon_error **error)
{
    const char *name = arena_format(&settings.arena, "servers/%s", settings.name);
    settings.state = place_make_state(&settings.arena, &settings.policy.caller, name, error);
    if (!settings.state)
        return false;
    int folder = open(settings.state, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0 && fd_lock(folder, -1, deadline_in(LOCK_TIMEOUT)))
        return true;
    if (errno != EWOULDBLOCK)
        return fail_errno(error, "cannot lock %s", settings.state);
    return fail_with_hint(error, ERROR_UNAVAILABLE, "stop it, or give this one its own with --state NAME",
                          "another server is using the state '%s'", settings.name);
}

bool settings_settle(cordon_error **error)
{
    if (!settings.host && !apply_listen("127.0.0.1:7878", error))
        return false;
    if (!settings.tls_certificate != !settings.tls_key)
        return fail(error, ERROR_INVALID, "--tls-cert and --tls-key need each other");
    if (!settings.is_loopback && !settings.tls_key && !settings.allow_plain_http)
        return fail_with_hint(error, ERROR_DENIED,
                              "add --tls-cert and --tls-key, or --allow-plain-http behind a proxy that has TLS",
                              "on %s, keys would cross the network in the clear", settings.host);
    settings.log = config_log(settings.config);
    return arena_check(&settings.arena, error);
}
