#include "proxy/inject.h"

#include "base/text.h"
#include "proxy/bounds.h"
#include "proxy/events.h"
#include "proxy/journal.h"
#include "proxy/swap.h"

#include <strings.h>

#define BASIC "Basic "

/* The header's value for "USER:PASSWORD". */
static const char *make_basic(struct arena *arena, const char *real, const char *harmless, struct patterns *patterns)
{
    const char *encoded = base64_encode(arena, real);
    list_add(arena, patterns, {encoded, base64_encode(arena, harmless)});
    return arena_format(arena, BASIC "%s", encoded);
}

static const char *swap_all(struct arena *arena, const char *text, const struct credentials *credentials)
{
    list_each (credential, credentials)
        text = swap_text(arena, text, credential->placeholder, credential->value);
    return text;
}

static const char *swap_in_header(struct arena *arena, const char *value, const struct credentials *credentials,
                                  struct patterns *patterns)
{
    if (strncasecmp(value, BASIC, strlen(BASIC)) == 0) {
        const char *encoded = value + strlen(BASIC);
        const char *harmless = base64_decode_exact(arena, encoded + strspn(encoded, " "));
        const char *real = harmless ? swap_all(arena, harmless, credentials) : NULL;
        if (real != harmless)
            return make_basic(arena, real, harmless, patterns);
    }
    return swap_all(arena, value, credentials);
}

/* The client's own parameters of that name are dropped, and the others kept as they were. */
static const char *set_parameter(struct arena *arena, const char *target, const char *name, const char *value)
{
    auto_buffer struct buffer changed = BUFFER_UP_TO(4 * HEADER_LIMIT);
    name = percent_encode(arena, name, "");
    const char *at = target + strcspn(target, "?");
    buffer_format(&changed, "%.*s?", (int)(at - target), target);
    while (*at++) {
        size_t length = strcspn(at, "&");
        bool is_ours = strcspn(at, "=&") == strlen(name) && text_after(at, name);
        if (length > 0 && !is_ours)
            buffer_format(&changed, "%.*s&", (int)length, at);
        at += length;
    }
    buffer_format(&changed, "%s=%s", name, percent_encode(arena, value, ""));
    arena->failed |= changed.failed;
    return arena_copy(arena, buffer_text(&changed));
}

static void add_unasked(struct arena *arena, const struct credential *credential, struct request *request,
                        struct patterns *patterns)
{
    const struct secret *secret = credential->secret;
    struct headers *headers = &request->headers;
    switch (secret->injection) {
    case INJECT_NONE:
    case INJECT_AWS_SIGV4:
        break;
    case INJECT_BEARER:
        headers_set(arena, headers, "Authorization", arena_format(arena, "Bearer %s", credential->value));
        break;
    case INJECT_HEADER:
        headers_set(arena, headers, secret->name, arena_format(arena, "%s%s", secret->prefix, credential->value));
        break;
    case INJECT_BASIC:
        headers_set(arena, headers, "Authorization",
                    make_basic(arena, arena_format(arena, "%s:%s", secret->name, credential->value),
                               arena_format(arena, "%s:%s", secret->name, credential->placeholder), patterns));
        break;
    case INJECT_QUERY:
        request->target = set_parameter(arena, request->target, secret->name, credential->value);
        break;
    }
}

static bool is_in_headers(struct arena *arena, struct credential credential, const struct request *request)
{
    struct credentials alone = {0};
    struct patterns unused = {0};
    list_add(arena, &alone, credential);
    list_each (header, &request->headers)
        if (strcasecmp(header->name, "Host") != 0 &&
            swap_in_header(arena, header->value, &alone, &unused) != header->value)
            return true;
    return false;
}

bool inject_is_usable(const struct credential *credential, const struct request *request)
{
    return (request->is_secure || credential->secret->allow_http) &&
           match_secret(credential->secret, &request->destination, request->method, request->target);
}

bool inject_is_in_head(struct arena *arena, const struct credential *credential, const struct request *request)
{
    const struct secret *secret = credential->secret;
    return secret->injection != INJECT_NONE ||
           (secret->swap & swap_find_in_target(request->target, credential->placeholder)) ||
           is_in_headers(arena, *credential, request);
}

void inject_add_patterns(struct arena *arena, const struct credential *credential, struct patterns *patterns)
{
    patterns_add_secret(arena, patterns, credential->value, credential->placeholder);
    if (credential->secret->injection == INJECT_AWS_SIGV4 && *credential->session_token)
        patterns_add_secret(arena, patterns, credential->session_token, credential->placeholder);
}

static void note_unswapped(const struct secret *secret, size_t place, unsigned in_url, const struct request *request)
{
    if (secret->injection == INJECT_AWS_SIGV4)
        return;
    if ((in_url & ~secret->swap & SWAP_QUERY) && secret->injection != INJECT_QUERY)
        events_obstacle(OBSTACLE_IN_QUERY, &request->destination, place);
    if (in_url & ~secret->swap & SWAP_PATH)
        events_obstacle(OBSTACLE_IN_PATH, &request->destination, place);
}

void inject_note_placeholders(const struct credentials *credentials, const struct request *request)
{
    auto_arena struct arena arena = {0};
    list_each (credential, credentials) {
        const struct secret *secret = credential->secret;
        size_t place = (size_t)(credential - credentials->items);
        bool is_its_host = match_secret(secret, &request->destination, request->method, request->target);
        bool is_usable = is_its_host && (request->is_secure || secret->allow_http);
        unsigned in_url = swap_find_in_target(request->target, credential->placeholder);
        if (is_usable)
            note_unswapped(secret, place, in_url, request);
        if (is_usable || !(in_url || is_in_headers(&arena, *credential, request)))
            continue;
        if (!is_its_host)
            events_obstacle(OBSTACLE_OTHER_HOST, &request->destination, place);
        if (!request->is_secure && !secret->allow_http)
            events_obstacle(OBSTACLE_PLAIN_HTTP, &request->destination, place);
    }
}

void inject_credentials(struct arena *arena, const struct credentials *credentials, struct request *request,
                        struct patterns *patterns)
{
    struct credentials usable = {0};
    /* A signing key is never sent. */
    list_each (credential, credentials)
        if (credential->secret->injection != INJECT_AWS_SIGV4 && inject_is_usable(credential, request))
            list_add(arena, &usable, *credential);

    list_each (credential, &usable)
        if (journal_is_kept() && inject_is_in_head(arena, credential, request))
            journal_note(EVENT_SECRET, &request->destination, "",
                         (uint64_t)(credential->secret - credentials->items[0].secret));

    const char *authorization = headers_get(&request->headers, "Authorization");
    /* Host chooses the site, and a placeholder that is part of a name must not change it. */
    list_each (header, &request->headers)
        if (strcasecmp(header->name, "Host") != 0)
            header->value = swap_in_header(arena, header->value, &usable, patterns);
    list_each (credential, &usable)
        request->target = swap_in_target(arena, request->target, credential);
    /* A git host wants Basic from git but a token from API clients, so the command's own scheme is kept. */
    list_each (credential, &usable)
        if (credential->secret->injection != INJECT_BASIC || !authorization ||
            !strstr(authorization, credential->placeholder))
            add_unasked(arena, credential, request, patterns);
}
