#include "init/attributes.h"

#include "base/arena.h"
#include "base/compat.h"
#include "base/fd.h"
#include "base/text.h"
#include "init/user.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#define PROC_PATH_SIZE 48
#define UNCHANGED UINT32_MAX

static const char *path_of(char path[PROC_PATH_SIZE], int fd)
{
    text_format(path, PROC_PATH_SIZE, "/proc/self/fd/%d", fd);
    return path;
}

static int answer_of(long status)
{
    return status == 0 ? 0 : errno;
}

/* 0 if it is unknown. */
static uint64_t mount_of(int folder, const char *path)
{
    struct statx status;
    bool is_known = statx(folder, path, AT_EMPTY_PATH, STATX_MNT_ID, &status) == 0 && (status.stx_mask & STATX_MNT_ID);
    return is_known ? status.stx_mnt_id + 1 : 0;
}

static void note_private(struct filter *filter, const char *path)
{
    uint64_t mount = mount_of(AT_FDCWD, path);
    if (mount && filter->private_count < PRIVATE_MOUNT_LIMIT)
        filter->private_mounts[filter->private_count++] = mount;
}

void attributes_note_private(struct filter *filter, const struct strings *scratch)
{
    note_private(filter, "/");
    note_private(filter, "/dev/pts");
    list_each (path, scratch)
        note_private(filter, *path);
}

static bool is_private(const struct stopped_call *call, int fd)
{
    uint64_t mount = call->filter->private_count ? mount_of(fd, "") : 0;
    for (size_t i = 0; i < call->filter->private_count; i++)
        if (call->filter->private_mounts[i] == mount)
            return true;
    return false;
}

static bool shares_user_namespace(const struct stopped_call *call)
{
    auto_close int fd = user_open_process_file((pid_t)call->request.pid, "ns/user", O_PATH);
    struct stat own;
    struct stat theirs;
    return stat("/proc/self/ns/user", &own) != 0 || fstat(fd, &theirs) != 0 || own.st_ino == theirs.st_ino;
}

static void return_credentials(const struct stopped_call **call)
{
    if ((*call)->has_many_ids)
        user_return();
}

/* PID 1 has its own credentials again when such a variable leaves its scope. */
#define auto_return __attribute__((cleanup(return_credentials)))

/* PID 1 must do no more for a caller than the caller could. Capabilities in a nested user namespace do not count. */
static bool act_as_caller(const struct stopped_call *call)
{
    auto_arena struct arena arena = {0};
    struct user user;
    if (!call->has_many_ids)
        return true;
    if (!user_of_process(&user, &arena, (pid_t)call->request.pid))
        return false;
    user.capabilities = shares_user_namespace(call) ? user.capabilities : 0;
    return stopped_call_is_waiting(call) && user_borrow(&user);
}

/* The mode and owner of an entry of /proc are the whole machine's. */
static bool is_in_proc(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) != 0 || system.f_type == PROC_SUPER_MAGIC;
}

/* Root in a pod is the node's, and no mount can make /proc read-only there. So every chmod and chown comes here. */
static bool guards_proc(const struct stopped_call *call)
{
    return call->has_many_ids && call->filter->pod_wall != POD_WALL_NONE;
}

/* Then the kernel guards /proc. A thread cannot change its credentials while it waits. */
static bool is_unprivileged(const struct stopped_call *call)
{
    auto_arena struct arena arena = {0};
    struct user user;
    return user_of_process(&user, &arena, (pid_t)call->request.pid) && user.uid != 0 && !user.capabilities &&
           stopped_call_is_waiting(call);
}

static int set_mode(const struct filter *filter, int fd, mode_t mode)
{
    char path[PROC_PATH_SIZE];
    return (int)syscall(SYS_fchmodat, (long)AT_FDCWD, path_of(path, fd), (long)mode, 0L, 0L, filter->key);
}

int attributes_set_own_mode(const struct filter *filter, int fd, mode_t mode)
{
    if (is_in_proc(fd)) {
        errno = EPERM;
        return -1;
    }
    int status = (int)syscall(SYS_fchmod, (long)fd, (long)mode, 0L, 0L, 0L, filter->key);
    return status != 0 && errno == EBADF ? set_mode(filter, fd, mode) : status;
}

/* On a folder, the setgid bit only chooses the group of new files, and the setuid bit does nothing. */
int attributes_set_mode(const struct stopped_call *call)
{
    mode_t mode = call->request.data.args[call->rule->argument] & 07777;
    bool is_special = mode & (S_ISUID | S_ISGID);
    if (!is_special && is_unprivileged(call))
        return ANSWER_CONTINUE;
    auto_close int fd = stopped_call_open_target(call);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return errno != EPERM ? errno : is_special ? ANSWER_REFUSED : ANSWER_UNSEEN;
    if (guards_proc(call) && is_in_proc(fd))
        return ANSWER_IN_PROC;
    if (S_ISLNK(status.st_mode))
        return EOPNOTSUPP;
    if (is_special && !S_ISDIR(status.st_mode) && !is_private(call, fd))
        return ANSWER_REFUSED;
    auto_return const struct stopped_call *borrowed = call;
    if (!act_as_caller(borrowed))
        return EPERM;
    return answer_of(set_mode(call->filter, fd, mode));
}

