#include "storage/home.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "storage/entry.h"
#include "storage/held_folder.h"
#include "storage/home_store.h"

#include <limits.h>
#include <stdio.h>

#define HEADER_LIMIT 4096
#define DRAFT_NAME ".cordon-0123456789abcdef"
#define STRINGIFY(number) #number
#define HEADER_OF(version) "{\"version\": " STRINGIFY(version) "}\n"

static bool check_header(const struct home *home, cordon_error **error)
{
    static const char header[] = HEADER_OF(HOME_VERSION);
    auto_buffer struct buffer text = BUFFER_UP_TO(HEADER_LIMIT);
    if (!file_read(home->folder, HOME_HEADER, &text) && errno == ENOENT)
        return file_replace(home->folder, HOME_HEADER, header, strlen(header), 0600) ||
               fail_errno(error, "cannot make the home '%s'", home->name);
    auto_json json_object *document = json_parse(buffer_text(&text), text.length);
    int64_t version = json_get_number(document, "version");
    if (version == HOME_VERSION)
        return true;
    error_set(error, ERROR_UNSUPPORTED, "the home '%s' %s", home->name,
              version > HOME_VERSION ? "was made by a newer cordon" : "has a damaged " HOME_HEADER);
    error_hint(error, "choose another name, or remove it with `cordon home rm %s`", home->name);
    return false;
}

static bool give_away(const struct home *home, int folder, const char *name)
{
    return geteuid() != 0 || fchownat(folder, name, home->uid, home->gid, AT_SYMLINK_NOFOLLOW) == 0;
}

/* A command may have changed the folder's mode, but cannot have replaced it: it was a mount point. */
static bool open_files(struct home *home, const char *name)
{
    return folder_make(home->folder, name, 0700) && fchmodat(home->folder, name, 0700, 0) == 0 &&
           give_away(home, home->folder, name) && (home->files = openat(home->folder, name, OPEN_FOLDER)) >= 0;
}

bool home_open(struct home *home, struct arena *arena, const struct policy *policy, cordon_error **error)
{
    const char *homes = place_make_state(arena, &policy->caller, HOMES, error);
    if (!homes)
        return false;
    /* Root's commands run as the owner of the workspace. */
    struct stat owner = {.st_uid = geteuid(), .st_gid = getegid()};
    if (geteuid() == 0 && stat(policy->workspace, &owner) != 0)
        return fail_errno(error, "cannot look at the workspace %s", policy->workspace);
    const char *path = path_join(arena, homes, policy->home);
    const char *files = arena_format(arena, HOME_FILES "%u", owner.st_uid);
    const char *files_path = path_join(arena, path, files);
    if (!arena_check(arena, error))
        return false;
    *home = (struct home){true, policy->home, files_path, folder_hold(path), -1, owner.st_uid, owner.st_gid};
    bool is_open = (home->folder >= 0 || fail_errno(error, "cannot open %s", path)) && check_header(home, error) &&
                   (open_files(home, files) || fail_errno(error, "cannot open %s", files_path));
    if (is_open)
        futimens(home->folder, NULL); /* the time of its last use */
    else
        home_close(home);
    return is_open;
}

void home_close(struct home *home)
{
    if (home->is_held) {
        close_fd(&home->files);
        close_fd(&home->folder);
    }
    home->is_held = false;
}

static bool is_plain_name(const char *name)
{
    errno = EINVAL;
    return name[0] && !text_equal(name, ".") && !text_equal(name, "..");
}

static int enter(const struct home *home, int folder, const char *name, bool clears_the_way)
{
    int fd = openat(folder, name, OPEN_FOLDER);
    bool is_in_the_way = errno == ELOOP || errno == ENOTDIR;
    if (fd >= 0 || (errno != ENOENT && !(is_in_the_way && clears_the_way && unlinkat(folder, name, 0) == 0)))
        return fd;
    if (mkdirat(folder, name, 0700) != 0)
        return errno == EEXIST ? openat(folder, name, OPEN_FOLDER) : -1;
    auto_close int made = openat(folder, name, OPEN_FOLDER);
    return made >= 0 && (geteuid() != 0 || fchown(made, home->uid, home->gid) == 0) ? take_fd(&made) : -1;
}

/* Opens the folder that the first length bytes of path name. */
static int descend(const struct home *home, const char *path, size_t length, bool clears_the_way)
{
    auto_close int folder = fcntl(home->files, F_DUPFD_CLOEXEC, 0);
    for (size_t at = 0, size; folder >= 0 && at < length; at += size + 1) {
        char name[NAME_MAX + 1];
        size = strcspn(path + at, "/");
        errno = ENAMETOOLONG;
        if (!text_format(name, sizeof name, "%.*s", (int)size, path + at) || !is_plain_name(name))
            return -1;
        auto_close int above = folder;
        folder = enter(home, above, name, clears_the_way);
    }
    return take_fd(&folder);
}

