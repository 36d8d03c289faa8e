/* Names, and the records that they point at. */
#include "base/file.h"
#include "base/text.h"
#include "image/layout.h"
#include "image/reference.h"

#include <limits.h>
#include <stdio.h>
#include <sys/file.h>

/* The configuration is a JSON string in it, which may double its length. */
#define RECORD_LIMIT (3 * IMAGE_CONFIG_LIMIT)

const char *image_full_name(struct arena *arena, const char *name, cordon_error **error)
{
    struct reference reference;
    if (!reference_parse(arena, name, &reference, error))
        return NULL;
    const char *path = text_after(reference.repository, arena_format(arena, "%s/", reference.registry));
    bool is_default = text_equal(reference.registry, DEFAULT_REGISTRY);
    const char *repository = is_default && path ? path : reference.repository;
    const char *official = is_default ? text_after(repository, "library/") : NULL;
    if (official && !strchr(official, '/'))
        repository = official;
    const char *full =
        arena_format(arena, "%s%c%s", repository, strchr(reference.version, ':') ? '@' : ':', reference.version);
    if (strlen(full) > NAME_MAX || full[0] == '.' || strchr(full, '+')) {
        error_set(error, ERROR_INVALID, "'%s' cannot name a stored image", name);
        error_hint(error, "use a name like task or team/task:1, of at most %d characters", NAME_MAX);
        return NULL;
    }
    return arena_check(arena, error) ? full : NULL;
}

const char *image_file_name(struct arena *arena, const char *full_name)
{
    char name[NAME_MAX + 1];
    text_format(name, sizeof name, "%s", full_name);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '+';
    return arena_copy(arena, name);
}

static bool read_text(struct arena *arena, json_object *object, const char *key, const char **text)
{
    const char *found = json_get_text(object, key);
    *text = arena_copy(arena, found ? found : "");
    return found != NULL;
}

static bool is_file_name(const char *name)
{
    return name[0] && name[0] != '.' && !strchr(name, '/');
}

bool image_record_read(const struct image_store *store, int fd, struct image_record *record, cordon_error **error)
{
    struct arena *arena = store->arena;
    auto_buffer struct buffer text = BUFFER_UP_TO(RECORD_LIMIT);
    if (!file_read_fd(fd, &text))
        return fail_errno(error, "cannot read a record in %s", store->path);
    auto_json json_object *object = json_parse(buffer_text(&text), text.length);
    *record =
        (struct image_record){.is_own = json_get_bool(object, "own"), .is_pulled = json_get_bool(object, "pulled")};
    bool is_whole = read_text(arena, object, "file", &record->file) && is_file_name(record->file) &&
                    read_text(arena, object, "name", &record->name) && read_text(arena, object, "id", &record->id) &&
                    read_text(arena, object, "stored", &record->stored_at) &&
                    read_text(arena, object, "id_map", &record->id_map) &&
                    read_text(arena, object, "config", &record->config);
    json_object *layers = json_get(object, "layers");
    for (size_t i = 0; is_whole && i < json_length(layers); i++) {
        json_object *each = json_object_array_get_idx(layers, i);
        struct stored_layer layer = {.size = (uint64_t)json_get_number(each, "size")};
        is_whole = read_text(arena, each, "name", &layer.name) && is_file_name(layer.name);
        list_add(arena, &record->layers, layer);
    }
    return arena_check(arena, error) &&
           ((is_whole && record->layers.count > 0) ||
            fail_with_hint(error, ERROR_INVALID, "remove the image with `cordon image rm`, and store it again",
                           "an image's record in %s is damaged", store->path));
}

static json_object *describe(const struct image_record *record, bool *failed)
{
    json_object *object = json_object_new_object();
    json_put_text(failed, object, "file", record->file);
    json_put_text(failed, object, "name", record->name);
    json_put_text(failed, object, "id", record->id);
    json_put_text(failed, object, "stored", record->stored_at);
    json_put_text(failed, object, "id_map", record->id_map);
    json_put_bool(failed, object, "own", record->is_own);
    json_put_bool(failed, object, "pulled", record->is_pulled);
    json_object *layers = json_put_array(failed, object, "layers");
    list_each (layer, &record->layers) {
        json_object *each = json_put_object(failed, layers, NULL);
        json_put_text(failed, each, "name", layer->name);
        json_put_number(failed, each, "size", (int64_t)layer->size);
    }
    json_put_text(failed, object, "config", record->config);
    return object;
}

bool image_record_publish(const struct image_store *store, struct image_record *record, cordon_error **error)
{
    struct arena *arena = store->arena;
    char unique[33];
    char now[TEXT_TIME_SIZE];
    if (!text_random(unique, sizeof unique))
        return fail_errno(error, "cannot make an id");
    record->file = arena_format(arena, "%s.json", unique);
    record->stored_at = arena_copy(arena, text_time_now(now, false));
    const char *path = arena_format(arena, "records/%s", record->file);
    const char *target = arena_format(arena, "../%s", path);
    const char *name = arena_format(arena, "names/%s", image_file_name(arena, record->name));

    bool failed = false;
    auto_json json_object *object = describe(record, &failed);
    const char *text = failed || !object || arena->failed ? NULL : json_text(object);
    if (!text)
        return fail_no_memory(error);
    unlinkat(store->folder, "names/.new", 0);
    auto_close int names = openat(store->folder, "names", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (file_replace(store->folder, path, text, strlen(text), 0600) && symlinkat(target, names, ".new") == 0 &&
            renameat(names, ".new", store->folder, name) == 0 && fsync(names) == 0) ||
           fail_errno(error, "cannot write to %s", store->path);
}

bool image_record_hold(const struct image_store *store, const char *full_name, struct image_record *record, int *hold,
                       cordon_error **error)
{
    const char *path = arena_format(store->arena, "names/%s", image_file_name(store->arena, full_name));
    *hold = image_store_hold(store, path, LOCK_SH);
    if (*hold < 0)
        return errno == ENOENT || fail_errno(error, "cannot open %s/%s", store->path, path);
    if (image_record_read(store, *hold, record, error))
        return true;
    close_fd(hold);
    return false;
}

/* Under one id every file is the caller's, who is still root inside once it has a range as well. */
bool image_record_check_ids(struct arena *arena, const struct image_record *record, const struct id_map *map,
                            cordon_error **error)
{
    struct id_map single = {.kind = ID_MAP_SINGLE, .uid = map->uid, .gid = map->gid};
    const char *tag = id_map_tag(arena, map);
    if (text_equal(record->id_map, tag) || text_equal(record->id_map, id_map_tag(arena, &single)))
        return true;
    error_set(error, ERROR_UNSUPPORTED, "the image %s was stored with the ids %s, and this process has %s%s%s",
              record->name, record->id_map, tag, map->lack ? ": " : "", map->lack ? map->lack : "");
    error_hint(error, "get those ids back, or store the image again");
    return false;
}
