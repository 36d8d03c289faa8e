#include "image/store.h"

#include "base/path.h"
#include "base/text.h"
#include "image/call.h"
#include "image/credentials.h"
#include "image/sweep.h"
#include "policy/host_program.h"

#include <fcntl.h>
#include <sys/stat.h>

bool image_check_name(const char *name, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *full_name = image_full_name(&arena, name, error);
    return full_name && (!strchr(full_name, '@') ||
                         fail_with_hint(error, ERROR_INVALID, "use a name like task or task:1",
                                        "only a pulled image can have a digest in its name, unlike '%s'", name));
}

bool image_is_own(const struct caller *caller, const char *name)
{
    auto_arena struct arena arena = {0};
    auto_error cordon_error *ignored = NULL;
    auto_image_store struct image_store store = NO_IMAGE_STORE;
    auto_close int hold = -1;
    struct image_record record;
    const char *full_name = image_full_name(&arena, name, &ignored);
    if (!full_name || !image_store_exists(caller) || !image_store_open(&store, &arena, caller, &ignored))
        return false;
    /* A damaged record counts, so that the run reports it and no engine pulls a stranger's image of that name. */
    return !image_record_hold(&store, full_name, &record, &hold, &ignored) || (hold >= 0 && record.is_own);
}

static const char *copy_setting(struct arena *arena, json_object *settings, const char *key)
{
    const char *text = json_get_text(settings, key);
    return text && text[0] ? arena_copy(arena, text) : NULL;
}

static void read_config(struct arena *arena, const char *text, struct image_config *config)
{
    auto_json json_object *whole = json_parse(text, strlen(text));
    json_object *settings = json_get(whole, "config");
    config->user = copy_setting(arena, settings, "User");
    config->directory = copy_setting(arena, settings, "WorkingDir");
    json_object *variables = json_get(settings, "Env");
    for (size_t i = 0; i < json_length(variables); i++) {
        json_object *each = json_object_array_get_idx(variables, i);
        const char *assignment = json_object_is_type(each, json_type_string) ? json_object_get_string(each) : "";
        if (assignment[0] != '=' && strchr(assignment, '='))
            strings_add(arena, &config->env, assignment);
    }
    json_object *volumes = json_get(settings, "Volumes");
    if (json_object_is_type(volumes, json_type_object)) {
        json_object_iter volume;
        json_object_object_foreachC(volumes, volume)
        {
            strings_add(arena, &config->volumes, path_join(arena, "/", volume.key));
        }
    }
}

/* overlayfs refuses a folder twice. Only a layer's highest place matters, since it covers all that a lower one did. */
static void list_layers(const struct image_store *store, const struct image_record *record, struct strings *folders)
{
    const struct stored_layers *layers = &record->layers;
    for (size_t i = 0; i < layers->count; i++) {
        bool comes_again = false;
        for (size_t later = i + 1; later < layers->count; later++)
            comes_again |= text_equal(layers->items[i].name, layers->items[later].name);
        if (!comes_again)
            list_add(store->arena, folders,
                     arena_format(store->arena, "%s/layers/%s/" LAYER_FILES, store->path, layers->items[i].name));
    }
}

static bool must_fetch(const struct image_store *store, const struct image_record *record, int hold,
                       const struct id_map *map, enum pull_choice pull)
{
    if (hold < 0)
        return true;
    if (pull == PULL_NEVER || (record->is_own && !record->is_pulled))
        return false;
    auto_error cordon_error *ignored = NULL;
    return pull == PULL_ALWAYS || !image_record_check_ids(store->arena, record, map, &ignored);
}

/* Whoever gets the name's lock first fetches, and the others then find a new record. */
static bool fetch(const struct image_store *store, const struct policy *policy, const char *full_name,
                  struct image_record *record, int *hold, const struct log *log, int cancel_fd, cordon_error **error)
{
    const char *known = *hold >= 0 ? record->file : "";
    close_fd(hold);
    auto_close int lock = image_store_lock(store, image_file_name(store->arena, full_name), cancel_fd, error);
    if (lock < 0 || !image_record_hold(store, full_name, record, hold, error))
        return false;
    if (*hold >= 0 && !text_equal(record->file, known))
        return true;

