/* Setting up: the handle with its tools and limits, and programs. */
#include "code/code.h"

#include "base/clock.h"
#include "base/text.h"
#include "code/handles.h"

#include <sys/eventfd.h>

static bool require(bool is_given, cordon_error **error)
{
    return is_given || fail_with_hint(error, ERROR_INVALID, "see cordon.h", "an argument is NULL");
}

/* The default policy's limits are meant for commands. Those that the caller chose also bound the workers. */
static void keep_chosen_limits(cordon_code *code, const cordon_config *config)
{
    struct limits *limits = &code->machine.limits;
    if (!cordon_config_get(config, "policy")) {
        limits->memory = cordon_config_get(config, "memory") ? limits->memory : 0;
        limits->tmp_size = cordon_config_get(config, "tmp-size") ? limits->tmp_size : 0;
    }
    /* A worker has one CPU at most, so a time-out also bounds its CPU time. */
    const int64_t times[] = {limits->timeout, limits->cpu_time};
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        uint64_t milliseconds = (uint64_t)((times[i] + MILLISECOND - 1) / MILLISECOND);
        if (milliseconds > 0 && milliseconds < code->settings.timeout_ms)
            code->settings.timeout_ms = milliseconds;
    }
    if (cordon_config_get(config, "max-output") && limits->max_output > 0 &&
        limits->max_output < code->settings.max_output_size)
        code->settings.max_output_size = limits->max_output;
}

/* Workers get their own configuration, so that the caller's grants do not apply to them. */
static bool set_up(cordon_code *code, const cordon_config *config, cordon_error **error)
{
    static const char *const places[] = {"workspace", "directory"};
    const struct call_choices *call = cordon_config_get(config, "policy") ? &(struct call_choices){0} : &no_workspace;
    if (!config_resolve(config, call, &code->machine_arena, &code->machine, error))
        return false;
    if (!code->machine.enabled)
        return fail_with_hint(error, ERROR_DISABLED, "set SANDBOX_ENABLED=true, or unset it",
                              "sandbox is disabled, so nothing runs");
    keep_chosen_limits(code, config);
    if (!(code->worker_config = cordon_config_new()))
        return fail_no_memory(error);
    config_copy_caller(code->worker_config, config);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *value = cordon_config_get(config, places[i]);
        if (value && !cordon_config_set(code->worker_config, places[i], value, error))
            return false;
    }
    struct worker_recipe recipe = {code->worker_config, &code->machine, code->settings, .interpreter = ""};
    for (; recipe.language < LANGUAGE_COUNT; recipe.language++)
        if (!pool_open(&code->pools[recipe.language], &recipe, error))
            return false;
    return true;
}

cordon_code *cordon_code_new(const cordon_config *config, cordon_error **error)
{
    if (!require(config, error))
        return NULL;
    cordon_code *code = malloc(sizeof *code);
    if (!code) {
        error_set_no_memory(error);
        return NULL;
    }
    *code = (cordon_code){.log = *config_log(config),
                          .thread_pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER},
                          .stash.lock = PTHREAD_MUTEX_INITIALIZER,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .settings = code_settings_default()};
    if (set_up(code, config, error))
        return code;
    cordon_code_free(code);
    return NULL;
}

bool cordon_code_set(cordon_code *code, const char *option, const char *value, cordon_error **error)
{
    if (!require(code && option && value, error))
        return false;
    pthread_mutex_lock(&code->lock);
    bool is_set = code_settings_set(&code->settings, option, value, error);
    for (size_t i = 0; i < LANGUAGE_COUNT; i++)
        pool_change(&code->pools[i], &code->settings);
    pthread_mutex_unlock(&code->lock);
    return is_set;
}

static bool add(cordon_code *code, struct catalog_tool tool, const char *description, const char *schema,
                cordon_error **error)
{
    if (!require(code && tool.callback, error))
        return false;
    pthread_mutex_lock(&code->lock);
    bool is_added = catalog_add(&code->catalog, &code->arena, tool, description, schema, error);
    pthread_mutex_unlock(&code->lock);
    return is_added;
}

