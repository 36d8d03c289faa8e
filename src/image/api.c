/* The cordon_image_ functions of cordon.h. */
#include "base/path.h"
#include "base/text.h"
#include "image/call.h"
#include "image/reference.h"
#include "image/store.h"
#include "image/sweep.h"
#include "policy/config.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

static bool check_given(bool is_given, cordon_error **error)
{
    return is_given || fail(error, ERROR_INVALID, "an image function was given NULL");
}

bool cordon_image_pull(const cordon_config *config, const char *reference, cordon_error **error)
{
    if (!check_given(config && reference, error))
        return false;
    auto_arena struct arena arena = {0};
    auto_image_store struct image_store store = NO_IMAGE_STORE;
    struct caller caller = config_caller(config, &arena);
    const char *full_name = image_full_name(&arena, reference, error);
    if (!full_name || !image_store_open(&store, &arena, &caller, error))
        return false;
    auto_close int lock = image_store_lock(&store, image_file_name(&arena, full_name), -1, error);
    struct image_request request = {IMAGE_WORDS("pull", reference, "own"), &caller, -1, -1};
    return lock >= 0 && image_call(&request, config_log(config), -1, error);
}

bool cordon_image_import(const cordon_config *config, const char *source, const char *name, cordon_error **error)
{
    if (!check_given(config && source && name, error) || !image_check_name(name, error) ||
        !reference_check_portable(name, error))
        return false;
    auto_arena struct arena arena = {0};
    struct caller caller = config_caller(config, &arena);
    return arena_check(&arena, error) && image_import(&caller, source, name, config_log(config), error);
}

/* A link under /dev/fd or /proc stands for an open file, which a rename would not reach. */
static const char *follow_links(struct arena *arena, const char *path)
{
    bool is_descriptor = path_within(path, "/proc") || path_within(path, "/dev/fd") || text_after(path, "/dev/std");
    const char *target = is_descriptor ? NULL : path_resolve(arena, path);
    return target ? target : path;
}

/* A regular file appears only once it is whole. Anything else, such as a pipe, is written to as it is. */
bool cordon_image_save(const cordon_config *config, const char *name, const char *file, cordon_error **error)
{
    if (!check_given(config && name && file, error))
        return false;
    auto_arena struct arena arena = {0};
    struct caller caller = config_caller(config, &arena);
    const char *path = follow_links(&arena, caller_path(&arena, &caller, file));
    char unique[13];
    struct stat status;
    if (!text_random(unique, sizeof unique))
        return fail_errno(error, "cannot make an id");
    bool is_stdout = text_equal(file, "-");
    bool is_direct = is_stdout || (lstat(path, &status) == 0 && !S_ISREG(status.st_mode));
    const char *draft = arena_format(&arena, "%s.%s.tmp", path, unique);
    auto_close int fd = is_stdout   ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                        : is_direct ? open(path, O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOCTTY)
                                    : open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, "cannot write %s", file);
    struct image_request request = {IMAGE_WORDS("save", name), &caller, fd, -1};
    bool is_saved = image_call(&request, config_log(config), -1, error) &&
                    (is_direct || rename(draft, path) == 0 || fail_errno(error, "cannot write %s", file));
    if (!is_saved && !is_direct)
        unlink(draft);
    return is_saved;
}

static void describe(const struct image_store *store, const char *file_name, const struct log *log, json_object *list,
                     bool *failed)
{
    auto_arena struct arena scratch = {0};
    auto_error cordon_error *error = NULL;
    auto_close int hold = -1;
    struct image_store view = {&scratch, store->path, store->folder};
    struct image_record record;
    if (!image_record_hold(&view, file_name, &record, &hold, &error) || hold < 0) {
        error_prefix(&error, "%s", file_name);
        log_error(log, error);
        return;
    }
    uint64_t size = 0;
    list_each (layer, &record.layers)
        size += layer->size;
    json_object *each = json_put_object(failed, list, NULL);
    json_put_text(failed, each, "name", record.name);
    json_put_text(failed, each, "id", record.id);
    json_put_number(failed, each, "size", (int64_t)size);
    json_put_number(failed, each, "layers", (int64_t)record.layers.count);
    json_put_text(failed, each, "stored", record.stored_at);
}

char *cordon_image_list(const cordon_config *config, cordon_error **error)
{
    if (!check_given(config, error))
        return NULL;
    auto_arena struct arena arena = {0};
    auto_image_store struct image_store store = NO_IMAGE_STORE;
    struct caller caller = config_caller(config, &arena);
    struct strings names = {0};
    if (image_store_exists(&caller) &&
        !(image_store_open(&store, &arena, &caller, error) && image_store_list(&store, "names", &names, error)))
        return NULL;
    bool failed = false;
    auto_json json_object *list = json_object_new_array();
    list_each (name, &names)
        describe(&store, *name, config_log(config), list, &failed);
    const char *text = failed || !list ? NULL : json_text(list);
    char *copy = text ? strdup(text) : NULL;
    if (!copy)
        error_set_no_memory(error);
    return copy;
}

bool cordon_image_remove(const cordon_config *config, const char *name, cordon_error **error)
{
    if (!check_given(config && name, error))
        return false;
    auto_arena struct arena arena = {0};
    auto_image_store struct image_store store = NO_IMAGE_STORE;
    struct caller caller = config_caller(config, &arena);
    const char *full_name = image_full_name(&arena, name, error);
    if (!full_name || !image_store_open(&store, &arena, &caller, error))
        return false;
    if (unlinkat(store.folder, arena_format(&arena, "names/%s", image_file_name(&arena, full_name)), 0) != 0)
        return errno == ENOENT ? fail_with_hint(error, ERROR_NOT_FOUND, "`cordon image ls` lists them",
                                                "the store has no image named %s", name)
                               : fail_errno(error, "cannot remove the image %s", name);
    size_t removed = 0;
    return image_sweep(&store, &removed, error);
}
