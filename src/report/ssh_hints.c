#include "report/ssh_hints.h"

#include "plan/plan.h"

#include <string.h>

void hint_ssh(struct report *report, const char *output)
{
    bool lacks_key = strstr(output, "Permission denied (publickey") ||
                     strstr(output, "Could not open a connection to your authentication agent");
    bool lacks_host = strstr(output, "Host key verification failed") != NULL;
    if (!report->policy->network.ssh_agent) {
        if (lacks_key || lacks_host)
            report_suggest(report, "ssh has neither your keys nor your known hosts in the sandbox; "
                                   "to let it sign with your SSH agent, add --ssh-agent");
    } else if (lacks_host) {
        log_notice(report->log, "ssh knows the servers that were in your ~/.ssh/known_hosts when the sandbox started; "
                                "connect to this one outside first");
    } else if (lacks_key) {
        log_notice(report->log,
                   "ssh has only your agent's keys, and not your ~/.ssh/config; add a key with ssh-add outside");
    } else if (strstr(output, "agent refused operation") || strstr(output, "Failed to remove all identities")) {
        log_notice(report->log, "--ssh-agent lets the command list keys and sign, and not add, remove or lock them");
    }
}
