/* Prints the milliseconds of a shell line in a fresh sandbox from a pool and of a bare spawn, a pair a line. */
#include "bench/clock.h"

#include <cordon.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define POOL_SIZE "2"
#define REFILL_SECONDS 60

static void count_ready(void *ready, cordon_log_level level, const char *line)
{
    (void)level;
    if (strstr(line, "waits in the pool"))
        sem_post(ready);
}

static bool await_ready(sem_t *ready)
{
    return sem_timedwait(ready, &(struct timespec){.tv_sec = time(NULL) + REFILL_SECONDS}) == 0;
}

/* Each contender starts after the same rest, in which the kernel and the engine finish with the last sandbox. */
static double time_pooled(cordon_manager *manager, useconds_t rest, cordon_error **error)
{
    usleep(rest);
    double start = milliseconds_now();
    cordon_result *result = cordon_execute(manager, "true", NULL, NULL, error);
    bool is_sound = result && cordon_result_exit_code(result) == 0;
    cordon_result_free(result);
    return is_sound ? milliseconds_now() - start : -1;
}

static double time_bare(useconds_t rest)
{
    const char *const command[] = {"/bin/sh", "-c", "true", NULL};
    usleep(rest);
    double start = milliseconds_now();
    pid_t pid = 0;
    int status = 0;
    bool is_sound = posix_spawn(&pid, command[0], NULL, NULL, (char *const *)command, environ) == 0 &&
                    waitpid(pid, &status, 0) == pid && status == 0;
    return is_sound ? milliseconds_now() - start : -1;
}

/* BACKEND ROUNDS REST_MICROSECONDS */
int main(int argc, char **argv)
{
    cordon_error *error = NULL;
    cordon_config *config = cordon_config_new();
    sem_t ready;
    if (argc != 4 || !config || sem_init(&ready, 0, 0) != 0 || !cordon_config_set(config, "backend", argv[1], &error) ||
        !cordon_config_set(config, "pool", POOL_SIZE, &error))
        return 2;
    cordon_config_set_log(config, count_ready, &ready);
    useconds_t rest = (useconds_t)strtol(argv[3], NULL, 10);
    cordon_manager *manager = cordon_manager_new(config, &error);
    bool is_sound = manager && cordon_manager_initialize(manager, &error) && await_ready(&ready) && await_ready(&ready);
    for (long round = strtol(argv[2], NULL, 10); is_sound && round > 0; round--) {
        double pooled = time_pooled(manager, rest, &error);
        is_sound = pooled >= 0 && await_ready(&ready);
        double bare = time_bare(rest);
        is_sound &= bare >= 0;
        printf("%f %f\n", pooled, bare);
    }
    if (!is_sound)
        (void)fprintf(stderr, "%s\n",
                      error ? cordon_error_message(error) : "a command failed, or the pool did not refill");
    cordon_error_free(error);
    cordon_manager_free(manager);
    cordon_config_free(config);
    return !is_sound;
}
