/* Listing and removing homes. Nothing else ever removes one. */
#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "policy/config.h"
#include "policy/values.h"
#include "storage/entry.h"
#include "storage/held_folder.h"
#include "storage/home_store.h"
#include "storage/store.h"

#include <sys/file.h>
#include <time.h>

static const char *find_homes(struct arena *arena, const cordon_config *config, cordon_error **error)
{
    if (!config) {
        error_set(error, ERROR_INVALID, "the configuration is NULL");
        return NULL;
    }
    struct caller caller = config_caller(config, arena);
    const char *state = place_state(arena, &caller);
    if (!state)
        error_set(error, ERROR_NOT_FOUND, "there is no home folder to keep cordon's state in");
    return state ? path_join(arena, state, HOMES) : NULL;
}

static int by_name(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static void describe(const char *path, json_object *list, bool *failed)
{
    auto_close int folder = open(path, OPEN_FOLDER);
    struct stat status;
    struct tm parts;
    char used[TEXT_TIME_SIZE];
    if (folder < 0 || fstat(folder, &status) != 0 || !gmtime_r(&status.st_mtime, &parts) ||
        !strftime(used, sizeof used, "%Y-%m-%dT%H:%M:%SZ", &parts))
        return;
    json_object *entry = json_put_object(failed, list, NULL);
    json_put_text(failed, entry, "name", path_name(path));
    json_put_text(failed, entry, "path", path);
    json_put_text(failed, entry, "used", used);
    json_put_bool(failed, entry, "in_use", flock(folder, LOCK_EX | LOCK_NB) != 0);
}

char *cordon_home_list(const cordon_config *config, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *homes = find_homes(&arena, config, error);
    if (!homes)
        return NULL;
    auto_close int folder = open(homes, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct strings names = {0};
    if (folder < 0 ? errno != ENOENT : !entry_list(&arena, folder, "", &names)) {
        error_set_errno(error, "cannot list %s", homes);
        return NULL;
    }
    if (names.count)
        qsort(names.items, names.count, sizeof *names.items, by_name);
    auto_json json_object *list = json_object_new_array();
    bool failed = !list;
    list_each (name, &names)
        if (check_home_name(*name, NULL))
            describe(path_join(&arena, homes, *name), list, &failed);
    const char *text = failed || arena.failed ? NULL : json_text(list);
    char *copy = text ? strdup(text) : NULL;
    if (!copy)
        error_set_no_memory(error);
    return copy;
}

/* What a removal that was cut short has left. It may hold a login. */
static void finish_removals(struct arena *arena, const char *homes)
{
    auto_close int folder = open(homes, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct strings names = {0};
    if (folder < 0 || !entry_list(arena, folder, "", &names))
        return;
    list_each (name, &names) {
        auto_close int gone = text_after(*name, STORE_REMOVED_PREFIX) ? openat(folder, *name, OPEN_FOLDER) : -1;
        if (gone >= 0 && flock(gone, LOCK_EX | LOCK_NB) == 0)
            tree_remove(folder, *name);
    }
}

bool cordon_home_remove(const cordon_config *config, const char *name, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *homes = check_home_name(name ? name : "", error) ? find_homes(&arena, config, error) : NULL;
    const char *path = homes ? path_join(&arena, homes, name) : NULL;
    if (!path || !arena_check(&arena, error))
        return false;
    finish_removals(&arena, homes);
    auto_close int folder = open(path, OPEN_FOLDER);
    if (folder < 0 && errno == ENOENT)
        return fail_with_hint(error, ERROR_NOT_FOUND, "'cordon home ls' lists them", "there is no home '%s'", name);
    if (folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) == 0)
        return !fd_is_at(folder, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW) || store_remove_folder(path, error);
    if (errno != EWOULDBLOCK)
        return fail_errno(error, "cannot remove %s", path);
    return fail_with_hint(error, ERROR_DENIED, "end it first; 'cordon ls' lists the named ones",
                          "a sandbox is using the home '%s'", name);
}
