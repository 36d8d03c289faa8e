/* Uses one long-lived sandbox: sandbox SCENARIO[,SCENARIO...] [OPTION=VALUE...] */
#include <cordon.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define THREADS 12

static cordon_sandbox *sandbox;
static _Thread_local cordon_result *last;
static _Thread_local cordon_error *error;

static void check(bool holds, const char *text, int line)
{
    if (holds)
        return;
    (void)fprintf(stderr, "line %d: %s\n%s\n%s\n", line, text, error ? cordon_error_message(error) : "",
                  last ? cordon_result_json(last) : "");
    _exit(1);
}

static void forget(void)
{
    cordon_result_free(last);
    cordon_error_free(error);
    last = NULL;
    error = NULL;
}

static cordon_request *shell(const char *line)
{
    return cordon_request_new_shell(line, NULL);
}

static bool ends_as(cordon_request *request, const char *outcome, const char *output)
{
    forget();
    last = cordon_sandbox_run(sandbox, request, &error);
    cordon_request_free(request);
    return last && strcmp(cordon_result_outcome(last), outcome) == 0 &&
           (!output || strcmp(cordon_result_stdout(last, NULL), output) == 0);
}

static bool prints(const char *line, const char *output)
{
    return ends_as(shell(line), "exited", output);
}

static bool reports(const char *text)
{
    return strstr(cordon_result_json(last), text) != NULL;
}

static void lasting(void)
{
    CHECK(prints("echo a > /tmp/a; echo b > ~/b", ""));
    CHECK(prints("cat /tmp/a ~/b", "a\nb\n"));
    CHECK(prints("mkfifo /tmp/go /tmp/done; (read x < /tmp/go; seq 99999 && seq 99999 >&2 && echo alive > /tmp/done) &"
                 "echo started",
                 "started\n"));
    CHECK(prints("echo > /tmp/go; cat /tmp/done", "alive\n"));
    CHECK(prints("yes >&2 & echo $! > /tmp/yes; echo loud", "loud\n"));
    CHECK(prints("kill $(cat /tmp/yes) && echo ended", "ended\n"));

    cordon_request *request = shell("echo $PWD $WORD; cat");
    cordon_request_set_directory(request, "/tmp");
    cordon_request_add_env(request, "WORD=own");
    cordon_request_set_stdin(request, "in", 2);
    CHECK(ends_as(request, "exited", "/tmp own\nin"));
    CHECK(prints("echo x$WORD", "x\n"));
    request = shell("true");
    cordon_request_set_directory(request, "missing");
    CHECK(!ends_as(request, "exited", "") && !last && cordon_error_errno(error) == ENOENT);
    request = shell("true");
    cordon_request_set_timeout(request, -1);
    CHECK(!ends_as(request, "exited", "") && strcmp(cordon_error_code(error), "invalid") == 0);
    CHECK(ends_as(cordon_request_new((const char *[]){"no-such-program", NULL}, NULL), "exited", ""));
    CHECK(cordon_result_exit_code(last) == 127);
}

static bool cancel(void *request, cordon_stream stream, const char *bytes, size_t length)
{
    (void)stream, (void)bytes, (void)length;
    cordon_request_cancel(request);
    return true;
}

static bool terminate(void *request, cordon_stream stream, const char *bytes, size_t length)
{
    (void)stream, (void)bytes, (void)length;
    cordon_request_signal(request, SIGTERM);
    return true;
}

static bool hang_up(void *request, cordon_stream stream, const char *bytes, size_t length)
{
    (void)request, (void)stream, (void)bytes, (void)length;
    return false;
}

static cordon_request *heard_by(cordon_output_callback *callback, const char *line)
{
    cordon_request *request = shell(line);
    cordon_request_set_output_callback(request, callback, request);
    return request;
}

static void ending(void)
{
    const char *spreads = "(setsid sleep 99 & echo $! > /tmp/own); echo up; exec sleep 99";
    const char *survivors = "for p in own other; do kill -0 $(cat /tmp/$p) && echo $p; done";
    CHECK(prints("setsid sleep 99 & echo $! > /tmp/other", ""));
    CHECK(ends_as(heard_by(cancel, spreads), "cancelled", "up\n"));
    CHECK(prints(survivors, "other\n"));
    cordon_request *request = shell(spreads);
    cordon_request_set_timeout(request, 0.5);
    CHECK(ends_as(request, "timeout", NULL));
    CHECK(prints(survivors, "other\n"));
    CHECK(ends_as(heard_by(terminate, "echo up; exec sleep 99"), "signaled", "up\n"));
    CHECK(ends_as(heard_by(hang_up, "exec yes"), "signaled", NULL) && cordon_result_exit_code(last) == 128 + SIGPIPE);
    request = shell("kill -STOP $PPID; exec sleep 99");
    cordon_request_set_timeout(request, 0.1);
    CHECK(ends_as(request, "timeout", "") && reports("\"signal\":9"));
    CHECK(ends_as(shell("sleep 0.05; kill -KILL $PPID; exec sleep 99"), "failed", ""));
    request = shell("echo usable");
    cordon_request_set_timeout(request, 0);
    CHECK(ends_as(request, "exited", "usable\n") && !reports("\"timeout\""));
}

