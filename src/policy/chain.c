#include "policy/chain.h"

#include "base/text.h"
#include "policy/values.h"

#include <ctype.h>
#include <strings.h>

#define URL_LIMIT 4096
#define NO_CHAIN "none"
#define URL_HINT "write http://[USER:PASSWORD@]HOST:PORT, or connect directly with --upstream-proxy " NO_CHAIN

static const char *percent_decode(struct arena *arena, const char *text, size_t length)
{
    char decoded[URL_LIMIT];
    size_t count = 0;
    for (size_t i = 0; i < length; i++) {
        bool is_escape = text[i] == '%' && i + 2 < length && isxdigit((unsigned char)text[i + 1]) &&
                         isxdigit((unsigned char)text[i + 2]);
        char character = text[i];
        if (is_escape) {
            character = (char)strtol((const char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        if (iscntrl((unsigned char)character))
            return NULL;
        decoded[count++] = character;
    }
    return arena_copy_bytes(arena, decoded, count);
}

bool hop_parse(struct arena *arena, const char *url, struct hop *hop, cordon_error **error)
{
    *hop = (struct hop){.user_info = "", .credentials = ""};
    if (strlen(url) >= URL_LIMIT)
        return fail_with_hint(error, ERROR_INVALID, URL_HINT, "the proxy's URL is over %d bytes long", URL_LIMIT - 1);
    const char *rest = strncasecmp(url, "http://", strlen("http://")) == 0 ? url + strlen("http://") : url;
    if (rest == url && strstr(url, "://"))
        return fail_with_hint(error, ERROR_UNSUPPORTED, URL_HINT, "cordon can chain only through an http:// proxy");

    const char *at = strrchr(rest, '@');
    if (at) {
        const char *decoded = percent_decode(arena, rest, (size_t)(at - rest));
        if (!decoded)
            return fail_with_hint(error, ERROR_INVALID, URL_HINT, "the proxy's credentials hold a control character");
        if (*decoded) {
            hop->user_info = arena_copy_bytes(arena, rest, (size_t)(at + 1 - rest));
            hop->credentials = strchr(decoded, ':') ? decoded : arena_format(arena, "%s:", decoded);
        }
        rest = at + 1;
    }
    return destination_parse(rest, strcspn(rest, "/"), 80, &hop->destination) ||
           fail_with_hint(error, ERROR_INVALID, URL_HINT, "the proxy's URL has no valid host and port");
}

bool apply_upstream_proxy(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    struct hop hop;
    (void)option;
    bool is_direct = !*value || text_equal(value, NO_CHAIN);
    draft->policy->network.upstream_proxy = is_direct ? "" : arena_copy(draft->arena, value);
    return is_direct || hop_parse(draft->arena, value, &hop, error);
}

/* The first of the names that is set and not empty, or NULL. */
static const char *first_set(const struct caller *caller, const char *const *names)
{
    for (; *names; names++) {
        const char *value = caller_variable(caller, *names);
        if (value && *value)
            return *names;
    }
    return NULL;
}

static const char *trimmed_value(struct arena *arena, const struct caller *caller, const char *name)
{
    const char *value = name ? caller_variable(caller, name) : NULL;
    value = value ? value + strspn(value, " \t") : "";
    size_t length = strlen(value);
    while (length > 0 && isspace((unsigned char)value[length - 1]))
        length--;
    return arena_copy_bytes(arena, value, length);
}

static bool settle_url(struct arena *arena, const struct caller *caller, const char *chosen, const char *lower,
                       const char *upper, const char **url, cordon_error **error)
{
    const char *name = first_set(caller, (const char *const[]){lower, upper, "all_proxy", "ALL_PROXY", NULL});
    *url = chosen ? chosen : trimmed_value(arena, caller, name);
    struct hop hop;
    if (chosen || !**url || hop_parse(arena, *url, &hop, error))
        return true;
    error_prefix(error, "%s", name);
    return false;
}

bool chain_settle(struct arena *arena, const struct caller *caller, struct network_policy *network,
                  cordon_error **error)
{
    struct chain *chain = &network->chain;
    const char *chosen = network->upstream_proxy;
    network->upstream_proxy = NULL;
    if (!network->enabled)
        return true;
    strings_split(arena, &chain->bypass,
                  trimmed_value(arena, caller, first_set(caller, (const char *const[]){"no_proxy", "NO_PROXY", NULL})),
                  ", \t");
    if (strings_contain(&chain->bypass, "*"))
        return true;
    /* A malformed proxy variable is ignored when the run may reach no host. */
    cordon_error **complaint = network->allow.count ? error : NULL;
    if (!settle_url(arena, caller, chosen, "http_proxy", "HTTP_PROXY", &chain->plain, complaint) ||
        !settle_url(arena, caller, chosen, "https_proxy", "HTTPS_PROXY", &chain->secure, complaint))
        return !network->allow.count;

    struct hop hop;
    const char *url = *chain->secure ? chain->secure : chain->plain;
    if (*url && hop_parse(arena, url, &hop, NULL)) {
        char authority[AUTHORITY_SIZE];
        destination_format(&hop.destination, 0, authority);
        network->upstream_proxy = arena_format(arena, "http://%s", authority);
    }
    return arena_check(arena, error);
}

static bool is_within_domain(const char *host, const char *domain)
{
    size_t host_length = strlen(host);
    size_t length = strlen(domain);
    return text_ends_with(host, domain) && (host_length == length || host[host_length - length - 1] == '.');
}

/* An address or a range, as in 10.0.0.0/8 or ::1. */
static bool is_in_listed_range(const char *entry, const struct destination *destination)
{
    char text[AUTHORITY_SIZE];
    struct address base;
    const char *slash = entry + strcspn(entry, "/");
    if (!text_format(text, sizeof text, "%.*s", (int)(slash - entry), entry) || !address_parse(text, &base))
        return false;
    if (!*slash)
        return address_in_range(&destination->address, &base, 128);
    char *end;
    unsigned long bits = strtoul(slash + 1, &end, 10);
    unsigned long skipped = strchr(text, ':') ? 0 : 96;
    return end > slash + 1 && !*end && bits <= 128 - skipped &&
           address_in_range(&destination->address, &base, (unsigned)(skipped + bits));
}

static bool is_listed(const char *entry, const struct destination *destination)
{
    if (destination->is_address && is_in_listed_range(entry, destination))
        return true;
    entry += strspn(entry, "*.");
    struct destination listed;
    if (!destination_parse(entry, strlen(entry), destination->port, &listed) || listed.port != destination->port)
        return false;
    if (destination->is_address || listed.is_address)
        return text_equal(destination->host, listed.host);
    return is_within_domain(destination->host, listed.host);
}

bool chain_is_bypassed(const struct network_policy *network, const struct destination *destination)
{
    /* An upstream proxy would take a loopback destination to mean its own machine. */
    if (destination->is_address ? address_classify(&destination->address) == ADDRESS_LOCAL
                                : is_within_domain(destination->host, "localhost"))
        return true;
    list_each (pin, &network->resolve)
        if (text_equal(pin->name, destination->host))
            return true;
    list_each (entry, &network->chain.bypass)
        if (is_listed(*entry, destination))
            return true;
    return false;
}