bool cordon_code_add_tool(cordon_code *code, const char *server, const char *tool, const char *description,
                          const char *input_schema_json, cordon_call_callback *callback, void *context,
                          cordon_error **error)
{
    return require(tool, error) && add(code, (struct catalog_tool){server, tool, NULL, callback, context}, description,
                                       input_schema_json, error);
}

bool cordon_code_add_resources(cordon_code *code, const char *server, cordon_call_callback *callback, void *context,
                               cordon_error **error)
{
    return add(code, (struct catalog_tool){server, NULL, NULL, callback, context}, NULL, NULL, error);
}

bool cordon_code_set_group(cordon_code *code, const char *server, const char *group, bool is_strict,
                           cordon_error **error)
{
    if (!require(code, error))
        return false;
    pthread_mutex_lock(&code->lock);
    bool is_set = catalog_set_group(&code->catalog, &code->arena, server, group, is_strict, error);
    pthread_mutex_unlock(&code->lock);
    return is_set;
}

void code_own(cordon_code *code, void (*release)(void *), void *context)
{
    pthread_mutex_lock(&code->lock);
    list_add(&code->arena, &code->owned, {release, context});
    pthread_mutex_unlock(&code->lock);
}

void cordon_code_free(cordon_code *code)
{
    if (!code)
        return;
    for (size_t i = 0; i < LANGUAGE_COUNT; i++)
        pool_close(&code->pools[i], &code->log);
    thread_pool_close(&code->thread_pool);
    for (size_t i = code->owned.count; i-- > 0;)
        code->owned.items[i].release(code->owned.items[i].context);
    stash_free(&code->stash);
    cordon_config_free(code->worker_config);
    arena_free(&code->arena);
    arena_free(&code->machine_arena);
    free(code);
}

static bool check_source(const char *source, cordon_error **error)
{
    size_t length = strlen(source);
    for (size_t at = 0, step; at < length; at += step)
        if ((step = text_character_length(source + at, length - at)) == 0)
            return fail_with_hint(error, ERROR_INVALID, "save it as UTF-8", "byte %zu of the program is not UTF-8",
                                  at + 1);
    return true;
}

cordon_program *cordon_program_new(const char *language, const char *source, cordon_error **error)
{
    if (!require(language && source, error) || !check_source(source, error))
        return NULL;
    bool is_js = strcasecmp(language, "js") == 0 || strcasecmp(language, "javascript") == 0;
    if (!is_js && strcasecmp(language, "python") != 0 && strcasecmp(language, "py") != 0) {
        error_set(error, ERROR_INVALID, "unknown language '%s'", language);
        error_hint(error, "choose js or python");
        return NULL;
    }
    const char *past_mark = text_after(source, "\xef\xbb\xbf");
    source = past_mark ? past_mark : source;
    size_t size = strlen(source) + 1;
    auto_close int cancel_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    cordon_program *program = cancel_fd < 0 ? NULL : malloc(sizeof *program + size);
    if (!program) {
        error_set_errno(error, "cannot make a program");
        return NULL;
    }
    *program = (cordon_program){.language = is_js ? LANGUAGE_JS : LANGUAGE_PYTHON, .cancel_fd = take_fd(&cancel_fd)};
    memcpy(program->source, source, size);
    return program;
}

void cordon_program_set_search(cordon_program *program, bool is_search)
{
    program->is_search = is_search;
}

void cordon_program_cancel(cordon_program *program)
{
    int saved = errno;
    program->is_cancelled = true;
    eventfd_write(program->cancel_fd, 1);
    errno = saved;
}

void cordon_program_free(cordon_program *program)
{
    if (program)
        close_fd(&program->cancel_fd);
    free(program);
}
