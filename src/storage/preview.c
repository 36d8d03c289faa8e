/*
 * What the other users of a sandbox make belongs to the caller's subordinate ids until the sandbox ends, and may be
 * private. Only root of a user namespace can read that, so cordon-image previews such a stage.
 */
#include "storage/preview.h"

#include "base/file.h"
#include "base/id_map.h"
#include "base/path.h"
#include "base/text.h"
#include "image/call.h"
#include "storage/diff.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

bool preview_in_process(const struct store *store, const struct choice *choice, const struct log *log,
                        cordon_diff_format format, struct buffer *text, uint64_t *count, cordon_error **error)
{
    struct selection selection;
    if (!selection_make(store, choice, log, &selection, error))
        return false;
    *count = 0;
    const struct stage_part *workspace = &selection.parts.items[0];
    for (size_t i = 0; i < selection.parts.count; i++)
        *count += selection.parts.items[i].chosen.count;
    if (!text)
        return true;
    if (selection.unmatched)
        log_warning(log, "the stage has no change at %s", selection.unmatched);
    /* Whatever was chosen, since a later apply may take more. */
    struct planted planted = {0};
    for (size_t i = 0; i < selection.parts.count; i++)
        selection_find_planted(&selection.parts.items[i], &selection.parts.items[i].all, &planted);
    list_each (change, &workspace->chosen) {
        if (format == CORDON_DIFF_PATCH && apply_is_protected(&workspace->protected, change))
            log_warning(log, "%s is protected, so the patch leaves it out", change->path);
        else if (format == CORDON_DIFF_PATCH && change->is_stale)
            log_warning(log, "%s has changed in the workspace since the command saw it", change->path);
    }
    planted_log_as(&planted, "the stage writes", log);
    selection_log_skipped(store->arena, &selection, log);
    bool is_written = arena_check(store->arena, error) && diff_write(&selection, &planted, log, format, text, error);
    arena_free(&planted.arena);
    return is_written;
}

static bool layer_has_subordinate_owner(const struct store *store)
{
    auto_arena struct arena arena = {0};
    struct id_map map;
    id_map_find(&arena, &map);
    struct strings folders = {0};
    if (map.kind == ID_MAP_RANGE)
        list_add(&arena, &folders, STAGE_LAYER);
    while (folders.count && !arena.failed) {
        const char *path = folders.items[--folders.count];
        auto_arena struct arena scratch = {0};
        struct strings names = {0};
        auto_close int folder = entry_open(store->folder, path, O_PATH | O_DIRECTORY);
        if (folder < 0 || !entry_list(&scratch, folder, "", &names))
            continue;
        list_each (name, &names) {
            struct stat status;
            if (fstatat(folder, *name, &status, AT_SYMLINK_NOFOLLOW) != 0)
                continue;
            if (status.st_uid - map.first_uid < ID_MAP_COUNT - 1)
                return true;
            if (S_ISDIR(status.st_mode))
                list_add(&arena, &folders, entry_path(&arena, path, *name));
        }
    }
    return false;
}

bool preview_needs_root_inside(const struct store *store)
{
    return layer_has_subordinate_owner(store) || (store->git && layer_has_subordinate_owner(store->git));
}

static bool preview_as_root_inside(const struct store *store, const struct choice *choice, const struct log *log,
                                   cordon_diff_format format, struct buffer *text, uint64_t *count,
                                   cordon_error **error)
{
    auto_close int output = text ? memfd_create("diff", MFD_CLOEXEC) : -1;
    if (text && output < 0)
        return fail_errno(error, "cannot make room for the diff");
    const char *form = text ? arena_format(store->arena, "%u", (unsigned)format) : "";
    const char *since = arena_format(store->arena, "%" PRId64, store->since);
    const char *flags = arena_format(store->arena, "%u", (unsigned)choice->flags);
    auto_buffer struct buffer paths = BUFFER_UP_TO(PREVIEW_LIMIT);
    list_each (path, &choice->paths)
        if (!buffer_format(&paths, "%s" PREVIEW_PATH_END, *path))
            return fail_no_memory(error);
    /* No change has this path. */
    if (choice->is_empty)
        buffer_append_text(&paths, "." PREVIEW_PATH_END);
    struct image_request request = {IMAGE_WORDS("preview", form, store->name, store->path, store->workspace_path,
                                                store->is_copy ? "copy" : "overlay", since, flags,
                                                choice->flags ? choice->excludes : "", buffer_text(&paths)),
                                    store->caller, output, store->folder};
    auto_image_call struct image_call call = NO_IMAGE_CALL;
    if (!arena_check(store->arena, error) || !image_call_start(&call, &request, error) ||
        !image_call_finish(&call, log, -1, error))
        return false;
    *count = call.size;
    return !text || (lseek(output, 0, SEEK_SET) == 0 && file_read_fd(output, text)) ||
           fail_errno(error, "cannot read the diff");
}

bool preview_stage(const struct store *store, const struct choice *choice, const struct log *log,
                   cordon_diff_format format, struct buffer *text, uint64_t *count, cordon_error **error)
{
    if (preview_needs_root_inside(store))
        return preview_as_root_inside(store, choice, log, format, text, count, error);
    auto_error cordon_error *cause = NULL;
    if (preview_in_process(store, choice, log, format, text, count, &cause))
        return true;
    /* A running command may have made the first such file meanwhile. */
    if (!preview_needs_root_inside(store)) {
        error_move(error, &cause);
        return false;
    }
    if (text)
        buffer_free(text);
    return preview_as_root_inside(store, choice, log, format, text, count, error);
}
