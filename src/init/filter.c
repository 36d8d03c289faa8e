#include "init/filter.h"

#include "base/arena.h"
#include "base/scope.h"
#include "init/loopback.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux 5.19: once PID 1 has taken a call up, only a fatal signal interrupts it. */
#define FLAG_WAIT_KILLABLE (1U << 5)

struct filtered_call {
    uint32_t arch;
    int number;
    int rule;
};

#include "filter.inc"

int filter_rule_of(const struct seccomp_data *call)
{
    for (size_t i = 0; i < COUNT_OF(filtered_calls); i++)
        if (filtered_calls[i].arch == call->arch && filtered_calls[i].number == call->nr)
            return filtered_calls[i].rule;
    return -1;
}

static void fill_placeholders(const struct sock_fprog *program, const struct filter *filter, bool has_root)
{
    uint64_t key = filter->key;
    uint32_t on_internet =
        filter->pod_wall == POD_WALL_SOCKETS ? SECCOMP_RET_USER_NOTIF | EAFNOSUPPORT : SECCOMP_RET_ALLOW;
    uint32_t on_other_id = has_root ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO | EPERM;
    uint32_t on_bind = filter->pod_wall == POD_WALL_NAMESPACE ? SECCOMP_RET_USER_NOTIF : SECCOMP_RET_ALLOW;
    uint32_t on_plain =
        filter->pod_wall != POD_WALL_NONE && has_root ? SECCOMP_RET_USER_NOTIF | EPERM : SECCOMP_RET_ALLOW;
    const uint32_t values[] = {geteuid(),   getegid(),   (uint32_t)key, (uint32_t)(key >> 32),
                               on_internet, on_other_id, on_bind,       on_plain};
    for (struct sock_filter *step = program->filter; step < program->filter + program->len; step++)
        if (step->k >= PLACEHOLDER_UID && step->k <= PLACEHOLDER_PLAIN)
            step->k = values[step->k - PLACEHOLDER_UID];
}

/* Each notification becomes its errno. chown and bind have none: root's chown does nothing, and the rest go through. */
static void remove_notifications(const struct sock_fprog *program)
{
    for (struct sock_filter *step = program->filter; step < program->filter + program->len; step++) {
        uint32_t number = step->k & SECCOMP_RET_DATA;
        if (step->code == (BPF_RET | BPF_K) && step->k - number == SECCOMP_RET_USER_NOTIF)
            step->k = number || geteuid() == 0 ? SECCOMP_RET_ERRNO | number : SECCOMP_RET_ALLOW;
    }
}

/*
 * openat2 can make a setuid file. The first write removes the bit, unless the writer has this capability in the host's
 * user namespace, which root inside does not.
 */
static bool may_keep_setuid(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, held) != 0 || (held[0].permitted & CAP_TO_MASK(CAP_FSETID));
}

static int install(const struct sock_fprog *program, unsigned long flags)
{
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, program);
}

bool filter_fake_ids(cordon_error **error)
{
    struct sock_fprog program = {COUNT_OF(one_id_filter), (struct sock_filter *)one_id_filter};
    return install(&program, SECCOMP_FILTER_FLAG_SPEC_ALLOW) == 0 ||
           fail_errno(error, "cannot install the seccomp filter");
}

int filter_set_owner(const struct filter *filter, int fd, uid_t user, gid_t group)
{
    return (int)syscall(SYS_fchownat, (long)fd, "", (long)user, (long)group, AT_EMPTY_PATH, filter->key);
}

int filter_unlink(const struct filter *filter, const char *path)
{
    return (int)syscall(SYS_unlinkat, (long)AT_FDCWD, path, 0L, 0L, 0L, filter->key);
}

int filter_rename(const struct filter *filter, const char *from, const char *to)
{
    return (int)syscall(SYS_renameat2, (long)AT_FDCWD, from, (long)AT_FDCWD, to, 0L, filter->key);
}

int filter_socket(const struct filter *filter, int family, int type, int protocol)
{
    auto_close int fd =
        (int)syscall(SYS_socket, (long)family, (long)(type | SOCK_CLOEXEC), (long)protocol, 0L, 0L, filter->key);
    if (fd >= 0 && filter->pod_wall == POD_WALL_SOCKETS &&
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, LOOPBACK_DEVICE, sizeof LOOPBACK_DEVICE) != 0)
        return -1;
    return take_fd(&fd);
}

bool filter_install(struct filter *filter, enum filter_kind kind, bool has_root, cordon_error **error)
{
    if (!has_root && may_keep_setuid())
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use an engine or a cluster that drops capabilities",
                              "the command would have CAP_FSETID, and could leave a setuid program");
    if (getrandom(&filter->key, sizeof filter->key, 0) != sizeof filter->key)
        return fail_errno(error, "cannot make the seccomp filter's key");
    struct sock_filter steps[BPF_MAXINSNS];
    const struct {
        unsigned short length;
        const struct sock_filter *steps;
    } compiled[] = {
        [FILTER_USUAL] = {COUNT_OF(usual_filter), usual_filter},
        [FILTER_NAMESPACES] = {COUNT_OF(namespace_filter), namespace_filter},
        [FILTER_NESTED] = {COUNT_OF(nested_filter), nested_filter},
    };
    struct sock_fprog program = {compiled[kind].length, steps};
    memcpy(steps, compiled[kind].steps, program.len * sizeof *steps);
    filter->kind = kind;
    fill_placeholders(&program, filter, has_root);

    /* Without SPEC_ALLOW, older kernels slow every filtered process with a mitigation that guards only itself. */
    const unsigned long listening = SECCOMP_FILTER_FLAG_SPEC_ALLOW | SECCOMP_FILTER_FLAG_NEW_LISTENER;
    filter->listener = install(&program, listening | FLAG_WAIT_KILLABLE);
    if (filter->listener < 0 && errno == EINVAL)
        filter->listener = install(&program, listening);
    if (filter->listener >= 0)
        return true;
    if (kind == FILTER_NESTED)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "leave it out, and turn off the program's own sandbox",
                              "--allow-nested needs a seccomp listener, and none can be had here");

    /* A process has one listener at most, which an outer container may hold. gVisor offers none. */
    remove_notifications(&program);
    return install(&program, SECCOMP_FILTER_FLAG_SPEC_ALLOW) == 0 || (errno == EINVAL && install(&program, 0) == 0) ||
           fail_errno(error, "cannot install the seccomp filter");
}
