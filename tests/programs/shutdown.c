/* shutdown BACKEND learn|setup ARGUMENT: shuts the manager down at the end of stdin, and prints how the call ended. */
#include <cordon.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static void *shut_down(void *manager)
{
    (void)getchar();
    cordon_manager_shutdown(manager);
    return NULL;
}

int main(int count, char **words)
{
    cordon_error *error = NULL;
    cordon_config *config = cordon_config_new();
    if (count != 4 || !config || !cordon_config_set(config, "backend", words[1], &error))
        return 2;
    cordon_manager *manager = cordon_manager_new(config, &error);
    pthread_t thread;
    if (!manager || pthread_create(&thread, NULL, shut_down, manager) != 0)
        return 2;
    if (strcmp(words[2], "learn") == 0) {
        cordon_request *request = cordon_request_new_shell(words[3], &error);
        cordon_result *result = request ? cordon_learn(manager, request, "learnt.json", &error) : NULL;
        puts(result ? cordon_result_outcome(result) : cordon_error_code(error));
        cordon_result_free(result);
        cordon_request_free(request);
    } else {
        cordon_answer *answer = cordon_setup(manager, (const char *const[]){words[3], NULL}, NULL, NULL, &error);
        puts(answer ? "finished" : cordon_error_code(error));
        cordon_answer_free(answer);
    }
    pthread_join(thread, NULL);
    cordon_error_free(error);
    cordon_manager_free(manager);
    cordon_config_free(config);
    return 0;
}
