#include "backend/init_process.h"

#include "base/helper.h"
#include "wire/messages.h"

#include <sys/socket.h>

bool init_process_start(struct instance *instance, const char *mode, struct process *process, cordon_error **error)
{
    *process = NO_PROCESS;
    const char *init = helper_find(instance->arena, "cordon-init", error);
    if (!init)
        return false;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, "cannot make the link to cordon-init");
    instance->link.fd = ends[0];
    auto_close int far = ends[1];
    int fds[] = {-1, -1, -1, [INIT_LINK_FD] = far};
    return process_start(process, (const char *[]){init, mode, NULL}, NULL, fds, COUNT_OF(fds), error);
}
