#include "init/native.h"

#include "base/compat.h"
#include "base/file.h"
#include "base/text.h"
#include "init/confine.h"
#include "init/cover.h"
#include "init/identity.h"
#include "init/loopback.h"
#include "init/reclaim.h"
#include "init/reply.h"
#include "init/root.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* These take as long to make as all the mounts, so the monitor makes them meanwhile, and PID 1 joins them. */
#define MONITOR_NAMESPACES (CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)

static bool make_monitor_namespaces(cordon_error **error)
{
    if (unshare(MONITOR_NAMESPACES) != 0)
        return fail_errno(error, "cannot make namespaces");
    if (!loopback_set_up() || !file_write_text(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"))
        return fail_errno(error, "cannot set up the loopback interface");
    return sethostname(INSIDE_HOSTNAME, strlen(INSIDE_HOSTNAME)) == 0 || fail_errno(error, "cannot set the host name");
}

/* Like fork. Moving a process into a version 2 cgroup later would wait for an RCU grace period. */
static pid_t start_pid_1(const struct walls *walls, int *pidfd)
{
    struct clone_args arguments = {
        .flags = CLONE_NEWPID | CLONE_NEWNS | CLONE_PIDFD, .pidfd = (uintptr_t)pidfd, .exit_signal = SIGCHLD};
    auto_close int cgroup = -1;
    if (walls->cgroup_version == 2 && walls->cgroups.count > 0) {
        cgroup = open(walls->cgroups.items[0], O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (cgroup < 0)
            return -1;
        arguments.flags |= CLONE_INTO_CGROUP;
        arguments.cgroup = (unsigned)cgroup;
    }
    return (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

/* In cgroup version 1, a thread that moves itself through "tasks" does not wait for an RCU grace period. */
static bool join_cgroups(const struct walls *walls, struct arena *arena, cordon_error **error)
{
    list_each (folder, &walls->cgroups)
        if (walls->cgroup_version == 1 && !file_write_text(AT_FDCWD, arena_format(arena, "%s/tasks", *folder), "0"))
            return fail_errno(error, "cannot join the cgroup %s", *folder);
    return unshare(CLONE_NEWCGROUP) == 0 || fail_errno(error, "cannot make a cgroup namespace");
}

static bool join_monitor_namespaces(int monitor, int ready, cordon_error **error)
{
    char byte;
    if (read(ready, &byte, 1) != 1)
        return fail(error, ERROR_UNSUPPORTED, "the network namespace was not made");
    if (setns(monitor, MONITOR_NAMESPACES) != 0)
        return fail_errno(error, "cannot enter the network namespace");
    /* A kernel may lack message queues. They work without this view of them. */
    mount("mqueue", "/dev/mqueue", "mqueue", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
    return true;
}

/* This is possible only until PID 1 gives up its privileges, which it does after the monitor has woken it. */
static int open_mount_namespace(pid_t pid)
{
    char path[64];
    text_format(path, sizeof path, "/proc/%d/ns/mnt", pid);
    return open(path, O_RDONLY | O_CLOEXEC);
}

__attribute__((noreturn)) static void run_monitor(int link, int pidfd, int mount_namespace, const struct walls *walls)
{
    struct pollfd watched[] = {{.fd = link, .events = POLLRDHUP},
                               {.fd = pidfd, .events = POLLIN},
                               {.fd = walls->cover_socket, .events = POLLIN}};
    time_t start = time(NULL) - 2; /* some file systems round times down this far */
    while (!watched[0].revents) {
        if (poll(watched, COUNT_OF(watched), -1) < 0 && errno != EINTR)
            break;
        if (watched[2].revents && !cover_serve(walls->cover_socket, mount_namespace))
            watched[2].fd = -1;
        /* Tells the manager that PID 1 has died. The cgroups stay, so that it can read the cause from them. */
        if (watched[1].revents) {
            shutdown(link, SHUT_WR);
            watched[1].fd = -1;
        }
    }
    close_fd(&mount_namespace);
    syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, NULL, 0);
    wait(NULL);
    reclaim_files(walls, start);
    list_each (folder, &walls->cgroups)
        rmdir(*folder);
    _exit(0);
}

/* With an image, the map of ids depends on the plan. Without one, the namespace is made while the plan is. */
static bool prepare_ids(struct walls *walls, bool has_image, int link, struct arena *arena, cordon_error **error)
{
    if (!has_image)
        return (walls->by_root ? identity_make_namespace(walls, error)
                               : identity_enter_own_namespace(geteuid(), getegid(), error)) &&
               walls_receive(walls, WALLS_FIRST_PART, link, arena, error);
    if (!walls_receive(walls, WALLS_FIRST_PART, link, arena, error) ||
        !walls_receive(walls, WALLS_IMAGE_PART, link, arena, error))
        return false;
    walls->by_root = walls->image.id_map.kind == ID_MAP_ROOT;
    return walls->by_root ? identity_make_namespace(walls, error) : identity_enter_image_namespace(walls, error);
}

static bool assume_identity(struct init *init, const struct walls *walls, cordon_error **error)
{
    const struct image_walls *image = &walls->image;
    if (image->has_root_inside && (walls->uid == 0 || image->id_map.kind != ID_MAP_SINGLE))
        return identity_assume_root(walls, &init->users, error);
    return identity_assume(walls, error) && identity_drop_capabilities(error);
}

bool native_enter(struct init *init, bool by_root, bool has_image, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct walls walls = {.by_root = by_root, .user_namespace = -1, .cover_socket = -1, .id_maps = {-1, -1}};
    if (!prepare_ids(&walls, has_image, init->link, &arena, error))
        return false;

    int ready[2];
    int pidfd = -1;
    auto_close int monitor = (int)syscall(SYS_pidfd_open, getpid(), 0);
    pid_t pid = monitor >= 0 && chdir("/") == 0 && pipe2(ready, O_CLOEXEC) == 0 ? start_pid_1(&walls, &pidfd) : -1;
    if (pid < 0)
        return fail_errno(error, "cannot make namespaces");
    if (pid > 0) {
        int mount_namespace = open_mount_namespace(pid);
        if (!make_monitor_namespaces(error) || (write(ready[1], "", 1) != 1 && !fail_errno(error, "cannot wake PID 1")))
            reply_refusal(init, 0, *error);
        close(ready[1]);
        run_monitor(init->link, pidfd, mount_namespace, &walls);
    }

    close_fd(&walls.cover_socket);
    close(ready[1]);
    bool is_inside = join_cgroups(&walls, &arena, error) && root_enter(&walls, init->link, &arena, error) &&
                     join_monitor_namespaces(monitor, ready[0], error) && confine_become_pid_1(init, error) &&
                     assume_identity(init, &walls, error);
    close(ready[0]);
    identity_close(&walls);
    return is_inside;
}
