#include "storage/store.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "policy/values.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#define HEADER "stage.json"
#define HEADER_LIMIT 65536

const char *store_parent_folder(struct arena *arena, const struct policy *policy, cordon_error **error)
{
    return place_make_state(arena, &policy->caller,
                            arena_format(arena, "stages/%s", fingerprint(arena, policy->workspace)), error);
}

bool store_save(const struct store *store, cordon_error **error)
{
    bool failed = false;
    auto_json json_object *header = json_object_new_object();
    json_put_number(&failed, header, "version", store->git || store->checkout ? STAGE_VERSION : 1);
    json_put_text(&failed, header, "workspace", store->workspace_path);
    json_put_text(&failed, header, "layer", store->is_copy ? "copy" : "overlay");
    json_put_number(&failed, header, "since", store->since);
    if (store->checkout)
        json_put_text(&failed, header, "checkout", store->checkout);
    const char *text = failed || !header ? NULL : json_text(header);
    if (!text)
        return fail_no_memory(error);
    return file_replace(store->folder, HEADER, text, strlen(text), 0600) ||
           fail_errno(error, "cannot write to %s", store->path);
}

/* A stage with no header file has never been run in. */
static bool read_header(struct store *store, cordon_error **error)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(HEADER_LIMIT);
    if (!file_read(store->folder, HEADER, &text))
        return errno == ENOENT || fail_errno(error, "cannot read %s/" HEADER, store->path);
    auto_json json_object *header = json_parse(buffer_text(&text), text.length);
    int64_t version = json_get_number(header, "version");
    const char *layer = json_get_text(header, "layer");
    if (version > STAGE_VERSION)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use the later cordon that made it",
                              "the stage '%s' has format version %" PRId64 ", and this cordon knows up to %d",
                              store->name, version, STAGE_VERSION);
    store->since = json_get_number(header, "since");
    store->is_copy = layer && text_equal(layer, "copy");
    const char *checkout = json_get_text(header, "checkout");
    store->checkout = checkout ? arena_copy(store->arena, checkout) : NULL;
    return (version >= 1 && layer && store->since) ||
           fail_with_hint(error, ERROR_INVALID, "take what you need from the folder beside it, then discard the stage",
                          "%s/" HEADER " is damaged", store->path);
}

/* Whoever held it before may have removed it meanwhile. */
static bool lock(const struct store *store, cordon_error **error)
{
    if (flock(store->folder, LOCK_EX | LOCK_NB) != 0 && errno != EWOULDBLOCK)
        return fail_errno(error, "cannot lock %s", store->path);
    return (flock(store->folder, LOCK_EX | LOCK_NB) == 0 && fd_is_at(store->folder, AT_FDCWD, store->path, 0)) ||
           fail_with_hint(error, ERROR_DENIED,
                          "wait for that run to end, or stop that sandbox; "
                          "apply can pause one from `cordon start`, but no single run",
                          "the stage '%s' is in use", store->name);
}

static bool open_git_folders(struct store *store, const char *common, cordon_error **error)
{
    struct store *git = arena_alloc(store->arena, sizeof *git);
    if (!git)
        return fail_no_memory(error);
    *git = (struct store){store->arena, store->name, common, path_join(store->arena, store->path, STAGE_GIT),
                          .caller = store->caller};
    store->git = git;
    git->folder = openat(store->folder, STAGE_GIT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    git->workspace = git->folder < 0 ? -1 : open(common, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return git->workspace >= 0 || fail_errno(error, "cannot open %s, whose changes the stage holds too", common);
}

bool store_open_git(struct store *store, cordon_error **error)
{
    if (faccessat(store->folder, STAGE_GIT "/" HEADER, F_OK, 0) != 0)
        return true;
    const char *common = store_read_workspace(store->arena, path_join(store->arena, store->path, STAGE_GIT));
    if (!common)
        return fail(error, ERROR_INVALID, "%s/" STAGE_GIT "/" HEADER " is damaged", store->path);
    return open_git_folders(store, common, error) && read_header(store->git, error);
}

bool store_add_git(struct store *store, const char *common, const char *checkout, cordon_error **error)
{
    if (mkdirat(store->folder, STAGE_GIT, 0700) != 0 && errno != EEXIST)
        return fail_errno(error, "cannot prepare %s", store->path);
    if (!open_git_folders(store, arena_copy(store->arena, common), error))
        return false;
    store->git->checkout = arena_copy(store->arena, checkout);
    return arena_check(store->arena, error);
}

const char *store_git_folder(const struct store *store)
{
    return store->checkout ? store->checkout : ".git";
}

const char *store_git_index(struct arena *arena, const struct store *store)
{
    return entry_path(arena, store_git_folder(store), "index");
}

bool store_open(struct store *store, struct arena *arena, const struct policy *policy, const char *name,
                enum store_mode mode, cordon_error **error)
{
    const char *workspace = policy->workspace;
    *store = (struct store){arena, name, workspace, .folder = -1, .workspace = -1, .caller = &policy->caller};
    const char *parent = check_stage_name(name, error) ? store_parent_folder(arena, policy, error) : NULL;
    if (!parent)
        return false;
    store->path = arena_format(arena, "%s/%s", parent, name);
    if (!arena_check(arena, error))
        return false;
    if (mode == STORE_MAKE && mkdir(store->path, 0700) != 0 && errno != EEXIST)
        return fail_errno(error, "cannot make %s", store->path);
    store->folder = open(store->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->folder < 0 && errno == ENOENT)
        return fail_with_hint(error, ERROR_NOT_FOUND, "`cordon stages` lists them", "%s has no stage named '%s'",
                              workspace, name);
    if (store->folder < 0)
        return fail_errno(error, "cannot open %s", store->path);
    if ((store->workspace = open(workspace, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return fail_errno(error, "cannot open %s", workspace);
    if (mode != STORE_LOOK && !lock(store, error))
        return false;
    if (mode != STORE_DROP)
        return read_header(store, error) && store_open_git(store, error);
    store_open_git(store, NULL);
    return true;
}

/* The folder is renamed first, because a half-removed layer would read as different changes. */
bool store_remove_folder(const char *path, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    char id[17];
    if (!text_random(id, sizeof id))
        return fail_errno(error, "cannot make an id");
    const char *gone = arena_format(&arena, "%s/" STORE_REMOVED_PREFIX "%s", path_parent(&arena, path), id);
    return arena_check(&arena, error) &&
           ((rename(path, gone) == 0 && tree_remove(AT_FDCWD, gone)) || fail_errno(error, "cannot remove %s", path));
}

bool store_remove(const struct store *store, cordon_error **error)
{
    return store_remove_folder(store->path, error);
}

const char *store_read_workspace(struct arena *arena, const char *path)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(HEADER_LIMIT);
    if (!file_read(AT_FDCWD, path_join(arena, path, HEADER), &text))
        return NULL;
    auto_json json_object *header = json_parse(buffer_text(&text), text.length);
    const char *workspace = json_get_text(header, "workspace");
    return workspace ? arena_copy(arena, workspace) : NULL;
}

void store_close(struct store *store)
{
    if (store->git)
        store_close(take(store->git));
    file_index_free(take(store->file_index));
    close_fd(&store->folder);
    close_fd(&store->workspace);
}
