/* Drives several commands from one poll loop on one thread: exec one-shot|long-lived|attached BACKEND */
#include <cordon.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OUTPUT_BYTES 1000000

enum {
    FROM_FILE,
    SLOW_READER,
    TIMED_OUT,
    CANCELLED,
    SPINNING,
    COUNT
};

static const char *const lines[COUNT] = {"wc -c", "head -c 1000000 /dev/zero", "sleep 99", "echo up; sleep 99",
                                         "while :; do :; done"};
static const char *const outcomes[COUNT] = {"exited", "exited", "timeout", "cancelled", "cpu_time"};
static cordon_error *error;

static void check(bool holds, const char *text, int line)
{
    if (holds)
        return;
    (void)fprintf(stderr, "line %d: %s\n%s\n", line, text, error ? cordon_error_message(error) : "");
    _exit(1);
}

static bool cancel(void *request, cordon_stream stream, const char *bytes, size_t length)
{
    (void)stream, (void)bytes, (void)length;
    cordon_request_cancel(request);
    return true;
}

static cordon_request *requests[COUNT];
static cordon_exec *execs[COUNT];
/* The last is the slow reader's pipe. */
static struct pollfd awaited[COUNT + 1];

static void start(cordon_manager *manager, cordon_sandbox *sandbox, int i)
{
    execs[i] =
        sandbox ? cordon_sandbox_exec(sandbox, requests[i], &error) : cordon_run_start(manager, requests[i], &error);
    CHECK(execs[i]);
    awaited[i] = (struct pollfd){.fd = cordon_exec_fd(execs[i], &error), .events = POLLIN};
    CHECK(awaited[i].fd >= 0);
}

static void finish(int i)
{
    cordon_result *result = cordon_exec_finish(execs[i], &error);
    CHECK(result);
    check(strcmp(cordon_result_outcome(result), outcomes[i]) == 0, cordon_result_json(result), __LINE__);
    CHECK(i != FROM_FILE || strtol(cordon_result_stdout(result, NULL), NULL, 10) == OUTPUT_BYTES);
    cordon_result_free(result);
    cordon_request_free(requests[i]);
    awaited[i].fd = -1;
}

int main(int argc, char **argv)
{
    cordon_config *config = cordon_config_new();
    CHECK(argc == 3 && cordon_config_set(config, "backend", argv[2], &error));
    CHECK(cordon_config_set(config, "cpu-time", "1", &error));
    cordon_manager *manager = cordon_manager_new(config, &error);
    cordon_sandbox *sandbox = NULL;
    if (strcmp(argv[1], "one-shot") != 0)
        CHECK(sandbox = strcmp(argv[1], "attached") == 0 ? cordon_sandbox_attach("driven", &error)
                                                         : cordon_sandbox_open(config, &error));

    int output[2];
    int input = open("input", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    CHECK(manager && ftruncate(input, OUTPUT_BYTES) == 0 && pipe(output) == 0);
    for (int i = 0; i < COUNT; i++) {
        CHECK(requests[i] = cordon_request_new_shell(lines[i], &error));
        awaited[i].fd = -1;
    }
    cordon_request_set_stdin_fd(requests[FROM_FILE], input);
    cordon_request_set_output_fds(requests[SLOW_READER], output[1], STDERR_FILENO);
    cordon_request_set_timeout(requests[TIMED_OUT], 0.3);
    cordon_request_set_output_callback(requests[CANCELLED], cancel, requests[CANCELLED]);
    for (int i = 0; i < SPINNING; i++)
        start(manager, sandbox, i);

    /* Nobody reads the pipe until three commands have ended, so a poll that waited for room would hang. */
    awaited[COUNT] = (struct pollfd){.fd = -1, .events = POLLIN};
    ssize_t received = 0;
    for (int finished = 0; finished < COUNT || received < OUTPUT_BYTES;) {
        char bytes[4096];
        awaited[COUNT].fd = finished >= 3 ? output[0] : -1;
        /* A sandbox's commands share its CPU time, so this one runs alone. */
        if (finished == SPINNING && !execs[SPINNING])
            start(manager, sandbox, SPINNING);
        CHECK(poll(awaited, COUNT + 1, -1) > 0);
        if (awaited[COUNT].revents)
            received += read(output[0], bytes, sizeof bytes);
        for (int i = 0; i < COUNT; i++) {
            if (awaited[i].revents && cordon_exec_poll(execs[i])) {
                finish(i);
                finished++;
            }
        }
    }
    CHECK(received == OUTPUT_BYTES);
    cordon_sandbox_close(sandbox);
    cordon_manager_free(manager);
    cordon_config_free(config);
    return 0;
}
