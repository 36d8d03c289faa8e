#include "init/identity.h"

#include "base/file.h"
#include "base/text.h"

#include <grp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define MAP_SIZE 64

bool identity_enter_own_namespace(uid_t uid, gid_t gid, cordon_error **error)
{
    char users[MAP_SIZE];
    char groups[MAP_SIZE];
    text_format(users, sizeof users, "%u %u 1", uid, geteuid());
    text_format(groups, sizeof groups, "%u %u 1", gid, getegid());
    if (unshare(CLONE_NEWUSER) != 0)
        return fail_errno(error, "cannot make a user namespace");
    return (file_write_text(AT_FDCWD, "/proc/self/setgroups", "deny") &&
            file_write_text(AT_FDCWD, "/proc/self/uid_map", users) &&
            file_write_text(AT_FDCWD, "/proc/self/gid_map", groups)) ||
           fail_errno(error, "cannot map ids in a user namespace");
}

bool identity_enter_image_namespace(const struct walls *walls, cordon_error **error)
{
    const struct image_walls *image = &walls->image;
    if (image->id_map.kind == ID_MAP_SINGLE)
        return identity_enter_own_namespace(walls->uid, walls->gid, error);
    if (!id_map_enter(&image->id_map, error))
        return false;
    if (!image->pids)
        return true;
    /* RLIMIT_NPROC counts each uid apart. But a namespace counts as a whole, against the limit that its maker had. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NPROC, &limit) != 0)
        return fail_errno(error, "cannot limit the number of processes");
    /* The monitor and the two processes that write the maps count too. */
    limit.rlim_cur = limit.rlim_max > image->pids + 3 ? image->pids + 3 : limit.rlim_max;
    return (setrlimit(RLIMIT_NPROC, &limit) == 0 || fail_errno(error, "cannot limit the number of processes")) &&
           id_map_enter(&(struct id_map){.kind = ID_MAP_ROOT, .first_uid = 1, .first_gid = 1}, error);
}

static bool write_map(const struct walls *walls, int fd, unsigned id)
{
    char map[MAP_SIZE] = "0 0 4294967295";
    if (walls->image.layers.count)
        text_format(map, sizeof map, "0 %u %u", STAND_IN_FOR_ROOT, ID_MAP_COUNT);
    else if (id == 0)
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
    return (write_map(walls, walls->id_maps[0], walls->uid) && write_map(walls, walls->id_maps[1], walls->gid)) ||
           fail_errno(error, "cannot map ids in a user namespace");
}

/* The sandbox's other ids reach the disk as they are, and so are no account of the host's. */
static bool write_owner_map(int fd, unsigned owner, unsigned id)
{
    auto_buffer struct buffer map = BUFFER_UP_TO(4 * MAP_SIZE);
    unsigned own = STAND_IN_FOR_ROOT + id;
    buffer_format(&map, "%u %u 1\n", owner - STAND_IN_FOR_ROOT < ID_MAP_COUNT ? own : owner, own);
    if (id > 0)
        buffer_format(&map, "%u %u %u\n", STAND_IN_FOR_ROOT, STAND_IN_FOR_ROOT, id);
    if (id < ID_MAP_COUNT - 1)
        buffer_format(&map, "%u %u %u\n", own + 1, own + 1, ID_MAP_COUNT - 1 - id);
    return !map.failed && write(fd, map.bytes, map.length) > 0;
}

int identity_make_owner_map(const struct walls *walls, const struct stat *owner, cordon_error **error)
{
    struct walls made = {.user_namespace = -1, .id_maps = {-1, -1}};
    bool is_made =
        identity_make_namespace(&made, error) && ((write_owner_map(made.id_maps[0], owner->st_uid, walls->uid) &&
                                                   write_owner_map(made.id_maps[1], owner->st_gid, walls->gid)) ||
                                                  fail_errno(error, "cannot map ids in a user namespace"));
    int user_namespace = is_made ? take_fd(&made.user_namespace) : -1;
    identity_close(&made);
    return user_namespace;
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

static bool bound_capabilities(uint64_t kept, cordon_error **error)
{
    for (unsigned long capability = 0;
         (capability < 64 && (kept >> capability & 1)) || prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
    return errno == EINVAL || fail_errno(error, "cannot drop capabilities");
}

static bool enter_and_bound(const struct walls *walls, uint64_t kept, cordon_error **error)
{
    if (walls->by_root && (!keep_only_device_groups(walls) || setns(walls->user_namespace, CLONE_NEWUSER) != 0))
        return fail_errno(error, "cannot enter the user namespace");
    return bound_capabilities(kept, error);
}

/* Only a dumpable process can write its own maps. A new user namespace starts with every capability again. */
static bool show_root_as(uid_t uid, gid_t gid, cordon_error **error)
{
    return (prctl(PR_SET_DUMPABLE, 1) == 0 || fail_errno(error, "cannot become user %u", uid)) &&
           identity_enter_own_namespace(uid, gid, error) && bound_capabilities(0, error) &&
           (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) == 0 ||
            fail_errno(error, "cannot become user %u", uid));
}

bool identity_assume_root(const struct walls *walls, struct users *users, cordon_error **error)
{
    /* It lasts as long as the process. */
    static struct arena arena;
    *users = (struct users){.has_root = true, .has_many_ids = walls->image.id_map.kind != ID_MAP_SINGLE};
    users->usual = (struct user){walls->uid, walls->gid, .capabilities = walls->uid == 0 ? ROOT_CAPABILITIES : 0};
    list_each (group, &walls->image.groups)
        list_add(&arena, &users->usual.groups, *group);
    return arena_check(&arena, error) && enter_and_bound(walls, ROOT_CAPABILITIES, error) &&
           (!users->has_many_ids || (setresgid(0, 0, 0) == 0 && setresuid(0, 0, 0) == 0) ||
            fail_errno(error, "cannot become root inside"));
}

bool identity_assume(const struct walls *walls, cordon_error **error)
{
    const struct image_walls *image = &walls->image;
    if (!enter_and_bound(walls, 0, error))
        return false;
    bool has_groups = image->groups.count && image->id_map.kind != ID_MAP_SINGLE;
    if ((has_groups && setgroups(image->groups.count, image->groups.items) != 0) ||
        prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) != 0 ||
        setresgid(walls->gid, walls->gid, walls->gid) != 0 || setresuid(walls->uid, walls->uid, walls->uid) != 0)
        return fail_errno(error, "cannot become user %u", walls->uid);
    return !walls->root_shown_as || show_root_as(walls->root_shown_as, walls->gid, error);
}

bool identity_drop_capabilities(cordon_error **error)
{
    return user_set_capabilities(0, 0) || fail_errno(error, "cannot drop capabilities");
}
