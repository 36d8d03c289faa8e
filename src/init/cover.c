#include "init/cover.h"

#include "base/clock.h"
#include "base/compat.h"
#include "init/reply.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* A protected path is bound onto itself, so that it keeps the id mapping of the mount that it lies in. */
static bool cover(const char *path, bool hides)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    auto_close int target = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    struct statx status;
    struct statvfs volume;
    if (target < 0 || statx(target, "", AT_EMPTY_PATH, STATX_MODE, &status) != 0 || fstatvfs(target, &volume) != 0)
        return false;
    bool is_hidden = (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) && !(status.stx_mode & ACCESSPERMS);
    if ((volume.f_flag & ST_RDONLY) && (!hides || is_hidden))
        return true;

    unsigned flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC;
    auto_close int tree = hides ? open_tree(AT_FDCWD, S_ISDIR(status.stx_mode) ? COVER_FOLDER : COVER_FILE, flags)
                                : open_tree(target, "", flags | AT_EMPTY_PATH | AT_RECURSIVE);
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    return tree >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH, &read_only, sizeof read_only) == 0 &&
           move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

/* A child enters the namespace, since the monitor must still see the host's cgroups. Returns an errno. */
static int cover_inside(int mount_namespace, const char *path, bool hides)
{
    pid_t child = fork();
    if (child == 0)
        _exit(setns(mount_namespace, CLONE_NEWNS) == 0 && cover(path, hides) ? 0 : errno);
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}

bool cover_serve(int socket, int mount_namespace)
{
    auto_frame struct frame request = {0};
    if (!frame_receive(socket, &request, FRAME_LIMIT, deadline_in(FRAME_TIMEOUT)))
        return false;
    const char *path = frame_text(&request);
    bool hides = frame_number(&request) != 0;
    if (request.type != MESSAGE_COVER || !frame_is_whole(&request))
        return false;
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request.id);
    frame_add_number(&done, (uint64_t)cover_inside(mount_namespace, path, hides));
    return frame_send(socket, &done, deadline_in(FRAME_TIMEOUT));
}
