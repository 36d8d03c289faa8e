/*
 * The kernel locks the sandbox's mounts in a namespace that a command makes, but leaves two ways round them. A new
 * cgroup file system would show the limits, writable. And a mount point can be removed or renamed from any namespace
 * in which it is none. A filter cannot read a name, and the caller could change it after a check, so PID 1 makes
 * these calls itself, from its own copy of the arguments.
 */
#include "init/nested.h"

#include "base/fd.h"
#include "init/proc_text.h"

#include <limits.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define PROC_PATH_SIZE 48
#define OPTIONS_SIZE 1024

static const char *const file_systems[] = {"tmpfs", "proc", "devpts", "mqueue", "sysfs"};
/* In the order of entering. The user namespace gives the right to enter the others. */
static const char *const namespaces[] = {"user", "mnt", "pid", "net", "ipc"};

struct new_mount {
    char source[PATH_MAX], type[16], options[OPTIONS_SIZE];
    unsigned long flags;
};

static const char *proc_path(char path[PROC_PATH_SIZE], const struct stopped_call *call, const char *name)
{
    text_format(path, PROC_PATH_SIZE, "/proc/%u%s", call->request.pid, name);
    return path;
}

static int open_namespace(const char *process, const char *name, struct stat *status)
{
    char path[PROC_PATH_SIZE];
    text_format(path, sizeof path, "%s/ns/%s", process, name);
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && fstat(fd, status) == 0 ? take_fd(&fd) : -1;
}

static bool enter_namespaces(const struct stopped_call *call)
{
    char process[PROC_PATH_SIZE];
    int fds[COUNT_OF(namespaces)];
    for (size_t i = 0; i < COUNT_OF(namespaces); i++) {
        struct stat own;
        struct stat theirs;
        auto_close int own_fd = open_namespace("/proc/self", namespaces[i], &own);
        if (own_fd < 0 || (fds[i] = open_namespace(proc_path(process, call, ""), namespaces[i], &theirs)) < 0)
            return false;
        if (own.st_ino == theirs.st_ino)
            close_fd(&fds[i]);
    }
    errno = EPERM;
    if (fds[0] < 0 || !stopped_call_is_waiting(call))
        return false;
    for (size_t i = 0; i < COUNT_OF(namespaces); i++)
        if (fds[i] >= 0 && setns(fds[i], 0) != 0)
            return false;
    return true;
}

