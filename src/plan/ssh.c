/* With --ssh-agent, ssh inside reads the caller's known hosts. Hosts that it learns go to the sandbox's own HOME. */
#include "plan/planner.h"

#define INSIDE_KNOWN_HOSTS INSIDE_FOLDER "/known_hosts"
#define SYSTEM_KNOWN_HOSTS "/etc/ssh/ssh_known_hosts"
#define REASON "--ssh-agent"

bool plan_ssh(struct planner *planner)
{
    const struct facts *facts = planner->facts;
    if (!planner->policy->network.ssh_agent)
        return true;
    if (!planner->plan->has_proxy)
        return fail_with_hint(planner->error, ERROR_INVALID,
                              "leave out --no-network; with no --allow, no host is reached",
                              "--ssh-agent needs the proxy, and the network is off");
    if (facts->known_hosts)
        mount_add(planner, (struct mount){MOUNT_BIND, planner->policy->image ? SYSTEM_KNOWN_HOSTS : INSIDE_KNOWN_HOSTS,
                                          facts->known_hosts, .reason = REASON});
    /* The host's /etc has no place for a new file, so a copy of its ssh_config names one elsewhere. */
    if (facts->ssh_config.path)
        mount_add(planner, (struct mount){MOUNT_FILE, facts->ssh_config.path, .reason = REASON,
                                          .content = arena_format(planner->arena,
                                                                  "%s\nHost *\n    UserKnownHostsFile "
                                                                  "~/.ssh/known_hosts " INSIDE_KNOWN_HOSTS "\n",
                                                                  facts->ssh_config.content)});
    return true;
}
