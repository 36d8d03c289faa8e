#include "init/container_root.h"

#include "init/reply.h"

#include <sys/prctl.h>

static bool bound_capabilities(void)
{
    for (unsigned long capability = 0; prctl(PR_CAPBSET_READ, capability, 0, 0, 0) >= 0; capability++) {
        bool is_kept = capability < 32 && (ROOT_CAPABILITIES >> capability & 1);
        if (!is_kept && prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) != 0)
            return false;
    }
    return true;
}

/* Without CAP_SYS_ADMIN, Landlock and seccomp need no-new-privileges. So sudo does not work here, but root's su does.
 */
void container_root_assume(struct init *init, struct frame *request)
{
    /* It lasts as long as the process. */
    static struct arena arena;
    struct user usual = {.uid = (uid_t)frame_number(request)};
    usual.gid = (gid_t)frame_number(request);
    usual.capabilities = usual.uid == 0 ? ROOT_CAPABILITIES : 0;
    for (uint64_t left = frame_number(request); left > 0 && !request->malformed; left--)
        list_add(&arena, &usual.groups, (gid_t)frame_number(request));
    errno = EPROTO;
    if (!frame_is_whole(request) || arena.failed || !init->is_pid_1 || init->is_confined || geteuid() != 0 ||
        !bound_capabilities() || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) {
        reply_failure(init, request->id, errno, "cannot limit the capabilities of root inside");
        return;
    }
    init->users = (struct users){.has_root = true, .has_many_ids = true, .usual = usual};
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    reply(init, &done);
}
