#include "network/ssh_agent.h"

#include "base/fd.h"
#include "base/text.h"

#include <sys/socket.h>
#include <sys/un.h>

#define START_HINT "start one with eval \"$(ssh-agent)\", and add a key with ssh-add"

int ssh_agent_connect(const struct policy *policy, cordon_error **error)
{
    const char *path = caller_variable(&policy->caller, "SSH_AUTH_SOCK");
    if (!policy->network.ssh_agent || !path || !path[0]) {
        error_set(error, ERROR_INVALID, "--ssh-agent needs an agent, and SSH_AUTH_SOCK is not set");
        error_hint(error, START_HINT);
        return -1;
    }
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    bool fits = text_format(address.sun_path, sizeof address.sun_path, "%s", path);
    errno = ENAMETOOLONG;
    auto_close int fd = fits ? socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) : -1;
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return take_fd(&fd);
    error_set(error, ERROR_INVALID, "--ssh-agent: no agent answers at %s, which SSH_AUTH_SOCK names: %s", path,
              text_of_errno(errno));
    error_hint(error, START_HINT);
    return -1;
}

bool ssh_agent_check(const struct policy *policy, cordon_error **error)
{
    if (!policy->network.ssh_agent)
        return true;
    auto_close int fd = ssh_agent_connect(policy, error);
    return fd >= 0;
}