    bool is_own = *hold >= 0 && record->is_own;
    close_fd(hold);
    const char *verb = policy->pull == PULL_ALWAYS || is_own ? "pull" : policy->pull == PULL_NEVER ? "copy" : "obtain";
    struct strings words = {0};
    list_add(store->arena, &words, verb);
    list_add(store->arena, &words, policy->image);
    list_add(store->arena, &words, is_own ? "own" : "cached");
    struct strings exposed = host_exposed_folders(store->arena, policy);
    list_each (folder, &exposed)
        list_add(store->arena, &words, *folder);
    struct image_request request = {words.items, &policy->caller, -1, -1};
    return arena_check(store->arena, error) && image_call(&request, log, cancel_fd, error) &&
           image_record_hold(store, full_name, record, hold, error) &&
           (*hold >= 0 || fail(error, ERROR_NOT_FOUND, "the image %s was removed as it arrived", policy->image));
}

bool image_hold(struct held_image *image, struct arena *arena, const struct policy *policy, const struct id_map *map,
                const struct log *log, int cancel_fd, cordon_error **error)
{
    *image = NO_HELD_IMAGE;
    auto_image_store struct image_store store = NO_IMAGE_STORE;
    auto_close int hold = -1;
    struct image_record record = {0};
    const char *full_name = image_full_name(arena, policy->image, error);
    if (!full_name || !image_store_open(&store, arena, &policy->caller, error) ||
        !image_record_hold(&store, full_name, &record, &hold, error))
        return false;
    if (must_fetch(&store, &record, hold, map, policy->pull) &&
        !fetch(&store, policy, full_name, &record, &hold, log, cancel_fd, error))
        return false;
    if (!image_record_check_ids(arena, &record, map, error))
        return false;
    image->id = record.id;
    image->record = record.file;
    list_layers(&store, &record, &image->layers);
    read_config(arena, record.config, &image->config);
    image->hold = take_fd(&hold);
    return arena_check(arena, error);
}

void image_release(struct held_image *image)
{
    close_fd(&image->hold);
}

static bool make_for_root_inside(int folder, const char *name, const struct id_map *map)
{
    return mkdirat(folder, name, 0755) == 0 && fchownat(folder, name, map->uid, map->gid, 0) == 0 &&
           fchmodat(folder, name, 0755, 0) == 0;
}

bool image_upper_make(struct upper *upper, struct arena *arena, const struct caller *caller, const struct id_map *map,
                      const char *id, cordon_error **error)
{
    *upper = NO_UPPER;
    auto_image_store struct image_store store = NO_IMAGE_STORE;
    struct image_work work;
    if (!image_store_open(&store, arena, caller, error) ||
        !image_work_make(&work, &store, arena_format(arena, "uppers/%s", id), error))
        return false;
    *upper = (struct upper){work.path, work.folder};
    if (make_for_root_inside(upper->lock, "upper", map) && make_for_root_inside(upper->lock, "work", map))
        return true;
    error_set_errno(error, "cannot make a writable root in %s", store.path);
    image_upper_remove(upper);
    return false;
}

void image_upper_remove(struct upper *upper)
{
    if (!upper->folder)
        return;
    auto_error cordon_error *left_to_gc = NULL;
    image_remove_tree(take(upper->folder), &left_to_gc);
    close_fd(&upper->lock);
}

bool image_commit(const struct held_image *base, struct upper *upper, bool may_move, const char *name,
                  const struct caller *caller, const struct log *log, cordon_error **error)
{
    bool has_upper = upper && upper->folder;
    const char *way = !has_upper ? "none" : may_move ? "move" : "copy";
    struct image_request request = {IMAGE_WORDS("commit", name, base->record, way), caller, -1,
                                    has_upper ? upper->lock : -1};
    return image_check_name(name, error) && image_call(&request, log, -1, error);
}

bool image_import(const struct caller *caller, const char *source, const char *name, const struct log *log,
                  cordon_error **error)
{
    if (!image_check_name(name, error))
        return false;
    const char *reference = text_after(source, "docker:");
    if (reference)
        return image_call(&(struct image_request){IMAGE_WORDS("import-engine", name, reference), caller, -1, -1}, log,
                          -1, error);
    auto_arena struct arena arena = {0};
    auto_close int fd = text_equal(source, "-")
                            ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                            : open(caller_path(&arena, caller, source), O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0 && errno == ENOENT)
        return fail_with_hint(error, ERROR_NOT_FOUND, "name a folder, an archive, or docker:REF for the engine's image",
                              "there is no %s to import", source);
    if (fd < 0)
        return fail_errno(error, "cannot open %s", source);
    return image_call(&(struct image_request){IMAGE_WORDS("import", name, source), caller, fd, -1}, log, -1, error);
}

bool image_collect(const struct caller *caller, size_t *removed, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_image_store struct image_store store = NO_IMAGE_STORE;
    return !image_store_exists(caller) ||
           (image_store_open(&store, &arena, caller, error) && image_sweep(&store, removed, error));
}
