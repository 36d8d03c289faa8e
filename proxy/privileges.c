#include "proxy/privileges.h"

#include "proxy/bounds.h"

#include <linux/capability.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static bool forbid_dumps(void)
{
    return prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0 && setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0;
}

/* The tables that are indexed by descriptor rely on this. */
static bool bound_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return false;
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, FD_LIMIT);
    return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

/* With no new privileges and an empty permitted set, not even uid 0 gets a capability back by running a program. */
static bool drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(SYS_capset, &header, none) == 0;
}

bool privileges_drop(cordon_error **error)
{
    return (forbid_dumps() && bound_descriptors() && drop_capabilities()) ||
           fail_errno(error, "cannot shed privileges");
}
