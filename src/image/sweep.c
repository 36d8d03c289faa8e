#include "image/sweep.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "image/call.h"

#include <limits.h>
#include <stdio.h>
#include <sys/file.h>

bool image_remove_tree(const char *path, cordon_error **error)
{
    if (tree_remove(AT_FDCWD, path))
        return true;
    if (errno != EACCES && errno != EPERM)
        return fail_errno(error, "cannot remove %s", path);
    return image_call(&(struct image_request){IMAGE_WORDS("remove", path), NULL, -1, -1}, NULL, -1, error);
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void sort(struct strings *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, compare);
}

static bool sorted_contain(const struct strings *list, const char *text)
{
    return list->count && bsearch(&text, list->items, list->count, sizeof *list->items, compare);
}

bool image_store_list(const struct image_store *store, const char *folder, struct strings *names, cordon_error **error)
{
    auto_dir DIR *dir = opendir(path_join(store->arena, store->path, folder));
    for (const struct dirent *entry; dir && (errno = 0, entry = readdir(dir));)
        if (entry->d_name[0] != '.')
            strings_add(store->arena, names, entry->d_name);
    if (!dir || errno)
        return fail_errno(error, "cannot list %s/%s", store->path, folder);
    sort(names);
    return arena_check(store->arena, error);
}

static bool list_named_records(const struct image_store *store, struct strings *records, cordon_error **error)
{
    struct strings names = {0};
    if (!image_store_list(store, "names", &names, error))
        return false;
    list_each (name, &names) {
        char target[PATH_MAX] = "";
        const char *path = arena_format(store->arena, "names/%s", *name);
        if (readlinkat(store->folder, path, target, sizeof target - 1) < 0 && errno != ENOENT)
            return fail_errno(error, "cannot read %s/%s", store->path, path);
        strings_add(store->arena, records, path_name(target));
    }
    sort(records);
    return arena_check(store->arena, error);
}

/* A record that cannot be read stops the sweep, since any layer may be its own. */
static bool add_layers_of(const struct image_store *store, const char *path, struct strings *layers,
                          cordon_error **error)
{
    auto_arena struct arena scratch = {0};
    struct image_store view = {&scratch, store->path, store->folder};
    struct image_record record;
    auto_close int fd = openat(store->folder, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot open %s/%s", store->path, path);
    if (!image_record_read(&view, fd, &record, error))
        return false;
    list_each (layer, &record.layers)
        strings_add(store->arena, layers, layer->name);
    return true;
}

/* Removes the records that have no name and no holder, and lists the layers of the others. */
static bool sweep_records(const struct image_store *store, struct strings *layers, cordon_error **error)
{
    struct strings named = {0};
    struct strings records = {0};
    if (!list_named_records(store, &named, error) || !image_store_list(store, "records", &records, error))
        return false;
    list_each (record, &records) {
        const char *path = arena_format(store->arena, "records/%s", *record);
        auto_close int lock = sorted_contain(&named, *record) ? -1 : image_store_hold(store, path, LOCK_EX | LOCK_NB);
        if ((lock < 0 || unlinkat(store->folder, path, 0) != 0) && !add_layers_of(store, path, layers, error))
            return false;
    }
    sort(layers);
    return arena_check(store->arena, error);
}

/* Layers move to work/ first, where one that is half removed cannot be mistaken for whole. */
static bool retire_layers(const struct image_store *store, cordon_error **error)
{
    struct strings used = {0};
    struct strings layers = {0};
    auto_close int records_lock = image_store_lock(store, IMAGE_RECORDS_LOCK, -1, error);
    if (records_lock < 0 || !sweep_records(store, &used, error) || !image_store_list(store, "layers", &layers, error))
        return false;
    list_each (layer, &layers) {
        const char *path = arena_format(store->arena, "layers/%s", *layer);
        auto_close int lock = sorted_contain(&used, *layer) ? -1 : image_store_hold(store, path, LOCK_EX | LOCK_NB);
        char gone[32] = "work/";
        if (lock >= 0 &&
            (!text_random(gone + strlen(gone), 17) || renameat(store->folder, path, store->folder, gone) != 0))
            return fail_errno(error, "cannot remove %s/%s", store->path, path);
    }
    return true;
}

static bool remove_unlocked(const struct image_store *store, const char *folder, size_t *removed, cordon_error **error)
{
    struct strings names = {0};
    bool is_clean = image_store_list(store, folder, &names, error);
    list_each (name, &names) {
        const char *path = arena_format(store->arena, "%s/%s/%s", store->path, folder, *name);
        auto_close int lock = image_store_hold(store, path, LOCK_EX | LOCK_NB);
        if (lock >= 0 && image_remove_tree(path, error))
            ++*removed;
        else if (lock >= 0)
            is_clean = false;
    }
    return is_clean;
}

bool image_sweep(const struct image_store *store, size_t *removed, cordon_error **error)
{
    size_t locks = 0;
    bool is_clean = retire_layers(store, error);
    is_clean &= remove_unlocked(store, "work", removed, error);
    is_clean &= remove_unlocked(store, "uppers", removed, error);
    return remove_unlocked(store, "locks", &locks, error) && is_clean;
}
