#include "init/stopped_call.h"

#include "base/arena.h"
#include "base/compat.h"
#include "base/fd.h"
#include "base/text.h"
#include "init/user.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define SMALLEST_PAGE 4096

bool stopped_call_is_waiting(const struct stopped_call *call)
{
    return ioctl_unsigned(call->filter->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->request.id) == 0;
}

static bool transfer(const struct stopped_call *call, long direction, uint64_t address, struct iovec own)
{
    struct iovec theirs = {(void *)(uintptr_t)address, own.iov_len}; // NOLINT(performance-no-int-to-ptr)
    long count = syscall(direction, (long)call->request.pid, &own, 1L, &theirs, 1L, 0L);
    /* The call is refused for another user's process, and by some runtimes' seccomp profiles for any. */
    if (count < 0 && errno == EPERM && direction == SYS_process_vm_readv) {
        auto_close int memory = user_open_process_file((pid_t)call->request.pid, "mem", O_RDONLY);
        count = memory < 0 ? -1 : pread(memory, own.iov_base, own.iov_len, (off_t)address);
        errno = memory < 0 ? EPERM : EFAULT;
    }
    if (count >= 0)
        errno = EFAULT;
    return count == (long)own.iov_len;
}

bool stopped_call_read(const struct stopped_call *call, uint64_t address, void *bytes, size_t size)
{
    return transfer(call, SYS_process_vm_readv, address, (struct iovec){bytes, size});
}

bool stopped_call_write(const struct stopped_call *call, uint64_t address, void *bytes, size_t size)
{
    return stopped_call_is_waiting(call) && transfer(call, SYS_process_vm_writev, address, (struct iovec){bytes, size});
}

/* A page at a time, because the page after the text may not be mapped. */
bool stopped_call_read_text(const struct stopped_call *call, uint64_t address, char *text, size_t size)
{
    for (size_t used = 0, length; used < size; used += length) {
        length = SMALLEST_PAGE - (address + used) % SMALLEST_PAGE;
        length = length < size - used ? length : size - used;
        if (!stopped_call_read(call, address + used, text + used, length))
            return false;
        if (memchr(text + used, '\0', length))
            return true;
    }
    errno = ENAMETOOLONG;
    return false;
}

static int open_link(const struct stopped_call *call, const char *name, int missing)
{
    int fd = user_open_process_file((pid_t)call->request.pid, name, O_PATH);
    if (fd < 0)
        errno = errno == ENOENT ? missing : EPERM;
    return fd;
}

static int open_descriptor(const struct stopped_call *call, int fd, int missing)
{
    char name[32];
    text_format(name, sizeof name, "fd/%d", fd);
    return open_link(call, name, missing);
}

/* The C library and tar name a descriptor by such a path, which for PID 1 would mean one of its own. */
static const char *after_own_descriptor(const char *path, int *fd)
{
    static const char *const prefixes[] = {"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        const char *digits = text_after(path, prefixes[i]);
        char *end = NULL;
        long number = digits && isdigit((unsigned char)digits[0]) ? strtol(digits, &end, 10) : -1;
        if (end && number <= INT_MAX && (*end == '/' || !*end)) {
            *fd = (int)number;
            return end + strspn(end, "/");
        }
    }
    return NULL;
}

static int open_path(const struct stopped_call *call, int folder, const char *path, int flags)
{
    const char *rest = after_own_descriptor(path, &folder);
    path = rest ? rest : path;
    auto_close int start = path[0] == '/'       ? open_link(call, "root", ENOENT)
                           : folder == AT_FDCWD ? open_link(call, "cwd", ENOENT)
                                                : open_descriptor(call, folder, rest ? ENOENT : EBADF);
    if (start < 0 || (!path[0] && (rest || (flags & AT_EMPTY_PATH))))
        return take_fd(&start);
    /* No path may lead through PID 1's own descriptors. */
    struct open_how how = {.flags = (unsigned)(O_PATH | O_CLOEXEC | (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0)),
                           .resolve = RESOLVE_NO_MAGICLINKS | (path[0] == '/' ? RESOLVE_IN_ROOT : 0U)};
    int fd = (int)syscall(SYS_openat2, start, path, &how, sizeof how);
    /* A rename anywhere on the machine can disturb a ".." that must stay beneath the root. */
    if (fd < 0 && errno == EAGAIN) {
        how.resolve = RESOLVE_NO_MAGICLINKS;
        fd = (int)syscall(SYS_openat2, start, path, &how, sizeof how);
    }
    return fd;
}

/* Only a path that starts at the caller's root follows an absolute link as the caller would. */
static int open_from_root(const struct stopped_call *call, int start, const char *path)
{
    char link[64];
    char whole[2 * PATH_MAX];
    text_format(link, sizeof link, "/proc/self/fd/%d", start);
    ssize_t length = readlink(link, whole, PATH_MAX - 1);
    if (length <= 0 || !text_format(whole + length, sizeof whole - (size_t)length, "/%s", path))
        return -1;
    return open_path(call, AT_FDCWD, whole, 0);
}

int stopped_call_open_path(const struct stopped_call *call, int folder, const char *path)
{
    const char *rest = after_own_descriptor(path, &folder);
    path = rest ? rest : path;
    auto_close int fd = open_path(call, folder, path[0] == '/' ? path : "", rest || path[0] ? AT_EMPTY_PATH : 0);
    if (fd >= 0 && path[0] && path[0] != '/') {
        auto_close int start = fd;
        struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
        fd = (int)syscall(SYS_openat2, start, path, &how, sizeof how);
        if (fd < 0 && errno == ELOOP)
            fd = open_from_root(call, start, path);
    }
    return fd >= 0 && stopped_call_is_waiting(call) ? take_fd(&fd) : -1;
}

static int open_target(const struct stopped_call *call)
{
    const struct filter_rule *rule = call->rule;
    const __u64 *arguments = call->request.data.args;
    if (rule->target == TARGET_FD)
        return open_descriptor(call, (int)arguments[0], EBADF);

    int flags = rule->target == TARGET_LINK ? AT_SYMLINK_NOFOLLOW : 0;
    if (rule->target == TARGET_AT_FLAGS)
        flags = (int)arguments[rule->argument + (rule->test == TEST_CHOWN ? 2 : 1)];
    bool has_folder = rule->target == TARGET_AT || rule->target == TARGET_AT_FLAGS;
    char path[PATH_MAX];
    errno = EINVAL;
    if ((flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) ||
        !stopped_call_read_text(call, arguments[has_folder], path, sizeof path))
        return -1;
    return open_path(call, has_folder ? (int)arguments[0] : AT_FDCWD, path, flags);
}

int stopped_call_open_target(const struct stopped_call *call)
{
    auto_close int fd = open_target(call);
    return fd >= 0 && stopped_call_is_waiting(call) ? take_fd(&fd) : -1;
}
