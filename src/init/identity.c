#include "init/identity.h"

#include "base/file.h"
#include "base/text.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define MAP_SIZE 64

bool identity_enter_own_namespace(cordon_error **error)
{
    char users[MAP_SIZE];
    char groups[MAP_SIZE];
    text_format(users, sizeof users, "%u %u 1", geteuid(), geteuid());
    text_format(groups, sizeof groups, "%u %u 1", getegid(), getegid());
    if (unshare(CLONE_NEWUSER) != 0)
        return fail_errno(error, "cannot make a user namespace");
    return (file_write_text(AT_FDCWD, "/proc/self/setgroups", "deny") &&
            file_write_text(AT_FDCWD, "/proc/self/uid_map", users) &&
            file_write_text(AT_FDCWD, "/proc/self/gid_map", groups)) ||
           fail_errno(error, "cannot map ids in a user namespace");
}

static bool write_map(int fd, unsigned id)
{
    char map[MAP_SIZE] = "0 0 4294967295";
    if (id == 0)
        text_format(map, sizeof map, "0 %u 1\n1 1 %u", STAND_IN_FOR_ROOT, STAND_IN_FOR_ROOT - 1);
    return write(fd, map, strlen(map)) > 0;
}

static int open_of(pid_t holder, const char *name, int access)
{
    char path[MAP_SIZE];
    text_format(path, sizeof path, "/proc/%d/%s", holder, name);
    return open(path, access | O_CLOEXEC);
}

static int end_at_once(void *unused)
{
    (void)unused;
    return 0;
}

bool identity_make_namespace(struct walls *walls, cordon_error **error)
{
    /* A child that has ended keeps its user namespace until it is reaped. */
    _Alignas(16) char stack[4096];
    pid_t holder =
        clone(end_at_once, stack + sizeof stack, CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, NULL);
    if (holder < 0)
        return fail_errno(error, "cannot make a user namespace");

    bool is_made = ((walls->id_maps[0] = open_of(holder, "uid_map", O_WRONLY)) >= 0 &&
                    (walls->id_maps[1] = open_of(holder, "gid_map", O_WRONLY)) >= 0 &&
                    (walls->user_namespace = open_of(holder, "ns/user", O_RDONLY)) >= 0) ||
                   fail_errno(error, "cannot map ids in a user namespace");
    waitpid(holder, NULL, 0);
    return is_made;
}

bool identity_map_ids(struct walls *walls, cordon_error **error)
{
    return (write_map(walls->id_maps[0], walls->uid) && write_map(walls->id_maps[1], walls->gid)) ||
           fail_errno(error, "cannot map ids in a user namespace");
}

void identity_close(struct walls *walls)
{
    close_fd(&walls->id_maps[0]);
    close_fd(&walls->id_maps[1]);
    close_fd(&walls->user_namespace);
}

/* Drops root's supplementary groups. The kernel lets an ordinary user neither drop nor gain any. */
static bool keep_only_device_groups(const struct walls *walls)
{
    auto_arena struct arena arena = {0};
    struct LIST_OF(gid_t) groups = {0};
    list_each (step, &walls->steps)
        if (step->step == STEP_DEVICE && step->size)
            list_add(&arena, &groups, (gid_t)step->size);
    return !arena.failed && setgroups(groups.count, groups.items) == 0;
}

bool identity_assume(const struct walls *walls, cordon_error **error)
{
    if (walls->by_root && (!keep_only_device_groups(walls) || setns(walls->user_namespace, CLONE_NEWUSER) != 0))
        return fail_errno(error, "cannot enter the user namespace");
    for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
    if (errno != EINVAL || prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) != 0 ||
        setresgid(walls->gid, walls->gid, walls->gid) != 0 || setresuid(walls->uid, walls->uid, walls->uid) != 0)
        return fail_errno(error, "cannot become user %u", walls->uid);
    return true;
}

bool identity_drop_capabilities(cordon_error **error)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capset, &header, none) == 0 || fail_errno(error, "cannot drop capabilities");
}
