/* Each template is one record, so a tag moves in one step. Files are let go only when no record names them. */
#include "http/program/catalog.h"

#include "http/program/records.h"
#include "http/program/settings.h"
#include "http/program/stored.h"

#include <openssl/sha.h>

#define RECORD_KIND "templates"
#define TAG_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
#define INTERPRETER_TEMPLATE "code-interpreter-v1"

struct change {
    char id[TEMPLATE_ID_SIZE];
    json_object *record; /* NULL removes it */
    bool failed;
    struct catalog_list dropped;
    catalog_callback *on_saved;
    void *context;
    struct job job;
    STAILQ_ENTRY(change) later;
};

struct catalog_list catalog = TAILQ_HEAD_INITIALIZER(catalog);
/* They reach the disk one at a time, in order. */
static STAILQ_HEAD(, change) changes = STAILQ_HEAD_INITIALIZER(changes);

bool catalog_shows(const struct key *key, const struct catalog_entry *entry)
{
    return !entry->owner || text_equal(entry->owner, key->id);
}

static bool is_called(const char *name, const char *reference)
{
    size_t length = strcspn(reference, ":");
    return name && strncmp(name, reference, length) == 0 && !name[length];
}

/* Without a tag, the newest. The key's own come after the operator's, and so win. */
static const struct catalog_entry *find(const struct key *key, const char *reference, const char *tag)
{
    const struct catalog_entry *entry;
    TAILQ_FOREACH_REVERSE(entry, &catalog, catalog_list, others)
    {
        if (catalog_shows(key, entry) &&
            (is_called(entry->template.id, reference) || is_called(entry->template.alias, reference)) &&
            (!tag || strings_contain(&entry->tags, tag) || text_equal(entry->build_id, tag)))
            return entry;
    }
    return NULL;
}

const struct catalog_entry *catalog_find(const struct key *key, const char *reference)
{
    const char *colon = strchr(reference, ':'), *tag = colon ? colon + 1 : DEFAULT_TAG;
    const struct catalog_entry *entry = find(key, reference, tag);
    return entry || !is_called(INTERPRETER_TEMPLATE, reference) ? entry : find(key, "base", tag);
}

const struct catalog_entry *catalog_find_any(const struct key *key, const char *reference)
{
    const struct catalog_entry *entry = catalog_find(key, reference);
    return entry || strchr(reference, ':') ? entry : find(key, reference, NULL);
}

static const char *hash_text(struct arena *arena, const char *text, size_t digits)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    char hex[2 * SHA256_DIGEST_LENGTH + 1];
    SHA256((const unsigned char *)text, strlen(text), digest);
    for (size_t i = 0; i < sizeof digest; i++)
        text_format(hex + 2 * i, 3, "%02x", digest[i]);
    return arena_copy_bytes(arena, hex, digits);
}

static const char *make_uuid(struct arena *arena, const char *seed)
{
    const char *hex = hash_text(arena, seed, 30);
    return hex[0] ? arena_format(arena, "%.8s-%.4s-4%.3s-8%.3s-%.12s", hex, hex + 8, hex + 12, hex + 15, hex + 18) : "";
}

static bool check_tags(const struct strings *tags, size_t more, cordon_error **error)
{
    if (tags->count + more > CATALOG_TAG_LIMIT)
        return fail(error, ERROR_INVALID, "a build has at most %d tags", CATALOG_TAG_LIMIT);
    list_each (tag, tags)
        if (!**tag || (*tag)[strspn(*tag, TAG_CHARACTERS)] || strlen(*tag) > CATALOG_NAME_LIMIT)
            return fail(error, ERROR_INVALID, "'%.200s' is not a tag, which has up to %d letters, digits, _ - and .",
                        *tag, CATALOG_NAME_LIMIT);
    return true;
}