static int open_parent(const struct home *home, const char *path, bool clears_the_way, const char **name)
{
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    return is_plain_name(*name) ? descend(home, path, (size_t)(*name - path), clears_the_way) : -1;
}

bool home_add_link(const struct home *home, const char *path, const char *target)
{
    const char *name = NULL;
    auto_close int folder = open_parent(home, path, false, &name);
    return folder >= 0 && symlinkat(target, folder, name) == 0 && give_away(home, folder, name);
}

bool home_put(const struct home *home, const char *path, const void *bytes, size_t length, mode_t mode)
{
    const char *name = NULL;
    auto_close int folder = open_parent(home, path, true, &name);
    char draft[] = DRAFT_NAME;
    size_t prefix = strlen(".cordon-");
    if (folder < 0 || !text_random(draft + prefix, sizeof draft - prefix))
        return false;
    /* The owner and mode are set through the descriptor, since a command can swap the name at any time. */
    auto_close int fd = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd >= 0 && fd_write_all(fd, bytes, length) && (geteuid() != 0 || fchown(fd, home->uid, home->gid) == 0) &&
        fchmod(fd, mode & 0777) == 0 && renameat(folder, draft, folder, name) == 0)
        return true;
    int cause = errno;
    unlinkat(folder, draft, 0);
    errno = cause;
    return false;
}

bool home_read(const struct home *home, const char *path, struct buffer *content)
{
    auto_close int fd = entry_open(home->files, path, O_RDONLY | O_NONBLOCK);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return false;
    errno = EINVAL;
    return S_ISREG(status.st_mode) && file_read_fd(fd, content);
}

/* The digits are the text of a link, which is created atomically even when several runs start at once. */
static bool keep_digits(const struct home *home, struct arena *arena, const char *variable, const char **placeholder)
{
    size_t start = strlen(*placeholder) - PLACEHOLDER_DIGITS;
    const char *path = arena_format(arena, HOME_PLACEHOLDERS "/%.200s", variable);
    char digits[PLACEHOLDER_DIGITS + 1];
    if (!folder_make(home->folder, HOME_PLACEHOLDERS, 0700) ||
        (symlinkat(*placeholder + start, home->folder, path) != 0 && errno != EEXIST))
        return false;
    errno = EINVAL;
    if (readlinkat(home->folder, path, digits, sizeof digits) != PLACEHOLDER_DIGITS)
        return false;
    *placeholder = arena_format(arena, "%.*s%.*s", (int)start, *placeholder, PLACEHOLDER_DIGITS, digits);
    return true;
}

bool home_hold(struct home *home, struct arena *arena, const struct policy *policy, struct facts *facts,
               cordon_error **error)
{
    if (!policy->home || !facts->features.is_isolated)
        return true;
    if (facts->features.is_remote && uses_image_accounts(policy))
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use --backend native, or leave out --home",
                              "--home keeps HOME in a folder of this machine, which a container or a pod does not "
                              "mount for an image's accounts");
    if (facts->features.is_remote)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "run the sandbox on this machine, or leave out --home",
                              "--home keeps HOME in a folder of this machine, which a remote sandbox cannot mount");
    if (!home->is_held && !home_open(home, arena, policy, error))
        return false;
    facts->home = home->files_path;
    for (size_t i = 0; i < facts->placeholders.count; i++) {
        const char *variable = policy->network.secrets.items[i].variable;
        if (!keep_digits(home, arena, variable, &facts->placeholders.items[i]))
            return fail_errno(error, "cannot keep the placeholder of %s in the home '%s'", variable, home->name);
    }
    return true;
}

static bool is_link_to(int folder, const char *name, const char *target)
{
    char content[PATH_MAX];
    ssize_t length = readlinkat(folder, name, content, sizeof content);
    return length == (ssize_t)strlen(target) && memcmp(content, target, (size_t)length) == 0;
}

/* Caches belong to one workspace, so whatever took the place of their link goes. Any other file of the home stays. */
bool home_link(const struct home *home, const struct plan *plan, cordon_error **error)
{
    if (home->is_held && plan->has_root_inside && plan->id_map.kind == ID_MAP_RANGE && plan->uid != 0)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "pass --user root, or leave out --home",
                              "your files appear as root's here, so uid %u could not use the home", plan->uid);
    list_each (path, &plan->home_links) {
        char target[PATH_MAX];
        const char *name = NULL;
        auto_close int folder = open_parent(home, *path, false, &name);
        if (folder < 0 || !text_format(target, sizeof target, INSIDE_RUN_HOME "/%s", *path) ||
            is_link_to(folder, name, target))
            continue;
        bool is_cache = text_equal(*path, path_name(INSIDE_CACHE));
        bool is_made = symlinkat(target, folder, name) == 0;
        if (!is_made && is_cache && !is_link_to(folder, name, target) &&
            (!tree_remove(folder, name) || (symlinkat(target, folder, name) != 0 && errno != EEXIST)))
            return fail_errno(error, "cannot link ~/%s in the home '%s'", *path, home->name);
    }
    return true;
}
