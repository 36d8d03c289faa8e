#include "storage/seal.h"

#include "base/fd.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/xattr.h>

/* Attributes and whiteouts need a folder that its owner may write, so its mode is lifted meanwhile. */
static bool change_folder(int layer, const char *path, bool (*change)(int folder, const char *name), const char *name)
{
    struct stat status;
    auto_close int folder = entry_open(layer, path, O_RDONLY | O_DIRECTORY);
    if (folder < 0 || fstat(folder, &status) != 0)
        return false;
    bool is_shut = !(status.st_mode & S_IWUSR);
    if (is_shut && fchmod(folder, status.st_mode | S_IWUSR) != 0)
        return false;
    bool is_changed = change(folder, name);
    return (!is_shut || fchmod(folder, status.st_mode) == 0) && is_changed;
}

static bool set_mark(int folder, const char *name)
{
    return fsetxattr(folder, name, "y", 1, 0) == 0;
}

static bool remove_mark(int folder, const char *name)
{
    return fremovexattr(folder, name) == 0 || errno == ENODATA;
}

static bool make_whiteout(int folder, const char *name)
{
    return mknodat(folder, name, S_IFCHR, 0) == 0 || errno == EEXIST;
}

bool seal_folder(int layer, const char *path)
{
    return change_folder(layer, path, set_mark, SEAL_MARK) && change_folder(layer, path, set_mark, OPAQUE_MARK);
}

bool seal_lift(int layer, const char *path, const struct changes *changes)
{
    list_each (change, changes) {
        if (change->mode || !entry_within(change->path, path))
            continue;
        const char *name;
        auto_close int parent = entry_open_parent(layer, change->path, &name);
        /* What lay in a deleted folder needs no whiteout of its own. */
        if (parent < 0 ? errno != ENOENT && errno != ENOTDIR && errno != ELOOP
                       : !change_folder(parent, "", make_whiteout, name))
            return false;
    }
    return change_folder(layer, path, remove_mark, OPAQUE_MARK) && change_folder(layer, path, remove_mark, SEAL_MARK);
}
