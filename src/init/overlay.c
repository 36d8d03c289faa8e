#include "init/overlay.h"

#include "base/compat.h"
#include "base/text.h"

#include <linux/capability.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/syscall.h>

/* Leaving uid 0 drops the capabilities over files, so they are raised again. */
static bool act_as(uid_t uid, gid_t gid)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, held) != 0)
        return false;
    setfsgid(gid);
    setfsuid(uid);
    return syscall(SYS_capset, &header, held) == 0;
}

static bool set_layer(int context, const char *key, int folder, const char *name)
{
    char path[64];
    text_format(path, sizeof path, "/proc/self/fd/%d/%s", folder, name);
    return fsconfig(context, FSCONFIG_SET_STRING, key, path, 0) == 0;
}

/* userxattr is the only kind that an ordinary user can mount and read, so root and engines use it too. */
static int make(int lower, int stage, unsigned attributes)
{
    auto_close int context = fsopen("overlay", FSOPEN_CLOEXEC);
    bool is_made = context >= 0 && fsconfig(context, FSCONFIG_SET_STRING, "source", "overlay", 0) == 0 &&
                   fsconfig(context, FSCONFIG_SET_FLAG, "userxattr", NULL, 0) == 0 &&
                   fsconfig(context, FSCONFIG_SET_STRING, "index", "off", 0) == 0 &&
                   set_layer(context, "lowerdir", lower, ".") && set_layer(context, "upperdir", stage, "files") &&
                   set_layer(context, "workdir", stage, "work") &&
                   fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
    return is_made ? fsmount(context, FSMOUNT_CLOEXEC, attributes) : -1;
}

int overlay_make(int lower, int stage, uid_t uid, gid_t gid, unsigned attributes)
{
    auto_close int tree = act_as(uid, gid) ? make(lower, stage, attributes) : -1;
    int cause = errno;
    if (!act_as(geteuid(), getegid()))
        return -1;
    errno = cause;
    return take_fd(&tree);
}
