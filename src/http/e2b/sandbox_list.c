/* Lists a key's sandboxes, with filters and pages. */
#include "base/text.h"
#include "base/units.h"
#include "http/e2b/sandboxes.h"

#include <inttypes.h>
#include <microhttpd.h>

#define PAGE_LIMIT 100
#define FILTER_LIMIT 100

/* Where a sandbox stands in the order. A page's token names the last one's, so it outlasts that sandbox. */
struct position {
    int64_t started_at;
    const char *id;
};

/* The Python SDK encodes each part once more than a query string needs, so a part matches in either reading. */
struct wanted_pair {
    const char *name[2], *value[2];
};

struct query {
    struct LIST_OF(struct wanted_pair) metadata;
    bool wants_running, wants_paused, is_ascending;
    int64_t started_after;
    const char *template;
    uint64_t limit;
    struct position after; /* id is NULL for the first page */
};

static void decode(struct arena *arena, const char *text, size_t length, const char *readings[2])
{
    readings[0] = readings[1] = "";
    char *once = arena_alloc(arena, length + 1);
    char *twice = arena_alloc(arena, length + 1);
    if (!once || !twice)
        return;
    for (size_t i = 0; i < length; i++)
        once[i] = (char)(text[i] == '+' ? ' ' : text[i]);
    MHD_http_unescape(memcpy(twice, once, MHD_http_unescape(once)));
    readings[0] = twice;
    readings[1] = once;
}

static bool read_metadata(struct arena *arena, const char *text, struct query *query, cordon_error **error)
{
    struct strings pairs = {0};
    strings_split(arena, &pairs, text, "&");
    if (pairs.count > FILTER_LIMIT)
        return fail(error, ERROR_INVALID, "the metadata filter has more than %d pairs", FILTER_LIMIT);
    list_each (pair, &pairs) {
        const char *equals = strchr(*pair, '=');
        if (!equals)
            return fail(error, ERROR_INVALID, "the metadata filter is not of the form NAME=VALUE&NAME=VALUE");
        struct wanted_pair wanted;
        decode(arena, *pair, (size_t)(equals - *pair), wanted.name);
        decode(arena, equals + 1, strlen(equals + 1), wanted.value);
        list_add(arena, &query->metadata, wanted);
    }
    return true;
}

static bool read_states(struct arena *arena, const char *text, struct query *query, cordon_error **error)
{
    struct strings states = {0};
    strings_split(arena, &states, text, ",");
    list_each (state, &states) {
        if (!text_equal(*state, "running") && !text_equal(*state, "paused"))
            return fail(error, ERROR_INVALID, "a state is 'running' or 'paused'");
        *(text_equal(*state, "running") ? &query->wants_running : &query->wants_paused) = true;
    }
    return true;
}

static bool read_time(const char *text, int64_t *time, cordon_error **error)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    int64_t fraction = 0;
    if (rest && *rest == '.')
        for (int64_t unit = SECOND / 10; *++rest >= '0' && *rest <= '9'; unit /= 10)
            fraction += (*rest - '0') * unit;
    struct tm zone = {0};
    rest = rest ? strptime(rest, "%z", &zone) : NULL;
    if (!rest || *rest)
        return fail(error, ERROR_INVALID, "startedAfter is not a time such as 2030-01-31T12:00:00Z");
    int64_t seconds = timegm(&parts) - zone.tm_gmtoff;
    *time = seconds < 0 ? 0 : earlier(seconds, INT64_MAX / SECOND - 1) * SECOND + fraction;
    return true;
}

static bool read_token(struct arena *arena, const char *text, struct position *after, cordon_error **error)
{
    const char *dash = strchr(text, '-');
    uint64_t time = 0;
    if (!dash || !units_parse_number(arena_copy_bytes(arena, text, (size_t)(dash - text)), 1, &time) ||
        time > INT64_MAX / 1000)
        return fail(error, ERROR_INVALID, "nextToken is not one that this server gave");
    *after = (struct position){(int64_t)time, dash + 1};
    return true;
}

