/* The control plane's calls that find, list, tag and delete templates. */
#include "http/e2b/templates.h"

#include "base/units.h"
#include "http/e2b/routes.h"
#include "http/e2b/sandboxes.h"
#include "http/program/settings.h"

#define PAGE_LIMIT 100

const char *const build_status_names[] = {
    [BUILD_WAITING] = "waiting", [BUILD_RUNNING] = "building", [BUILD_READY] = "ready", [BUILD_FAILED] = "error"};

bool template_read_strings(struct arena *arena, json_object *object, const char *key, struct strings *list,
                           cordon_error **error)
{
    json_object *array = json_get(object, key);
    bool is_valid = !array || json_object_is_type(array, json_type_array);
    for (size_t i = 0; is_valid && i < json_length(array); i++) {
        json_object *item = json_object_array_get_idx(array, i);
        is_valid = json_object_is_type(item, json_type_string) &&
                   strlen(json_object_get_string(item)) == (size_t)json_object_get_string_len(item);
        if (is_valid)
            strings_add(arena, list, json_object_get_string(item));
    }
    return (is_valid || fail(error, ERROR_INVALID, "%s is not a list of text without NULs", key)) &&
           arena_check(arena, error);
}

void template_put_names(bool *failed, json_object *to, const struct catalog_entry *entry)
{
    const char *name = entry->template.alias;
    const struct strings names = {&name, .count = name != NULL};
    json_put_text(failed, to, "templateID", entry->template.id);
    json_put_strings(failed, to, "names", &names);
    json_put_strings(failed, to, "aliases", &names);
    json_put_bool(failed, to, "public", !entry->owner);
}

bool template_has_build(const struct key *key, const char *name_or_id, const struct build *build)
{
    const struct guest_template *template = &build->draft.template;
    return build->owner == key &&
           (text_equal(template->id, name_or_id) || (template->alias && text_equal(template->alias, name_or_id)));
}

static const struct catalog_entry *or_refuse(struct http_request *request, const char *reference,
                                             const struct catalog_entry *entry)
{
    if (!entry)
        reply_error(request, 404, "template '%s' not found", reference);
    return entry;
}

static const struct catalog_entry *find_named(struct http_request *request)
{
    return or_refuse(request, request->arguments[0], catalog_find_any(request->key, request->arguments[0]));
}

static bool are_kin(const struct catalog_entry *a, const struct catalog_entry *b)
{
    return !a->owner == !b->owner && text_equal(a->template.id, b->template.id);
}

static void get_alias(struct http_request *request)
{
    const struct catalog_entry *entry = find_named(request);
    if (!entry)
        return;
    bool failed = false;
    json_object *body = json_object_new_object();
    template_put_names(&failed, body, entry);
    reply_json(request, 200, body, failed);
}

static void put_build(bool *failed, json_object *to, const struct catalog_entry *entry, enum build_status status)
{
    const struct guest_template *template = &entry->template;
    const struct limits *limits = &settings.policy.limits;
    json_put_text(failed, to, "buildID", entry->build_id);
    json_put_text(failed, to, "status", build_status_names[status]);
    json_put_text(failed, to, "createdAt", entry->created_at);
    json_put_text(failed, to, "updatedAt", entry->created_at);
    json_put_number(failed, to, "cpuCount",
                    (int64_t)((template->millicpus ? template->millicpus : limits->millicpus) + 999) / 1000);
    json_put_number(failed, to, "memoryMB",
                    (int64_t)((template->memory ? template->memory : limits->memory) / MEBIBYTE));
    json_put_number(failed, to, "diskSizeMB", (int64_t)(limits->disk / MEBIBYTE));
    json_put_text(failed, to, "envdVersion", ENVD_VERSION);
}

/* Both of the API's forms at once. The server keeps no count of the sandboxes that a template has started. */
static json_object *describe(bool *failed, const struct catalog_entry *entry)
{
    json_object *body = json_object_new_object();
    int64_t count = 0;
    const struct catalog_entry *other;
    TAILQ_FOREACH(other, &catalog, others)
    count += are_kin(entry, other);
    template_put_names(failed, body, entry);
    put_build(failed, body, entry, BUILD_READY);
    json_put_text(failed, body, "buildStatus", build_status_names[BUILD_READY]);
    json_put_text(failed, body, "createdBy", NULL);
    json_put_text(failed, body, "lastSpawnedAt", NULL);
    json_put_number(failed, body, "spawnCount", 0);
    json_put_number(failed, body, "buildCount", count);
    json_put_bool(failed, body, "isDefault", !entry->owner);
    if (strings_contain(&entry->tags, DEFAULT_TAG))
        put_build(failed, json_put_object(failed, body, "defaultBuild"), entry, BUILD_READY);
    return body;
}

