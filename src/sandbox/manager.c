#include "sandbox/manager.h"

#include "image/store.h"
#include "policy/config.h"
#include "policy/kube_options.h"
#include "sandbox/one_shot.h"
#include "sandbox/reaper.h"
#include "storage/inventory.h"

#include <pthread.h>

struct cordon_manager {
    cordon_config *config;
    atomic_bool is_initialized;
    pthread_mutex_t lock;
    pthread_cond_t run_ended;
    cordon_request *running;
    struct reaper reaper;
    struct sandbox_pool *pool; /* NULL without --pool */
};

const char *cordon_version(void)
{
    return CORDON_VERSION;
}

cordon_manager *cordon_manager_new(const cordon_config *config, cordon_error **error)
{
    cordon_manager *manager = calloc(1, sizeof *manager);
    if (manager)
        manager->config = config ? cordon_config_copy(config) : cordon_config_new();
    if (!manager || !manager->config) {
        free(manager);
        error_set_no_memory(error);
        return NULL;
    }
    if (!sandbox_pool_new(&manager->pool, manager->config, error)) {
        cordon_config_free(manager->config);
        free(manager);
        return NULL;
    }
    manager->reaper = NO_REAPER;
    pthread_mutex_init(&manager->lock, NULL);
    pthread_cond_init(&manager->run_ended, NULL);
    return manager;
}

static bool check_backend(cordon_manager *manager, bool may_retry, cordon_error **error)
{
    auto_sandbox struct sandbox sandbox = {0};
    if (!sandbox_prepare(&sandbox, manager->config, &no_workspace, error))
        return false;
    if (!may_retry)
        sandbox.policy.retries = 0;
    return sandbox_probe(&sandbox, error);
}

bool cordon_manager_is_available(cordon_manager *manager)
{
    return check_backend(manager, false, NULL);
}

bool cordon_manager_initialize(cordon_manager *manager, cordon_error **error)
{
    if (!manager->is_initialized && check_backend(manager, true, error)) {
        manager->is_initialized = true;
        sandbox_pool_fill(manager->pool, &(struct order){.config = manager->config});
    }
    return manager->is_initialized;
}

bool cordon_manager_is_initialized(cordon_manager *manager)
{
    return manager->is_initialized;
}

const cordon_config *cordon_manager_config(const cordon_manager *manager)
{
    return manager->config;
}

int cordon_manager_proxy_port(const cordon_manager *manager)
{
    return config_proxy_port(manager->config);
}

void cordon_manager_shutdown(cordon_manager *manager)
{
    pthread_mutex_lock(&manager->lock);
    while (manager->running) {
        for (cordon_request *request = manager->running; request; request = request->next_running)
            cordon_request_cancel(request);
        pthread_cond_wait(&manager->run_ended, &manager->lock);
    }
    manager->is_initialized = false;
    pthread_mutex_unlock(&manager->lock);
    sandbox_pool_empty(manager->pool);
    reaper_finish(&manager->reaper);
}

void cordon_manager_free(cordon_manager *manager)
{
    if (!manager)
        return;
    cordon_manager_shutdown(manager);
    sandbox_pool_free(manager->pool);
    pthread_cond_destroy(&manager->run_ended);
    pthread_mutex_destroy(&manager->lock);
    cordon_config_free(manager->config);
    free(manager);
}

struct managed_run {
    struct one_shot run;
    cordon_manager *manager;
};

static void release(struct managed_run *managed, bool has_run)
{
    cordon_manager *manager = managed->manager;
    cordon_request *request = managed->run.exec.request;
    one_shot_free(&managed->run);
    reaper_add(&manager->reaper, &managed->run.own.instance.exiting);
    free(managed);

    pthread_mutex_lock(&manager->lock);
    cordon_request **entry = &manager->running;
    while (*entry != request)
        entry = &(*entry)->next_running;
    *entry = request->next_running;
    if (has_run)
        manager->is_initialized = true;
    pthread_cond_broadcast(&manager->run_ended);
    pthread_mutex_unlock(&manager->lock);
}