static bool read_parameter(struct arena *arena, const char *name, const char *value, struct query *query,
                           cordon_error **error)
{
    if (text_equal(name, "metadata"))
        return read_metadata(arena, value, query, error);
    if (text_equal(name, "state"))
        return read_states(arena, value, query, error);
    if (text_equal(name, "startedAfter"))
        return read_time(value, &query->started_after, error);
    if (text_equal(name, "nextToken"))
        return read_token(arena, value, &query->after, error);
    if (text_equal(name, "order"))
        return (query->is_ascending = text_equal(value, "asc")) || text_equal(value, "desc") ||
               fail(error, ERROR_INVALID, "the order is 'asc' or 'desc'");
    if (text_equal(name, "limit"))
        return (units_parse_number(value, 1, &query->limit) && query->limit > 0) ||
               fail(error, ERROR_INVALID, "the limit is a whole number above 0");
    if (text_equal(name, "template"))
        query->template = value;
    return true;
}

static bool has_pair(json_object *metadata, const struct wanted_pair *wanted)
{
    for (size_t i = 0; i < COUNT_OF(wanted->name); i++) {
        const char *value = json_get_text(metadata, wanted->name[i]);
        if (value && text_equal(value, wanted->value[i]))
            return true;
    }
    return false;
}

/* In microseconds, as clients see it. */
static struct position position_of(const struct guest *guest)
{
    return (struct position){guest->started_at / 1000, guest->id};
}

static int compare(struct position a, struct position b, const struct query *query)
{
    int order = a.started_at == b.started_at ? strcmp(a.id, b.id) : a.started_at < b.started_at ? -1 : 1;
    return query->is_ascending ? order : -order;
}

static int compare_guests(const void *a, const void *b, void *query)
{
    return compare(position_of(*(struct guest *const *)a), position_of(*(struct guest *const *)b), query);
}

static bool is_wanted(const struct guest *guest, const struct query *query)
{
    const struct guest_template *template = &guest->spec.template;
    list_each (pair, &query->metadata)
        if (!has_pair(guest->spec.metadata, pair))
            return false;
    return (guest->state == GUEST_PAUSED ? query->wants_paused
                                         : guest->state == GUEST_RUNNING && query->wants_running) &&
           guest->started_at >= query->started_after &&
           (!query->template || text_equal(query->template, template->id) ||
            (template->alias && text_equal(query->template, template->alias))) &&
           (!query->after.id || compare(position_of(guest), query->after, query) > 0);
}

static void list(struct http_request *request, struct query *query)
{
    auto_error cordon_error *error = NULL;
    struct arena *arena = &request->arena;
    struct LIST_OF(struct guest *) found = {0};
    list_each (pair, request_queries(request))
        if (pair->value && pair->value[0] && !read_parameter(arena, pair->name, pair->value, query, &error))
            break;
    if (!query->wants_running && !query->wants_paused)
        query->wants_running = query->wants_paused = true;
    struct guest *guest;
    TAILQ_FOREACH(guest, &guests, others)
    if (!error && guest->owner == request->key && is_wanted(guest, query))
        list_add(arena, &found, guest);
    if (error || !arena_check(arena, &error)) {
        reply_failure(request, error);
        return;
    }
    if (found.items)
        qsort_r(found.items, found.count, sizeof(struct guest *), compare_guests, query);
    if (found.items && found.count > query->limit) {
        found.count = query->limit;
        struct position last = position_of(found.items[found.count - 1]);
        reply_header(request, "X-Next-Token", arena_format(arena, "%" PRId64 "-%s", last.started_at, last.id));
    }
    json_object *body = json_object_new_array();
    bool failed = !body || arena->failed;
    list_each (each, &found)
        sandbox_put_detail(&failed, json_put_object(&failed, body, NULL), *each);
    reply_json(request, 200, body, failed);
}

void sandboxes_list_page(struct http_request *request)
{
    list(request, &(struct query){.limit = PAGE_LIMIT});
}

void sandboxes_list_running(struct http_request *request)
{
    list(request, &(struct query){.wants_running = true, .limit = UINT64_MAX});
}
