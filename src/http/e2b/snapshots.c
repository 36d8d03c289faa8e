/* Taking and listing snapshots. They are deleted as templates are. */
#include "base/units.h"
#include "http/e2b/routes.h"
#include "http/program/catalog.h"
#include "http/program/pause.h"

#define PAGE_LIMIT 100

struct taking {
    struct http_request *request;
    struct catalog_entry draft;
};

static void put_snapshot(bool *failed, json_object *object, struct arena *arena, const struct catalog_entry *entry)
{
    const struct guest_template *template = &entry->template;
    const char *tag = entry->tags.count ? entry->tags.items[0] : DEFAULT_TAG;
    json_put_text(failed, object, "snapshotID",
                  arena_format(arena, "%s:%s", template->alias ? template->alias : template->id, tag));
    json_object *names = json_put_array(failed, object, "names");
    list_each (each, &entry->tags)
        if (template->alias)
            json_put_text(failed, names, NULL, arena_format(arena, "%s:%s", template->alias, *each));
    *failed |= !object || arena->failed;
}

static void reply_taken(void *context, const cordon_error *error)
{
    struct taking *taking = context;
    struct http_request *request = taking->request;
    if (error) {
        reply_failure(request, error);
    } else {
        bool failed = false;
        json_object *body = json_object_new_object();
        put_snapshot(&failed, body, &request->arena, &taking->draft);
        reply_json(request, 201, body, failed);
    }
    arena_free(&taking->draft.arena);
    request_release(request);
}

/* It is drafted only now, so that two snapshots of one new name get the same id. */
static void add_snapshot(void *context, const struct change_outcome *outcome, const cordon_error *cause)
{
    auto_error cordon_error *error = NULL;
    struct taking *taking = context;
    struct catalog_entry *draft = &taking->draft;
    if (!outcome ||
        !catalog_draft(draft, taking->request->key, json_get_text(taking->request->json, "name"), NULL, &error)) {
        reply_taken(taking, outcome ? error : cause);
        return;
    }
    const struct guest_spec *spec = &outcome->guest->spec;
    draft->files = outcome->files;
    draft->sandbox_id = outcome->guest->id;
    draft->template.image = outcome->files->kind == STORED_HOME ? NULL : outcome->files->image;
    draft->template.user = spec->template.user;
    draft->template.directory = spec->template.directory;
    draft->template.start_command = spec->template.start_command;
    draft->template.ready_command = spec->template.ready_command;
    draft->template.memory = spec->memory;
    draft->template.millicpus = spec->millicpus;
    list_each (variable, &spec->template.env)
        variables_assign(&draft->arena, &draft->template.env, *variable);
    list_each (variable, &spec->env)
        variables_assign(&draft->arena, &draft->template.env, *variable);
    if (arena_check(&draft->arena, &error))
        catalog_add(draft, reply_taken, taking);
    else
        reply_taken(taking, error);
}

static void take_snapshot(struct http_request *request)
{
    auto_error cordon_error *error = NULL;
    struct catalog_entry trial = {0};
    struct taking *taking = arena_alloc(&request->arena, sizeof *taking);
    const char *name = json_get_text(request->json, "name");
    if (json_object_get_boolean(json_get(request->json, "memory"))) {
        reply_error(request, 400, "cordon cannot take a snapshot of memory; ask for the filesystem mode");
    } else if (!name && json_get(request->json, "name")) {
        reply_error(request, 400, "name must be of type string");
    } else if (!arena_check(&request->arena, &error) || !catalog_draft(&trial, request->key, name, NULL, &error)) {
        reply_failure(request, error);
    } else {
        taking->request = request_hold(request);
        guest_store(request->guest, add_snapshot, taking);
    }
    arena_free(&trial.arena);
}

/* A page's token is the last one's place, so it outlasts that snapshot. */
struct listed {
    const char *place;
    const struct catalog_entry *entry;
};

static int newest_first(const void *a, const void *b)
{
    return strcmp(((const struct listed *)b)->place, ((const struct listed *)a)->place);
}

static bool is_wanted(struct http_request *request, const struct catalog_entry *entry,
                      const struct catalog_entry *named)
{
    const char *sandbox_id = request_query(request, "sandboxID"), *name = request_query(request, "name");
    if (!entry->sandbox_id || !catalog_shows(request->key, entry) ||
        (sandbox_id && !text_equal(sandbox_id, entry->sandbox_id)))
        return false;
    return !name || entry == named ||
           (named && !strchr(name, ':') && text_equal(entry->template.id, named->template.id));
}

static void list_snapshots(struct http_request *request)
{
    struct arena *arena = &request->arena;
    const char *after = request_query(request, "nextToken"), *size = request_query(request, "limit");
    const char *name = request_query(request, "name");
    uint64_t limit = PAGE_LIMIT;
    if (size && (!units_parse_number(size, 1, &limit) || limit == 0)) {
        reply_error(request, 400, "the limit is a whole number above 0");
        return;
    }
    struct LIST_OF(struct listed) found = {0};
    const struct catalog_entry *entry, *named = name ? catalog_find_any(request->key, name) : NULL;
    TAILQ_FOREACH(entry, &catalog, others)
    {
        const char *place =
            is_wanted(request, entry, named) ? arena_format(arena, "%s_%s", entry->created_at, entry->build_id) : NULL;
        if (place && (!after || strcmp(place, after) < 0))
            list_add(arena, &found, {place, entry});
    }
    if (found.items)
        qsort(found.items, found.count, sizeof *found.items, newest_first);
    if (found.items && found.count > limit) {
        found.count = limit;
        reply_header(request, "X-Next-Token", found.items[limit - 1].place);
    }
    json_object *body = json_object_new_array();
    bool failed = !body || arena->failed;
    list_each (each, &found)
        put_snapshot(&failed, json_put_object(&failed, body, NULL), arena, each->entry);
    reply_json(request, 200, body, failed);
}

const struct http_route snapshot_routes[] = {
    {0, "POST", "/sandboxes/*/snapshots", ACCESS_OWNER, BODY_JSON, take_snapshot},
    {0, "GET", "/snapshots", ACCESS_KEY, BODY_WHOLE, list_snapshots},
    {0},
};
