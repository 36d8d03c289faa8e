/* cordon-keeper NAME. The configuration arrives on a socket, so the arguments hold only the name. */
#include "base/fd.h"
#include "base/file_limit.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "base/units.h"
#include "keeper/program/keeper.h"
#include "policy/transfer.h"
#include "sandbox/long_lived.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#define DEFAULT_IDLE_TIME "30m"

static bool receive_config(struct keeper *keeper, cordon_config *config, cordon_error **error)
{
    auto_frame struct frame frame = {0};
    if (!frame_receive(KEEPER_STARTER_FD, &frame, FRAME_LIMIT, deadline_in(KEEPER_TIMEOUT)))
        return fail_errno(error, "the keeper got no configuration");
    if (!check_version(&frame, error))
        return false;
    /* Commands get the limit that the starter had before it raised its own. */
    file_limit_set((uint32_t)frame_number(&frame));
    cordon_raise_file_limit();
    if (!config_unpack(config, &frame, error))
        return false;
    keeper->is_tied = frame.type == KEEPER_START_TIED;
    if (keeper->is_tied)
        config_mark_build(config);
    connect_log(keeper, config);
    const char *idle = cordon_config_get(config, "idle");
    return units_parse_time(idle ? idle : DEFAULT_IDLE_TIME, &keeper->idle_time, error);
}

static bool write_record(struct keeper *keeper, cordon_error **error)
{
    const struct sandbox *sandbox = sandbox_of(keeper->sandbox);
    keeper->id = sandbox->instance.id;
    char started[TEXT_TIME_SIZE];
    auto_json json_object *record = json_object_new_object();
    bool failed = !record;
    json_put_text(&failed, record, "name", keeper->name.text);
    json_put_text(&failed, record, "id", keeper->id);
    json_put_text(&failed, record, "backend", sandbox->instance.backend->name);
    json_put_text(&failed, record, "policy", sandbox->policy.name);
    json_put_text(&failed, record, "directory", cordon_sandbox_directory(keeper->sandbox));
    json_put_text(&failed, record, "home", keeper->sandbox->home);
    json_put_text(&failed, record, "started", text_time_now(started, false));
    json_put_milliseconds(&failed, record, "idle_limit_ms", keeper->idle_time);
    json_put_text(&failed, record, "state", "running");
    json_put_number(&failed, record, "pid", getpid());
    json_put_number(&failed, record, "protocol", KEEPER_VERSION);
    const char *text = failed ? NULL : json_text(record);
    if (!text)
        return fail_no_memory(error);
    return fd_write_all(keeper->name.record, text, strlen(text)) || fail_errno(error, "cannot record the sandbox");
}

static int keep(const char *name, cordon_config *config)
{
    struct keeper keeper = {.name = NO_NAME,
                            .logs = NO_LOGS,
                            .is_starting = true,
                            .pause_lock = PTHREAD_MUTEX_INITIALIZER,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    auto_error cordon_error *error = NULL;
    int signals = interrupt_watch();
    keeper.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    keeper.failure_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    keeper.namespace_depth = namespace_depth(getpid());
    int listener = -1;
    if (config)
        config_mark_named(config, name);
    bool is_ready = ((signals >= 0 && keeper.wake_fd >= 0 && keeper.failure_fd >= 0) ||
                     fail_errno(&error, "the keeper cannot start")) &&
                    receive_config(&keeper, config, &error) && name_open(&keeper.name, name, &error) &&
                    (listener = name_claim(&keeper.name, &error)) >= 0 &&
                    logs_open(&keeper.logs, name, config_log(config), &error) &&
                    (keeper.sandbox = cordon_sandbox_open(config, &error)) && write_record(&keeper, &error);
    keeper.is_starting = false;

    /* A starter that has gone was interrupted, and wants no sandbox. */
    if (is_ready && keeper_tell(KEEPER_STARTER_FD, KEEPER_DONE)) {
        if (!keeper.is_tied)
            close(KEEPER_STARTER_FD);
        sandbox_signal_failure(sandbox_of(keeper.sandbox), keeper.failure_fd);
        serve(&keeper, listener, signals);
    } else {
        logs_end(&keeper.logs, error ? END_FAILED : END_STOPPED, error, "");
    }
    cordon_sandbox_close(keeper.sandbox);
    name_release(&keeper.name);
    if (error)
        send_failure(KEEPER_STARTER_FD, error);
    return is_ready ? 0 : EXIT_REFUSED;
}

int main(int argc, char **argv)
{
    struct stat status;
    if (argc != 2 || fstat(KEEPER_STARTER_FD, &status) != 0 || !S_ISSOCK(status.st_mode)) {
        (void)fputs("cordon-keeper is a helper of cordon; use 'cordon start NAME'\n", stderr);
        return EXIT_REFUSED;
    }
    pid_t child = fork();
    if (child < 0) {
        auto_error cordon_error *error = NULL;
        error_set_errno(&error, "the keeper cannot start");
        send_failure(KEEPER_STARTER_FD, error);
    }
    if (child != 0)
        return child < 0 ? EXIT_REFUSED : 0;

    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 1);
#endif
    cordon_config *config = cordon_config_new();
    int exit_code = config ? keep(argv[1], config) : EXIT_REFUSED;
    cordon_config_free(config);
    return exit_code;
}