static bool check_name(const struct key *key, const char *name, cordon_error **error)
{
    if (!name[0] || name[strspn(name, TAG_CHARACTERS "/+@")] || strlen(name) > CATALOG_NAME_LIMIT)
        return fail(error, ERROR_INVALID, "'%.200s' is not a name, which has up to %d letters, digits and _ - . / + @",
                    name, CATALOG_NAME_LIMIT);
    const struct catalog_entry *other = find(key, name, NULL);
    return !other || other->owner ||
           fail_with_hint(error, ERROR_DENIED, "choose another name", "the template '%s' is the operator's", name);
}

static bool check_room(const char *owner, cordon_error **error)
{
    size_t count = 0;
    const struct catalog_entry *entry;
    TAILQ_FOREACH(entry, &catalog, others)
    count += entry->owner && text_equal(entry->owner, owner);
    return count < CATALOG_ENTRY_LIMIT ||
           fail_with_hint(error, ERROR_EXCEEDED, "delete some", "this key has %zu templates and snapshots", count);
}

/* The id follows from the name, so that two builds of a new name agree on it. */
bool catalog_draft(struct catalog_entry *draft, const struct key *key, const char *reference,
                   const struct strings *more_tags, cordon_error **error)
{
    struct arena *arena = &draft->arena;
    char seed[33], now[TEXT_TIME_SIZE];
    if (!text_random(seed, sizeof seed))
        return fail_errno(error, "cannot make an id");
    const char *name = reference ? arena_copy_bytes(arena, reference, strcspn(reference, ":")) : NULL;
    const struct catalog_entry *known = name ? find(key, name, NULL) : NULL;
    if ((name && !check_name(key, name, error)) || (more_tags && !check_tags(more_tags, 0, error)))
        return false;
    if (reference && strchr(reference, ':'))
        strings_add(arena, &draft->tags, strchr(reference, ':') + 1);
    for (size_t i = 0; more_tags && i < more_tags->count; i++)
        strings_add_once(arena, &draft->tags, more_tags->items[i]);
    if (draft->tags.count == 0)
        strings_add(arena, &draft->tags, DEFAULT_TAG);
    draft->owner = key->id;
    draft->build_id = make_uuid(arena, seed);
    draft->created_at = arena_copy(arena, text_time_now(now, true));
    draft->template.alias = known && known->template.alias ? arena_copy(arena, known->template.alias) : name;
    draft->template.id =
        known ? arena_copy(arena, known->template.id)
              : hash_text(arena, arena_format(arena, "%s %s", key->id, name ? name : seed), TEMPLATE_ID_SIZE - 1);
    return check_tags(&draft->tags, 0, error) && check_room(key->id, error) && arena_check(arena, error);
}

static void write_entry(bool *failed, json_object *to, const struct catalog_entry *entry)
{
    const struct guest_template *template = &entry->template;
    json_put_text(failed, to, "owner", entry->owner);
    json_put_text(failed, to, "build", entry->build_id);
    json_put_text(failed, to, "sandbox", entry->sandbox_id);
    json_put_text(failed, to, "created", entry->created_at);
    json_put_text(failed, to, "files", entry->files->id);
    json_put_strings(failed, to, "tags", &entry->tags);
    json_put_text(failed, to, "name", template->alias);
    json_put_text(failed, to, "image", template->image);
    json_put_text(failed, to, "user", template->user);
    json_put_text(failed, to, "directory", template->directory);
    json_put_text(failed, to, "start", template->start_command);
    json_put_text(failed, to, "ready", template->ready_command);
    json_put_strings(failed, to, "env", &template->env);
    json_put_number(failed, to, "memory", (int64_t) template->memory);
    json_put_number(failed, to, "millicpus", (int64_t) template->millicpus);
}

static void free_entry(struct catalog_entry *entry)
{
    stored_release(entry->files);
    arena_free(&entry->arena);
    free(entry);
}