static cordon_result *finish(cordon_exec *handle, cordon_error **error)
{
    struct managed_run *managed = (struct managed_run *)handle;
    cordon_result *result = one_shot_finish(&managed->run, error);
    release(managed, result != NULL);
    return result;
}

static cordon_exec *start(cordon_manager *manager, const cordon_config *config, cordon_request *request,
                          bool may_use_loop, cordon_error **error)
{
    static const struct exec_calls calls = {exec_awaited, exec_step, finish};
    struct managed_run *managed = malloc(sizeof *managed);
    if (!managed) {
        error_set_no_memory(error);
        return NULL;
    }
    managed->manager = manager;
    exec_init(&managed->run.exec, &calls, &managed->run.own, request);
    pthread_mutex_lock(&manager->lock);
    request->next_running = manager->running;
    manager->running = request;
    pthread_mutex_unlock(&manager->lock);

    if (one_shot_start(&managed->run, config, config == manager->config ? manager->pool : NULL, may_use_loop, error))
        return &managed->run.exec.handle;
    release(managed, false);
    return NULL;
}

cordon_exec *cordon_run_start(cordon_manager *manager, cordon_request *request, cordon_error **error)
{
    return start(manager, manager->config, request, true, error);
}

cordon_result *manager_run(cordon_manager *manager, const cordon_config *config, cordon_request *request,
                           cordon_error **error)
{
    return cordon_exec_finish(start(manager, config, request, false, error), error);
}

cordon_result *cordon_run(cordon_manager *manager, cordon_request *request, cordon_error **error)
{
    return manager_run(manager, manager->config, request, error);
}

static cordon_result *execute(cordon_manager *manager, const char *shell_line, struct call_choices choices,
                              const char *const *env, cordon_error **error)
{
    cordon_request *request = cordon_request_new_shell(shell_line, error);
    if (!request)
        return NULL;
    request->choices = choices;
    for (; env && *env; env++)
        cordon_request_add_env(request, *env);
    cordon_result *result = cordon_run(manager, request, error);
    cordon_request_free(request);
    return result;
}

cordon_result *cordon_execute(cordon_manager *manager, const char *shell_line, const char *workspace,
                              const char *const *env, cordon_error **error)
{
    return execute(manager, shell_line, (struct call_choices){.workspace = workspace}, env, error);
}

cordon_result *cordon_build(cordon_manager *manager, const char *shell_line, const char *workspace,
                            const char *const *env, cordon_error **error)
{
    return execute(manager, shell_line, (struct call_choices){.workspace = workspace, .is_build = true}, env, error);
}

cordon_result *cordon_execute_with_policy(cordon_manager *manager, const char *shell_line, const char *workspace,
                                          const char *policy, const char *const *env, cordon_error **error)
{
    return execute(manager, shell_line, (struct call_choices){.workspace = workspace, .policy = policy}, env, error);
}

bool cordon_gc(cordon_manager *manager, size_t *removed, cordon_error **error)
{
    size_t count = 0;
    /* A project's policy says which cluster, but only the caller says that a cluster is to be swept. */
    const char *backend = cordon_config_get(manager->config, "backend");
    auto_config cordon_config *config =
        backend ? kube_options_adopt(manager->config) : cordon_config_copy(manager->config);
    auto_sandbox struct sandbox sandbox = {0};
    bool collected = config ? sandbox_resolve(&sandbox, config, &no_workspace, error) : fail_no_memory(error);
    if (collected) {
        const char *unused = kube_options_unused(&sandbox.arena, config, &sandbox.policy);
        if (unused)
            log_warning(&sandbox.log, "%s", unused);
        collected = inventory_collect(&sandbox.policy.caller, &sandbox.log, &count, error);
        collected &= sandbox_collect(&sandbox, &count, error);
        collected &= image_collect(&sandbox.policy.caller, &count, error);
    }
    if (removed)
        *removed = count;
    return collected;
}