static void get_template(struct http_request *request)
{
    const struct catalog_entry *entry = find_named(request);
    bool failed = false;
    json_object *body = entry ? describe(&failed, entry) : NULL;
    if (entry)
        reply_json(request, 200, body, failed);
}

struct row {
    const char *place; /* sorts by age, and serves as the token of a page */
    const struct catalog_entry *entry;
    enum build_status status;
};

struct rows LIST_OF(struct row);

static void add_row(struct http_request *request, struct rows *rows, const struct catalog_entry *entry,
                    enum build_status status)
{
    list_add(&request->arena, rows,
             {arena_format(&request->arena, "%s%s", entry->created_at, entry->build_id), entry, status});
}

static int compare_rows(const void *a, const void *b)
{
    return strcmp(((const struct row *)b)->place, ((const struct row *)a)->place);
}

/* Newest first. */
static void reply_page(struct http_request *request, struct rows *rows, bool are_builds, uint64_t limit)
{
    const char *limit_text = request_query(request, "limit"), *token = request_query(request, "nextToken");
    if (limit_text && (!units_parse_number(limit_text, 1, &limit) || limit < 1 || limit > PAGE_LIMIT)) {
        reply_error(request, 400, "limit is a number from 1 to %d", PAGE_LIMIT);
        return;
    }
    if (rows->count)
        qsort(rows->items, rows->count, sizeof *rows->items, compare_rows);
    bool failed = request->arena.failed;
    json_object *body = json_object_new_array();
    list_each (row, rows) {
        if (token && strcmp(row->place, token) > 0)
            continue;
        if (json_length(body) == limit) {
            reply_header(request, "X-Next-Token", row->place);
            break;
        }
        json_object *each =
            json_put(&failed, body, NULL, are_builds ? json_object_new_object() : describe(&failed, row->entry));
        if (are_builds) {
            put_build(&failed, each, row->entry, row->status);
            json_put_strings(&failed, each, "tags", &row->entry->tags);
        }
    }
    reply_json(request, 200, body, failed);
}

/* Each template shows as the entry that its id alone would find. */
static void list_templates(struct http_request *request)
{
    struct rows rows = {0};
    const struct catalog_entry *entry;
    TAILQ_FOREACH(entry, &catalog, others)
    if (entry->owner && !entry->sandbox_id && catalog_shows(request->key, entry) &&
        (strings_contain(&entry->tags, DEFAULT_TAG) || catalog_find_any(request->key, entry->template.id) == entry))
        add_row(request, &rows, entry, BUILD_READY);
    reply_page(request, &rows, false, text_after(request->path, "/v2/") ? PAGE_LIMIT : CATALOG_ENTRY_LIMIT);
}

static bool passes(struct http_request *request, const char *filter, const struct strings *values)
{
    struct strings wanted = {0};
    list_each (pair, request_queries(request))
        if (text_equal(pair->name, filter) && pair->value)
            strings_split(&request->arena, &wanted, pair->value, ",");
    list_each (value, values)
        if (strings_contain(&wanted, *value))
            return true;
    return wanted.count == 0;
}

static void add_build(struct http_request *request, struct rows *rows, const struct catalog_entry *entry,
                      enum build_status status)
{
    const char *word = build_status_names[status];
    if (passes(request, "tags", &entry->tags) && passes(request, "statuses", &(struct strings){&word, .count = 1}))
        add_row(request, rows, entry, status);
}

static void list_builds(struct http_request *request)
{
    const struct catalog_entry *named = catalog_find_any(request->key, request->arguments[0]), *entry;
    struct rows rows = {0};
    TAILQ_FOREACH(entry, &catalog, others)
    if (named && are_kin(named, entry))
        add_build(request, &rows, entry, BUILD_READY);
    const struct build *build;
    TAILQ_FOREACH(build, &builds, others)
    {
        if (build->status != BUILD_READY && template_has_build(request->key, request->arguments[0], build)) {
            named = &build->draft;
            add_build(request, &rows, named, build->status);
        }
    }
    if (or_refuse(request, request->arguments[0], named))
        reply_page(request, &rows, true, PAGE_LIMIT);
}

