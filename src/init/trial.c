#include "init/trial.h"

#include "base/file.h"
#include "base/text.h"
#include "init/identity.h"
#include "wire/messages.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* Under AppArmor's restriction the namespace itself is granted, and what is done in it fails. */
static bool enter_scratch(cordon_error **error)
{
    if (!identity_enter_own_namespace(geteuid(), getegid(), error))
        return false;
    return (unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
            mount("tmpfs", "/dev", "tmpfs", 0, "size=1m") == 0 && chdir("/dev") == 0) ||
           fail_errno(error, "cannot mount in a user namespace");
}

static bool try_overlay(cordon_error **error)
{
    if (mkdir("lower", 0700) != 0 || mkdir("upper", 0700) != 0 || mkdir("work", 0700) != 0 ||
        mkdir("view", 0700) != 0 ||
        mount("overlay", "view", "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work,userxattr") != 0)
        return fail_errno(error, "cannot mount an overlay in a user namespace");
    return (file_create(AT_FDCWD, "view/file", "x", 1, 0600) && access("upper/file", F_OK) == 0) ||
           fail_errno(error, "cannot write through an overlay");
}

bool trial_run(const char *name, cordon_error **error)
{
    if (text_equal(name, TRIAL_NAMESPACES))
        return enter_scratch(error);
    if (text_equal(name, TRIAL_OVERLAY))
        return enter_scratch(error) && try_overlay(error);
    return fail(error, ERROR_INVALID, "there is no such trial");
}
