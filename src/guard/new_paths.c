#include "guard/new_paths.h"

#include "base/path.h"
#include "base/text.h"
#include "guard/config_review.h"
#include "storage/entry.h"

#include <fcntl.h>

/* Such as the config.worktree of `git sparse-checkout`. git renames a whole file into place, so it is never empty. */
static bool is_harmless_config(const struct guard_entry *entry, const struct sighting *sighting)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(GIT_FILE_LIMIT);
    if (!config_read(sighting, &content) || !content.length)
        return false;
    auto_arena struct arena arena = {0};
    struct config_review review = config_review(&arena, entry, &content);
    return !arena.failed && !review.running && !review.others && !review.is_malformed;
}

static bool is_hooks_folder(const struct guard *guard, const struct guard_entry *entry, const struct sighting *sighting)
{
    const char *common = guard->setup.facts->git.common;
    return entry->watch.is_git && !entry->watch.submodule && sighting->exists && S_ISDIR(sighting->status.st_mode) &&
           text_equal(sighting->name, "hooks") && common && path_within(entry->watch.path, common);
}

static bool has_no_hooks(const struct guard *guard, const struct guard_entry *entry, const struct sighting *sighting)
{
    auto_arena struct arena arena = {0};
    struct strings names = {0};
    if (!is_hooks_folder(guard, entry, sighting) || !entry_list(&arena, sighting->folder, sighting->name, &names))
        return false;
    list_each (name, &names)
        if (!text_ends_with(*name, ".sample"))
            return false;
    return !arena.failed;
}

/*
 * `git worktree add` makes the worktree's folder, and then these two files, each empty at first. A plan that is made in
 * between reserves their names. Only commondir can lead git to another config.
 */
static bool is_worktree_pointer(const struct guard_entry *entry, const struct sighting *sighting)
{
    auto_arena struct arena arena = {0};
    auto_buffer struct buffer content = BUFFER_UP_TO(PATH_MAX);
    const char *path = entry->watch.path;
    if (!sighting->exists || !text_equal(path_name(path_parent(&arena, path_parent(&arena, path))), "worktrees") ||
        !config_read(sighting, &content))
        return false;
    bool leads_home = !content.length || text_equal(buffer_text(&content), "../..\n");
    return text_equal(path_name(path), "gitdir") || (text_equal(path_name(path), "commondir") && leads_home);
}

bool new_path_runs_nothing(const struct guard *guard, const struct guard_entry *entry, const struct sighting *sighting)
{
    return has_no_hooks(guard, entry, sighting) || (entry->is_unproven && is_worktree_pointer(entry, sighting));
}

/* A link on the way, or a folder that ".." leaves again, could lead elsewhere when git follows it. */
static bool is_out_of_reach(struct arena *arena, const struct plan *plan, const char *objects, const char *line)
{
    const char *rest = line;
    while (text_after(rest, "../"))
        rest += strlen("../");
    const char *store = path_join(arena, objects, line);
    const char *resolved = path_resolve(arena, store);
    if (line[0] == '"' || strstr(rest, "..") || !resolved || !text_equal(resolved, store))
        return false;
    list_each (mount, &plan->mounts)
        if (mount->kind == MOUNT_BIND && mount->writable && path_within(store, mount->source))
            return false;
    return true;
}

/* git runs in the repository of each store that it borrows from, and obeys the config there. */
static bool is_harmless_alternates(const struct plan *plan, const struct guard_entry *entry,
                                   const struct sighting *sighting)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(GIT_FILE_LIMIT);
    if (!text_ends_with(entry->watch.path, "/objects/info/alternates") || !config_read(sighting, &content) ||
        strlen(buffer_text(&content)) != content.length)
        return false;
    auto_arena struct arena arena = {0};
    struct strings lines = {0};
    const char *objects = path_parent(&arena, path_parent(&arena, entry->watch.path));
    strings_split(&arena, &lines, buffer_text(&content), "\n");
    list_each (line, &lines)
        if (**line != '#' && !is_out_of_reach(&arena, plan, objects, *line))
            return false;
    return !arena.failed;
}

bool new_path_may_stay(const struct guard *guard, const struct guard_entry *entry, const struct sighting *sighting)
{
    if (entry->watch.kind != WATCH_ABSENT || !entry->watch.is_git)
        return false;
    if (entry->watch.is_config)
        return is_harmless_config(entry, sighting);
    return is_hooks_folder(guard, entry, sighting) || is_worktree_pointer(entry, sighting) ||
           is_harmless_alternates(guard->setup.plan, entry, sighting);
}

bool submodule_is_initialised(const struct guard *guard, const char *name)
{
    list_each (entry, &guard->entries) {
        auto_arena struct arena arena = {0};
        struct git_settings settings = {0};
        git_config_parse(&arena, buffer_text(&entry->seen), entry->seen.length, &settings);
        list_each (setting, &settings)
            if (git_setting_is(setting, "submodule", "url") && setting->subsection &&
                text_equal(setting->subsection, name))
                return true;
    }
    return false;
}