/* Adds it to the catalog. */
static struct catalog_entry *read_entry(const char *id, json_object *from, cordon_error **error)
{
    struct catalog_entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return error_set_no_memory(error), NULL;
    struct arena *arena = &entry->arena;
    entry->owner = json_copy_text(arena, from, "owner");
    entry->build_id = json_copy_text(arena, from, "build");
    entry->sandbox_id = json_copy_text(arena, from, "sandbox");
    entry->created_at = json_copy_text(arena, from, "created");
    entry->files = stored_hold(stored_find(json_get_text(from, "files")));
    entry->template = (struct guest_template){.id = arena_copy(arena, id),
                                              .alias = json_copy_text(arena, from, "name"),
                                              .image = json_copy_text(arena, from, "image"),
                                              .user = json_copy_text(arena, from, "user"),
                                              .directory = json_copy_text(arena, from, "directory"),
                                              .start_command = json_copy_text(arena, from, "start"),
                                              .ready_command = json_copy_text(arena, from, "ready"),
                                              .files = entry->files,
                                              .memory = (uint64_t)json_get_number(from, "memory"),
                                              .millicpus = (uint64_t)json_get_number(from, "millicpus")};
    record_strings(arena, from, "tags", &entry->tags);
    record_strings(arena, from, "env", &entry->template.env);
    bool is_whole = entry->owner && entry->build_id && entry->created_at && entry->files && entry->tags.count &&
                    strlen(id) < TEMPLATE_ID_SIZE;
    if (arena_check(arena, error) && (is_whole || fail(error, ERROR_INVALID, "the record is damaged"))) {
        TAILQ_INSERT_TAIL(&catalog, entry, others);
        return entry;
    }
    free_entry(entry);
    return NULL;
}

static bool load_record(const char *id, json_object *record, cordon_error **error)
{
    json_object *builds = json_get(record, "builds");
    for (size_t i = 0; i < json_length(builds); i++)
        if (!read_entry(id, json_object_array_get_idx(builds, i), error))
            return false;
    return json_length(builds) > 0 || fail(error, ERROR_INVALID, "the record is damaged");
}

static void add_operators(const char *name, const char *image)
{
    char now[TEXT_TIME_SIZE];
    struct arena *arena = &settings.arena;
    struct catalog_entry *entry = arena_alloc(arena, sizeof *entry);
    if (!entry)
        return;
    entry->template = (struct guest_template){.id = name, .alias = name, .image = image};
    entry->build_id = make_uuid(arena, arena_format(arena, "%s=%s", name, image ? image : ""));
    entry->created_at = arena_copy(arena, text_time_now(now, true));
    strings_add(arena, &entry->tags, DEFAULT_TAG);
    TAILQ_INSERT_TAIL(&catalog, entry, others);
}

bool catalog_load(cordon_error **error)
{
    list_each (template, &settings.templates)
        add_operators(template->name, template->image);
    if (settings.templates.count == 0)
        add_operators("base", NULL);
    return arena_check(&settings.arena, error) && records_each(RECORD_KIND, load_record, error);
}

static bool write_change(void *context, cordon_error **error)
{
    struct change *change = context;
    if (change->failed)
        return fail_no_memory(error);
    return change->record ? record_save(RECORD_KIND, change->id, change->record, error)
                          : record_remove(RECORD_KIND, change->id, error);
}

static void finish_change(void *context, const cordon_error *error)
{
    struct change *change = context;
    STAILQ_REMOVE_HEAD(&changes, later);
    if (!STAILQ_EMPTY(&changes))
        job_submit(&STAILQ_FIRST(&changes)->job, JOB_QUICK);
    for (struct catalog_entry *entry = TAILQ_FIRST(&change->dropped), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, others);
        /* The old record still names them, so they stay held until the server stops. */
        if (error)
            entry->files = NULL;
        free_entry(entry);
    }
    change->on_saved(change->context, error);
    json_object_put(change->record);
    free(change);
}