static void get_tags(struct http_request *request)
{
    const struct catalog_entry *named = find_named(request), *entry;
    if (!named)
        return;
    bool failed = false;
    json_object *body = json_object_new_array();
    TAILQ_FOREACH(entry, &catalog, others)
    {
        for (size_t i = 0; are_kin(named, entry) && i < entry->tags.count; i++) {
            json_object *each = json_put_object(&failed, body, NULL);
            json_put_text(&failed, each, "tag", entry->tags.items[i]);
            json_put_text(&failed, each, "buildID", entry->build_id);
            json_put_text(&failed, each, "createdAt", entry->created_at);
        }
    }
    reply_json(request, 200, body, failed);
}

/* The request's state is the body of the reply, or NULL for none. */
static void reply_saved(void *context, const cordon_error *error)
{
    struct http_request *request = context;
    auto_json json_object *body = request->state;
    if (error)
        reply_failure(request, error);
    else if (body)
        reply_json(request, 201, take(body), false);
    else
        reply_empty(request, 204);
    request_release(request);
}

/* The template that a member of the body names, or NULL after a reply. */
static const char *read_tagging(struct http_request *request, const char *key, struct strings *tags)
{
    auto_error cordon_error *error = NULL;
    const char *reference = json_get_text(request->json, key);
    if (template_read_strings(&request->arena, request->json, "tags", tags, &error) &&
        ((reference && tags->count > 0 && tags->count <= CATALOG_TAG_LIMIT) ||
         fail(&error, ERROR_INVALID, "it needs a %s, and from 1 to %d tags", key, CATALOG_TAG_LIMIT)))
        return reference;
    reply_failure(request, error);
    return NULL;
}

static void assign_tags(struct http_request *request)
{
    struct strings tags = {0};
    const char *target = read_tagging(request, "target", &tags);
    const struct catalog_entry *entry = target ? or_refuse(request, target, catalog_find(request->key, target)) : NULL;
    if (!entry)
        return;
    /* A tag may come as NAME:TAG. */
    list_each (tag, &tags)
        *tag = strchr(*tag, ':') ? strchr(*tag, ':') + 1 : *tag;
    bool failed = false;
    json_object *body = json_object_new_object();
    json_put_text(&failed, body, "buildID", entry->build_id);
    json_put_strings(&failed, body, "tags", &tags);
    if (failed || !body) {
        reply_json(request, 201, body, true);
        return;
    }
    request->state = body;
    catalog_tag(entry, &tags, reply_saved, request_hold(request));
}

static void remove_tags(struct http_request *request)
{
    struct strings tags = {0};
    const char *name = read_tagging(request, "name", &tags);
    const struct catalog_entry *entry = name ? or_refuse(request, name, catalog_find_any(request->key, name)) : NULL;
    if (entry)
        catalog_untag(entry, &tags, reply_saved, request_hold(request));
}

/* A snapshot's id comes with its tag, and then the others of that name stay. */
static void delete_template(struct http_request *request)
{
    const char *reference = request->arguments[0];
    const struct catalog_entry *entry = catalog_find_any(request->key, reference);
    const char *tag = strchr(reference, ':') ? strchr(reference, ':') + 1 : NULL;
    bool had_builds = !tag && builds_abandon(request->key, entry ? entry->template.id : reference);
    struct strings tags = {0};
    for (size_t i = 0; entry && tag && i < entry->tags.count; i++)
        if (text_equal(tag, entry->tags.items[i]) || text_equal(tag, entry->build_id))
            strings_add(&request->arena, &tags, entry->tags.items[i]);
    if (!entry && had_builds)
        reply_empty(request, 204);
    else if (entry && tag)
        catalog_untag(entry, &tags, reply_saved, request_hold(request));
    else if (or_refuse(request, reference, entry))
        catalog_remove(entry, reply_saved, request_hold(request));
}

const struct http_route template_routes[] = {
    {0, "GET", "/templates", ACCESS_KEY, BODY_WHOLE, list_templates},
    {0, "GET", "/v2/templates", ACCESS_KEY, BODY_WHOLE, list_templates},
    {0, "GET", "/v2/templates/*", ACCESS_KEY, BODY_WHOLE, get_template},
    {0, "GET", "/templates/aliases/*", ACCESS_KEY, BODY_WHOLE, get_alias},
    {0, "GET", "/templates/*/builds", ACCESS_KEY, BODY_WHOLE, list_builds},
    {0, "GET", "/templates/*/tags", ACCESS_KEY, BODY_WHOLE, get_tags},
    {0, "POST", "/templates/tags", ACCESS_KEY, BODY_JSON, assign_tags},
    {0, "DELETE", "/templates/tags", ACCESS_KEY, BODY_JSON, remove_tags},
    {0, "DELETE", "/templates/*", ACCESS_KEY, BODY_WHOLE, delete_template},
    {0},
};
