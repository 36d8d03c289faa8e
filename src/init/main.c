/*
 * cordon-init is PID 1 of every sandbox, and the subreaper of a host run. It starts commands, reaps, and reports on
 * a private link. When the link closes it kills everything and exits, so nothing outlives its owner.
 */
#include "base/text.h"
#include "init/confine.h"
#include "init/native.h"
#include "init/pod.h"
#include "init/relay.h"
#include "init/reply.h"
#include "init/serve.h"
#include "init/store.h"
#include "init/stream.h"
#include "init/trial.h"
#include "wire/bridge.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define EXIT_REFUSED 125

static bool enter_container(struct init *init, const char *path, cordon_error **error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!text_format(address.sun_path, sizeof address.sun_path, "%s", path))
        return fail(error, ERROR_INVALID, "the link's path is too long");
    auto_close int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (link < 0 || connect(link, (struct sockaddr *)&address, sizeof address) != 0)
        return fail_errno(error, INIT_NO_LINK_TAG "cannot reach the manager at %s", path);
    init->link = take_fd(&link);

    return confine_become_pid_1(init, error);
}

static bool take_link(struct init *init, cordon_error **error)
{
    struct stat status;
    if (fstat(INIT_LINK_FD, &status) != 0 || !S_ISSOCK(status.st_mode) || fcntl(INIT_LINK_FD, F_SETFD, FD_CLOEXEC) != 0)
        return fail(error, ERROR_INVALID, "descriptor %d is not a link", INIT_LINK_FD);
    init->link = INIT_LINK_FD;
    return true;
}

static bool enter_host(cordon_error **error)
{
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 || access("/proc/thread-self/children", R_OK) != 0)
        return fail_errno(error, "cannot keep track of the command's processes");
    return true;
}

static bool enter(struct init *init, int argc, char **argv, cordon_error **error)
{
    if (argc == 3 && text_equal(argv[1], INIT_MODE_CONNECT))
        return enter_container(init, argv[2], error);
    if (argc == 2 && text_equal(argv[1], INIT_MODE_STREAM))
        return confine_become_pid_1(init, error) && stream_enter(init, 0, error);
    if ((argc == 2 || argc == 3) && text_equal(argv[1], INIT_MODE_POD))
        return pod_enter(init, argv[2], error);
    if (argc == 2 && text_equal(argv[1], INIT_MODE_RELAY)) {
        relay_run(error);
        return false;
    }
    if (argc == 2 && text_equal(argv[1], INIT_MODE_HOST))
        return take_link(init, error) && enter_host(error);
    if (argc == 2 && text_equal(argv[1], INIT_MODE_NATIVE))
        return take_link(init, error) && native_enter(init, false, false, error);
    if (argc == 2 && text_equal(argv[1], INIT_MODE_NATIVE_ROOT))
        return take_link(init, error) && native_enter(init, true, false, error);
    if (argc == 2 && text_equal(argv[1], INIT_MODE_NATIVE_IMAGE))
        return take_link(init, error) && native_enter(init, false, true, error);
    return fail(error, ERROR_INVALID, "this is a helper that cordon starts by itself");
}

int main(int argc, char **argv)
{
    struct refusals refusals = {0};
    struct init init = {.link = -1, .filter.listener = -1, .refusals = &refusals, .oom_score = -1, .signals = -1};
    auto_error cordon_error *error = NULL;
    if (argc == 3 && text_equal(argv[1], INIT_MODE_TRY)) {
        (void)fputs(trial_run(argv[2], &error) ? TRIAL_PASSED : cordon_error_message(error), stderr);
        return error ? EXIT_REFUSED : 0;
    }
    cordon_raise_file_limit();
    if (argc > 1 && store_is_mode(argv[1])) {
        if (store_run(argv + 1, &error))
            return 0;
    } else if (enter(&init, argc, argv, &error)) {
        serve(&init);
        return 0;
    }
    if (init.link >= 0)
        reply_refusal(&init, 0, error);
    else
        (void)fprintf(stderr, "cordon-init: %s\n", cordon_error_message(error));
    if (init.has_stream)
        stream_finish(&init);
    return EXIT_REFUSED;
}