/* It answers the call itself. The command can stop it, so PID 1 must not wait for it. */
__attribute__((noreturn)) static void run_mount_helper(const struct stopped_call *call, const struct new_mount *wanted,
                                                       int target)
{
    /* Only a child is in the process namespace, which a new /proc then shows. */
    pid_t child = enter_namespaces(call) && fchdir(target) == 0 ? fork() : -1;
    struct seccomp_notif_resp response = {.id = call->request.id};
    if (child > 0) {
        /* An orphan would pass to the command's own PID 1. */
        syscall(SYS_wait4, child, NULL, 0, NULL);
        response.error = -EINTR;
    } else if (child < 0 || syscall(SYS_mount, wanted->source, ".", wanted->type, wanted->flags, wanted->options,
                                    call->filter->key) != 0) {
        response.error = -errno;
    }
    /* Only the first answer counts. */
    ioctl_unsigned(call->filter->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    _exit(0);
}

static bool may_mount(const struct stopped_call *call)
{
    char process[PROC_PATH_SIZE];
    char status[PROC_TEXT_SIZE];
    const char *line =
        proc_read(AT_FDCWD, proc_path(process, call, ""), "status", status) ? strstr(status, "\nCapEff:") : NULL;
    return line && (strtoull(line + strlen("\nCapEff:"), NULL, 16) & (1ULL << CAP_SYS_ADMIN));
}

static bool read_optional(const struct stopped_call *call, uint64_t address, char *text, size_t size)
{
    return !address || stopped_call_read_text(call, address, text, size);
}

int nested_mount(struct init *init, const struct stopped_call *call)
{
    const __u64 *arguments = call->request.data.args;
    struct new_mount wanted = {.source = "none", .flags = arguments[3]};
    char path[PATH_MAX];
    if (!may_mount(call))
        return EPERM;
    bool is_known = false;
    bool has_type = stopped_call_read_text(call, arguments[2], wanted.type, sizeof wanted.type);
    for (size_t i = 0; has_type && i < COUNT_OF(file_systems); i++)
        is_known |= text_equal(wanted.type, file_systems[i]);
    if (!is_known)
        return ANSWER_REFUSED;
    if (!read_optional(call, arguments[0], wanted.source, sizeof wanted.source) ||
        !read_optional(call, arguments[4], wanted.options, sizeof wanted.options) ||
        !stopped_call_read_text(call, arguments[1], path, sizeof path))
        return errno;
    auto_close int target = stopped_call_open_path(call, AT_FDCWD, path);
    pid_t helper = target < 0 ? -1 : fork();
    if (helper == 0) {
        close(init->link);
        run_mount_helper(call, &wanted, target);
    }
    init->supervisor.watch.has_inner_tmpfs |= text_equal(wanted.type, "tmpfs");
    return helper < 0 ? errno : ANSWER_LATER;
}

/* A process that is not dumpable shows only its list of mounts. No two namespaces share the id that starts one. */
static bool shares_mounts(const struct stopped_call *call)
{
    char path[PROC_PATH_SIZE];
    struct stat own;
    struct stat theirs;
    if (stat("/proc/self/ns/mnt", &own) == 0 && stat(proc_path(path, call, "/ns/mnt"), &theirs) == 0)
        return own.st_ino == theirs.st_ino;
    char own_list[PROC_TEXT_SIZE];
    char their_list[PROC_TEXT_SIZE];
    return proc_read(AT_FDCWD, "/proc/self", "mountinfo", own_list) &&
           proc_read(AT_FDCWD, proc_path(path, call, ""), "mountinfo", their_list) &&
           strncmp(own_list, their_list, strcspn(own_list, " ") + 1) == 0;
}

struct named_entry {
    int folder;
    const char *name; /* with any slashes after it */
    char path[PATH_MAX];
};

/* The path is the argument at index, after its folder's descriptor if the call has one. */
static bool find_entry(const struct stopped_call *call, unsigned index, struct named_entry *entry)
{
    const __u64 *arguments = call->request.data.args;
    bool has_folder = call->rule->target != TARGET_PATH;
    entry->folder = -1;
    if (!stopped_call_read_text(call, arguments[has_folder ? 2 * index + 1 : index], entry->path, sizeof entry->path))
        return false;
    size_t length = strlen(entry->path);
    while (length > 0 && entry->path[length - 1] == '/')
        length--;
    errno = entry->path[0] ? EBUSY : ENOENT;
    if (length == 0)
        return false;
    while (length > 0 && entry->path[length - 1] != '/')
        length--;
    entry->name = entry->path + length;
    char above[PATH_MAX + 1];
    text_format(above, sizeof above, "%.*s.", (int)length, entry->path);
    entry->folder = stopped_call_open_path(call, has_folder ? (int)arguments[2 * (size_t)index] : AT_FDCWD, above);
    /* The caller's own mount points are none in this namespace, so the kernel would not keep them. */
    struct statx status;
    if (entry->folder >= 0 && statx(entry->folder, entry->name, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
        (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)) {
        errno = EBUSY;
        return false;
    }
    return entry->folder >= 0;
}

static void close_entry(struct named_entry *entry)
{
    close_fd(&entry->folder);
}

#define auto_entry __attribute__((cleanup(close_entry)))

int nested_unlink(const struct stopped_call *call)
{
    if (shares_mounts(call))
        return ANSWER_CONTINUE;
    auto_entry struct named_entry entry;
    long flags = call->rule->target == TARGET_PATH ? (long)call->rule->argument : (int)call->request.data.args[2];
    bool is_done = find_entry(call, 0, &entry) &&
                   syscall(SYS_unlinkat, (long)entry.folder, entry.name, flags, 0L, 0L, call->filter->key) == 0;
    return is_done ? 0 : errno;
}

int nested_rename(const struct stopped_call *call)
{
    if (shares_mounts(call))
        return ANSWER_CONTINUE;
    auto_entry struct named_entry from;
    auto_entry struct named_entry to = {.folder = -1};
    long flags = call->rule->target == TARGET_AT_FLAGS ? (long)(unsigned)call->request.data.args[4] : 0;
    bool is_done =
        find_entry(call, 0, &from) && find_entry(call, 1, &to) &&
        syscall(SYS_renameat2, (long)from.folder, from.name, (long)to.folder, to.name, flags, call->filter->key) == 0;
    return is_done ? 0 : errno;
}
