/*
 * Serves two callers from two threads at once.
 * Usage: callers MODE LINE CALLER -- CALLER, where a CALLER is DIRECTORY UMASK [NAME=VALUE | --OPTION=VALUE]...
 * Prints what LINE wrote for each.
 */
#include <cordon.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VARIABLE_LIMIT 32

struct job {
    const char *mode, *line, *name;
    char **words;
    cordon_result *result;
};

static pthread_barrier_t both_ready;

static void require(bool is_done, cordon_error *const *error)
{
    if (is_done)
        return;
    (void)fprintf(stderr, "%s\n", cordon_error_message(*error));
    _Exit(1);
}

static cordon_config *configure(char **words)
{
    cordon_error *error = NULL;
    cordon_config *config = cordon_config_new();
    const char *environment[VARIABLE_LIMIT + 1] = {0};
    size_t count = 0;
    for (char **word = words + 2; *word && count < VARIABLE_LIMIT; word++)
        if (**word != '-')
            environment[count++] = *word;
    require(cordon_config_set_caller_environment(config, environment, &error) &&
                cordon_config_set_caller_directory(config, words[0], &error) &&
                cordon_config_set_caller_umask(config, (unsigned)strtoul(words[1], NULL, 8), &error) &&
                cordon_config_read_environment(config, &error),
            &error);
    for (char **word = words + 2; *word; word++) {
        char *value = *word + 2;
        const char *option = **word == '-' ? strsep(&value, "=") : NULL;
        require(!option || cordon_config_set(config, option, value, &error), &error);
    }
    cordon_config *copy = cordon_config_copy(config);
    cordon_config_free(config);
    return copy;
}

static void *serve(void *context)
{
    struct job *job = context;
    cordon_error *error = NULL;
    cordon_config *config = configure(job->words);
    cordon_request *request = cordon_request_new_shell(job->line, &error);
    bool is_named = strcmp(job->mode, "named") == 0;
    pthread_barrier_wait(&both_ready);
    if (strcmp(job->mode, "one-shot") == 0) {
        cordon_manager *manager = cordon_manager_new(config, &error);
        job->result = manager ? cordon_run(manager, request, &error) : NULL;
        cordon_manager_free(manager);
    } else {
        require(!is_named || cordon_sandbox_start(job->name, config, &error), &error);
        cordon_sandbox *sandbox =
            is_named ? cordon_sandbox_attach(job->name, &error) : cordon_sandbox_open(config, &error);
        require(sandbox && cordon_sandbox_write_file(sandbox, "written", "x", 1, &error), &error);
        job->result = cordon_sandbox_run(sandbox, request, &error);
        cordon_sandbox_close(sandbox);
        require(!is_named || cordon_sandbox_stop(job->name, &error), &error);
    }
    require(job->result != NULL, &error);
    cordon_request_free(request);
    cordon_config_free(config);
    return NULL;
}

int main(int argc, char **argv)
{
    int split = 3;
    while (split < argc && strcmp(argv[split], "--") != 0)
        split++;
    if (split >= argc)
        return 2;
    argv[split] = NULL;
    struct job jobs[] = {{argv[1], argv[2], "first", argv + 3, NULL},
                         {argv[1], argv[2], "second", argv + split + 1, NULL}};
    pthread_t threads[2];
    pthread_barrier_init(&both_ready, NULL, 2);
    for (size_t i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, serve, &jobs[i]);
    for (size_t i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
        (void)fputs(cordon_result_stdout(jobs[i].result, NULL), stdout);
        (void)fputs(cordon_result_stderr(jobs[i].result, NULL), stderr);
        cordon_result_free(jobs[i].result);
    }
    return 0;
}