/*
 * A file from openat2 keeps its setgid bit through a write as long as its group cannot execute it. An access control
 * list could then add that permission, and the kernel would leave the bit.
 */
int attributes_set_extended(const struct stopped_call *call)
{
    static char value[XATTR_SIZE_MAX];
    const __u64 *arguments = call->request.data.args;
    char name[XATTR_NAME_MAX + 1];
    size_t size = arguments[call->rule->argument];
    if (size > sizeof value)
        return E2BIG;
    if (!stopped_call_read_text(call, arguments[1], name, sizeof name) ||
        !stopped_call_read(call, arguments[2], value, size))
        return errno == EPERM ? EOPNOTSUPP : errno == ENAMETOOLONG ? ERANGE : errno;
    auto_close int fd = stopped_call_open_target(call);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return errno;
    if (!S_ISDIR(status.st_mode) && (status.st_mode & S_ISGID) && text_after(name, "system.") && !is_private(call, fd))
        return ANSWER_REFUSED;
    auto_return const struct stopped_call *borrowed = call;
    if (!act_as_caller(borrowed))
        return EPERM;
    char path[PROC_PATH_SIZE];
    return answer_of(syscall(SYS_setxattr, path_of(path, fd), name, value, size, arguments[4], call->filter->key));
}

static bool is_member(gid_t group)
{
    static gid_t groups[NGROUPS_MAX];
    for (int i = getgroups(NGROUPS_MAX, groups); i-- > 0;)
        if (groups[i] == group)
            return true;
    return group == getegid();
}

/* Whether the change would succeed outside, where root has its capabilities and every id exists. */
static bool is_allowed_outside(const struct stat *status, uid_t user, gid_t group)
{
    return geteuid() == 0 || (status->st_uid == geteuid() && (user == UNCHANGED || user == status->st_uid) &&
                              (group == UNCHANGED || group == status->st_gid || is_member(group)));
}

static int set_owner(const struct stopped_call *call, int fd, uid_t user, gid_t group)
{
    return answer_of(filter_set_owner(call->filter, fd, user, group));
}

/* Owners are real, except in the host's folders. There the call succeeds and the file stays as it is. */
static int set_owner_among_many(const struct stopped_call *call)
{
    const __u64 *ids = &call->request.data.args[call->rule->argument];
    /* Outside a pod, the filter leaves such a call to the kernel. */
    bool is_plain = ((uid_t)ids[0] == UNCHANGED || (uid_t)ids[0] == geteuid()) &&
                    ((gid_t)ids[1] == UNCHANGED || (gid_t)ids[1] == getegid());
    if (is_plain && is_unprivileged(call))
        return ANSWER_CONTINUE;
    auto_close int fd = stopped_call_open_target(call);
    if (fd < 0)
        return errno == EPERM && guards_proc(call) ? ANSWER_UNSEEN : errno;
    if (guards_proc(call) && is_in_proc(fd))
        return ANSWER_IN_PROC;
    if (!shares_user_namespace(call))
        return is_private(call, fd) ? EPERM : 0;
    bool is_real = is_plain || is_private(call, fd);
    auto_return const struct stopped_call *borrowed = call;
    if (!act_as_caller(borrowed))
        return EPERM;
    int answer = is_real ? set_owner(call, fd, (uid_t)ids[0], (gid_t)ids[1]) : EINVAL;
    /* Archives hold ids above the sandbox's highest. */
    return answer == EINVAL ? set_owner(call, fd, UNCHANGED, UNCHANGED) : answer;
}

/*
 * What the kernel permits is done. What would succeed only outside is reported as done, and the file stays the
 * caller's. No wall depends on this answer, so a call that PID 1 cannot follow may go on to the kernel.
 */
int attributes_set_owner(const struct stopped_call *call)
{
    if (call->has_many_ids)
        return set_owner_among_many(call);
    if (!shares_user_namespace(call))
        return ANSWER_CONTINUE;
    auto_close int fd = stopped_call_open_target(call);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return geteuid() != 0 ? ANSWER_CONTINUE : errno == EPERM ? 0 : errno;
    uid_t user = (uid_t)call->request.data.args[call->rule->argument];
    gid_t group = (gid_t)call->request.data.args[call->rule->argument + 1];
    int answer = set_owner(call, fd, user, group);
    /* EINVAL and EOVERFLOW are for an id that the user namespace or the mount does not map. */
    if (answer != EPERM && answer != EINVAL && answer != EOVERFLOW)
        return answer;
    return is_allowed_outside(&status, user, group) ? set_owner(call, fd, UNCHANGED, UNCHANGED) : EPERM;
}