/* NULL, after on_saved is told, if the change may not be made. */
static struct change *begin_change(const struct catalog_entry *entry, const cordon_error *refusal,
                                   catalog_callback *on_saved, void *context)
{
    auto_error cordon_error *error = NULL;
    if (!entry->owner)
        error_set(&error, ERROR_DENIED, "the template '%s' is the operator's", entry->template.id);
    error_copy(&error, refusal);
    struct change *change = error ? NULL : malloc(sizeof *change);
    if (!change) {
        error_set_no_memory(&error);
        on_saved(context, error);
        return NULL;
    }
    *change = (struct change){.on_saved = on_saved, .context = context};
    change->job = (struct job){write_change, finish_change, .context = change};
    TAILQ_INIT(&change->dropped);
    text_format(change->id, sizeof change->id, "%s", entry->template.id);
    return change;
}

static void keep_other_tags(struct catalog_entry *entry, const struct strings *taken)
{
    size_t kept = 0;
    list_each (tag, &entry->tags)
        if (taken && !strings_contain(taken, *tag))
            entry->tags.items[kept++] = *tag;
    entry->tags.count = kept;
}

/* Takes the tags, or with NULL all, from the template's entries, and gives them to the receiver, if there is one. */
static void move_tags(struct change *change, const struct strings *tags, const struct catalog_entry *receiver)
{
    json_object *record = json_object_new_object(), *builds = json_put_array(&change->failed, record, "builds");
    for (struct catalog_entry *entry = TAILQ_FIRST(&catalog), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, others);
        if (!entry->owner || !text_equal(entry->template.id, change->id))
            continue;
        if (entry != receiver)
            keep_other_tags(entry, tags);
        for (size_t i = 0; entry == receiver && tags && i < tags->count; i++)
            strings_add_once(&entry->arena, &entry->tags, tags->items[i]);
        change->failed |= entry->arena.failed || !builds;
        if (entry->tags.count > 0) {
            write_entry(&change->failed, json_put_object(&change->failed, builds, NULL), entry);
        } else {
            TAILQ_REMOVE(&catalog, entry, others);
            TAILQ_INSERT_TAIL(&change->dropped, entry, others);
        }
    }
    if (json_length(builds) > 0)
        change->record = record;
    else
        json_object_put(record);
    if (STAILQ_EMPTY(&changes))
        job_submit(&change->job, JOB_QUICK);
    STAILQ_INSERT_TAIL(&changes, change, later);
}

void catalog_add(const struct catalog_entry *draft, catalog_callback *on_saved, void *context)
{
    auto_error cordon_error *error = NULL;
    check_room(draft->owner, &error);
    struct change *change = begin_change(draft, error, on_saved, context);
    if (!change)
        return;
    bool failed = false;
    auto_json json_object *copy = json_object_new_object();
    write_entry(&failed, copy, draft);
    const struct catalog_entry *entry = failed ? NULL : read_entry(change->id, copy, &error);
    if (entry) {
        move_tags(change, &draft->tags, entry);
        return;
    }
    free(change);
    error_set_no_memory(&error);
    on_saved(context, error);
}

void catalog_tag(const struct catalog_entry *entry, const struct strings *tags, catalog_callback *on_saved,
                 void *context)
{
    auto_error cordon_error *error = NULL;
    size_t others = 0;
    list_each (tag, &entry->tags)
        others += !strings_contain(tags, *tag);
    check_tags(tags, others, &error);
    struct change *change = begin_change(entry, error, on_saved, context);
    if (change)
        move_tags(change, tags, entry);
}

void catalog_untag(const struct catalog_entry *entry, const struct strings *tags, catalog_callback *on_saved,
                   void *context)
{
    struct change *change = begin_change(entry, NULL, on_saved, context);
    if (change)
        move_tags(change, tags, NULL);
}

void catalog_remove(const struct catalog_entry *entry, catalog_callback *on_saved, void *context)
{
    catalog_untag(entry, NULL, on_saved, context);
}