/* Each waits until all have started. */
static void *meet(void *number)
{
    char line[256];
    char expected[16];
    (void)snprintf(expected, sizeof expected, "%d\n", *(int *)number);
    (void)snprintf(line, sizeof line,
                   "n=%d; : > /tmp/met.$n; until set -- /tmp/met.*; [ $# = %d ]; do sleep 0.05; done; echo $n",
                   *(int *)number, THREADS);
    CHECK(prints(line, expected));
    forget();
    return NULL;
}

static void threads(void)
{
    pthread_t all[THREADS];
    int numbers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i;
        CHECK(pthread_create(&all[i], NULL, meet, &numbers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(all[i], NULL);
}

static int read_errno(const char *path, size_t limit)
{
    forget();
    free(cordon_sandbox_read_file(sandbox, path, limit, NULL, &error));
    return error ? cordon_error_errno(error) : 0;
}

static int write_errno(const char *path)
{
    forget();
    return cordon_sandbox_write_file(sandbox, path, "", 0, &error) ? 0 : cordon_error_errno(error);
}

static void files(void)
{
    size_t size = (20 << 20) + 1;
    size_t length = 0;
    char *bytes = malloc(size);
    CHECK(bytes != NULL);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)(i % 251);
    CHECK(cordon_sandbox_write_file(sandbox, "/tmp/new/deep/file", bytes, size, &error));
    char *back = cordon_sandbox_read_file(sandbox, "/tmp/new/deep/file", size, &length, &error);
    CHECK(back && length == size && memcmp(back, bytes, size) == 0);
    free(back);
    free(bytes);
    CHECK(read_errno("/tmp/new/deep/file", size - 1) == EFBIG);
    CHECK(write_errno("/tmp/new/deep/file") == 0 && read_errno("/tmp/new/deep/file", 1) == 0);
    CHECK(read_errno("missing", 0) == ENOENT);
    CHECK(read_errno("/tmp", 0) == EISDIR && write_errno("/tmp") == EISDIR);
    CHECK(write_errno("in-a-read-only-workspace") == EROFS);
    CHECK(read_errno("/dev/zero", 0) == EINVAL);
    const char *own[] = {"/proc/1/environ", "/proc/self/environ", "/proc/self/mem", "/proc/self/exe", "/proc/1/fd/3"};
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        CHECK(read_errno(own[i], 0) == EACCES);
}

static void fifos(void)
{
    CHECK(prints("mkfifo /tmp/fifo", ""));
    CHECK(read_errno("/tmp/fifo", 0) == EINVAL && write_errno("/tmp/fifo") == EINVAL);
}

static void memory(void)
{
    CHECK(prints("sleep 99 & echo $! > /tmp/other", ""));
    CHECK(
        ends_as(shell("exec python3 -c 'import time; x = b\"x\" * (200 << 20); time.sleep(20)'"), "out_of_memory", ""));
    CHECK(prints("kill -0 $(cat /tmp/other) && echo usable; false", "usable\n") && !reports("memory at"));
}

static void network(void)
{
    CHECK(prints("curl -s -o /dev/null http://first.test/", "") && reports("denied first.test"));
    CHECK(prints("curl -s -o /dev/null http://second.test/", "") && reports("second.test") && !reports("first.test"));
    CHECK(prints("(sleep 0.1; curl -s -o /dev/null -w %{http_code} http://third.test/ > /tmp/a; mv /tmp/a /tmp/code) &",
                 ""));
    for (int i = 0; i < 500 && read_errno("/tmp/code", 0) != 0; i++)
        usleep(20000);
    CHECK(prints("cat /tmp/code", "403") && !reports("second.test"));
}

/* The guard stops a sandbox that keeps creating a protected path. */
static void death(void)
{
    CHECK(prints("echo up", "up\n"));
    (void)prints("for i in $(seq 2000); do echo x > protected; sleep 0.01; done", "");
    for (int i = 0; i < 500 && prints("true", ""); i++)
        usleep(10000);
    CHECK(!prints("true", "") && !last && strstr(cordon_error_message(error), "the sandbox has ended"));
    CHECK(read_errno("/etc/passwd", 0) == 0 && error && strstr(cordon_error_message(error), "protected"));
}

static void *outstay(void *unused)
{
    CHECK(ends_as(shell(": > /tmp/staying; exec sleep 99"), "cancelled", ""));
    forget();
    return unused;
}

static void closing(void)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, outstay, NULL) == 0);
    CHECK(prints("until [ -e /tmp/staying ]; do sleep 0.01; done", ""));
    cordon_sandbox_close(sandbox);
    sandbox = NULL;
    pthread_join(thread, NULL);
}

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {{"lasting", lasting}, {"ending", ending}, {"threads", threads},
                 {"files", files},     {"fifos", fifos},   {"memory", memory},
                 {"network", network}, {"death", death},   {"closing", closing}};

int main(int argc, char **argv)
{
    cordon_config *config = cordon_config_new();
    for (int i = 2; i < argc; i++) {
        const char *name = strsep(&argv[i], "=");
        CHECK(cordon_config_set(config, name, argv[i], &error));
    }
    sandbox = cordon_sandbox_open(config, &error);
    cordon_config_free(config);
    CHECK(sandbox != NULL);
    for (const char *name; (name = strsep(&argv[1], ","));)
        for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
            if (strcmp(name, scenarios[i].name) == 0) {
                scenarios[i].run();
                puts(name);
            }
    forget();
    cordon_sandbox_close(sandbox);
    return 0;
}
