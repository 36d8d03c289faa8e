#include "policy/config.h"

#include "base/clock.h"
#include "base/memo.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/load.h"
#include "policy/settings.h"
#include "policy/trust.h"
#include "policy/values.h"
#include "policy/workspace.h"

cordon_config *cordon_config_new(void)
{
    cordon_config *config = calloc(1, sizeof *config);
    if (!config || !(config->login = memo_new())) {
        free(config);
        return NULL;
    }
    config->reaper_interval = 300 * SECOND;
    config->orphan_threshold = 600 * SECOND;
    return config;
}

static struct settings copy_settings(struct arena *arena, const struct settings *list)
{
    struct settings copy = {0};
    list_each (setting, list)
        list_add(arena, &copy, {setting->option, arena_copy(arena, setting->value)});
    return copy;
}

void config_copy_caller(cordon_config *to, const cordon_config *from)
{
    to->caller = from->caller;
    if (from->caller.has_environment)
        caller_set_environment(&to->arena, &to->caller, from->caller.environment.items);
    if (from->caller.directory)
        to->caller.directory = arena_copy(&to->arena, from->caller.directory);
}

cordon_config *cordon_config_copy(const cordon_config *config)
{
    cordon_config *copy = config && !config->arena.failed ? malloc(sizeof *copy) : NULL;
    if (!copy)
        return NULL;
    *copy = *config;
    memo_hold(copy->login);
    copy->arena = (struct arena){0};
    copy->from_environment = copy_settings(&copy->arena, &config->from_environment);
    copy->from_caller = copy_settings(&copy->arena, &config->from_caller);
    config_copy_caller(copy, config);
    if (copy->arena.failed)
        cordon_config_free(take(copy));
    return copy;
}

void cordon_config_free(cordon_config *config)
{
    if (!config)
        return;
    memo_release(config->login);
    arena_free(&config->arena);
    free(config);
}

/* Where a relative path would start if nothing more were set. */
static void start_checking(const cordon_config *config, struct draft *draft)
{
    const char *directory = cordon_config_get(config, "directory");
    const char *current = draft->policy->caller.directory;
    const char *start = current && directory ? draft_path(draft, current, directory, NULL) : current;
    draft->file_start = start ? start : "/";
}

bool settings_add(cordon_config *config, struct settings *list, const struct option *option, const char *value,
                  cordon_error **error)
{
    auto_arena struct arena scratch = {0};
    struct policy policy = {config_caller(config, &scratch), .workspace = "/"};
    auto_draft struct draft draft = {
        .arena = &scratch, .policy = &policy, .only_checks = true, .file_start = "/", .mount_start = "/"};
    if (option->apply == check_policy)
        start_checking(config, &draft);
    if (!option_apply(&draft, option, value, error))
        return false;

    bool is_on = false;
    if (option->shape == SHAPE_SWITCH && value_parse_switch(value, &is_on, NULL))
        value = is_on ? "true" : "false";
    list_add(&config->arena, list, {option, arena_copy(&config->arena, value)});
    return arena_check(&config->arena, error);
}

static bool check_arguments(const cordon_config *config, const char *text, cordon_error **error)
{
    return (config && text) ||
           fail_with_hint(error, ERROR_INVALID, "pass a configuration and a name", "an argument is NULL");
}

bool cordon_config_set(cordon_config *config, const char *option, const char *value, cordon_error **error)
{
    const struct option *known = check_arguments(config, option, error) ? option_named(option, error) : NULL;
    if (!known)
        return false;
    if (!value && known->flag.argument) {
        error_set(error, ERROR_INVALID, "--%s needs a value", option);
        error_hint(error, "write --%s %s", option, known->flag.argument);
        return false;
    }
    if (settings_add(config, &config->from_caller, known, value ? value : "true", error))
        return true;
    error_prefix(error, "--%s", option);
    return false;
}

bool cordon_config_load(cordon_config *config, const char *name_or_path, cordon_error **error)
{
    auto_arena struct arena scratch = {0};
    struct policy_source source;
    const char *text = NULL;
    if (!check_arguments(config, name_or_path, error))
        return false;
    struct policy policy = {.caller = config_caller(config, &scratch)};
    struct draft draft = {.arena = &scratch, .policy = &policy};
    start_checking(config, &draft);
    if (!load_identify(&draft, name_or_path, &source, error) ||
        (source.path && !load_check_file(&scratch, &policy.caller, source.path, &text, error)))
        return false;
    return cordon_config_set(config, "policy", source.path ? source.path : source.built_in, error);
}

static const char *last_value(const struct settings *list, const char *name)
{
    for (size_t i = list->count; i-- > 0;)
        if (text_equal(list->items[i].option->flag.name, name))
            return list->items[i].value;
    return NULL;
}

const char *cordon_config_get(const cordon_config *config, const char *option)
{
    if (!config || !option)
        return NULL;
    const char *value = last_value(&config->from_caller, option);
    return value ? value : last_value(&config->from_environment, option);
}

bool cordon_config_set_caller_environment(cordon_config *config, const char *const *environment, cordon_error **error)
{
    if (!config || !environment)
        return fail_with_hint(error, ERROR_INVALID, "pass a configuration and a list", "an argument is NULL");
    /* The entry is not quoted, since it may be a secret. */
    for (size_t i = 0; environment[i]; i++)
        if (!strchr(environment[i], '='))
            return fail_with_hint(error, ERROR_INVALID, "write NAME=VALUE", "entry %zu of the environment has no '='",
                                  i);
    caller_set_environment(&config->arena, &config->caller, environment);
    return arena_check(&config->arena, error);
}

bool cordon_config_set_caller_directory(cordon_config *config, const char *directory, cordon_error **error)
{
    if (!check_arguments(config, directory, error))
        return false;
    if (directory[0] != '/')
        return fail_with_hint(error, ERROR_INVALID, "give its full path", "the caller's directory '%s' is not absolute",
                              directory);
    const char *real = workspace_resolve_folder(&config->arena, directory, "caller's directory", "the call", error);
    if (real)
        config->caller.directory = real;
    return real && arena_check(&config->arena, error);
}

bool cordon_config_set_caller_umask(cordon_config *config, unsigned mask, cordon_error **error)
{
    if (!config || mask > 0777)
        return fail(error, ERROR_INVALID, "a configuration and a umask from 0 to 0777 are needed");
    config->caller.umask = mask;
    config->caller.has_umask = true;
    return true;
}

struct caller config_caller(const cordon_config *config, struct arena *arena)
{
    return caller_capture(arena, &config->caller);
}

void cordon_config_set_log(cordon_config *config, cordon_log_callback *callback, void *context)
{
    config->log.callback = callback;
    config->log.context = context;
}

void cordon_config_set_event_callback(cordon_config *config, cordon_event_callback *callback, void *context)
{
    config->log.on_event = callback;
    config->log.event_context = context;
}

void cordon_config_set_approval_callback(cordon_config *config, cordon_approval_callback *callback, void *context,
                                         uint32_t wait_ms)
{
    config->log.on_approval = callback;
    config->log.approval_context = context;
    config->log.approval_timeout = wait_ms ? earlier(wait_ms * MILLISECOND, 1800 * SECOND) : 60 * SECOND;
}

void cordon_config_set_progress(cordon_config *config, cordon_progress_callback *callback, void *context)
{
    config->log.progress = callback;
    config->log.progress_context = context;
}

void config_mark_named(cordon_config *config, const char *name)
{
    config->sandbox_name = name;
    config->is_named = true;
}

void config_mark_build(cordon_config *config)
{
    config->is_build = true;
}

void config_mark_served(cordon_config *config, struct served_choices choices)
{
    config->served = choices;
}

bool config_set_beneath(cordon_config *config, const char *option, const char *value, cordon_error **error)
{
    struct settings *list = &config->from_environment;
    const struct option *known = option_named(option, error);
    if (!known || !settings_add(config, list, known, value, error))
        return false;
    struct setting added = list->items[list->count - 1];
    memmove(list->items + 1, list->items, (list->count - 1) * sizeof added);
    list->items[0] = added;
    return true;
}

const struct log *config_log(const cordon_config *config)
{
    return &config->log;
}

uint16_t config_proxy_port(const cordon_config *config)
{
    const char *text = cordon_config_get(config, "proxy-port");
    uint64_t port = 0;
    return text && units_parse_number(text, 1, &port) && port ? (uint16_t)port : DEFAULT_PROXY_PORT;
}

bool cordon_trust(const char *path, cordon_error **error)
{
    if (!path || !path[0])
        return fail_with_hint(error, ERROR_INVALID, "run: cordon trust FILE", "no policy file is named");
    auto_arena struct arena arena = {0};
    const struct caller caller = caller_capture(&arena, NULL);
    const char *current = path[0] == '/' ? "/" : caller_directory(&caller, error);
    const char *named = current ? path_join(&arena, current, path) : NULL;
    const char *text = NULL;
    if (!named || !load_check_file(&arena, &caller, named, &text, error))
        return false;
    const char *folder = path_resolve(&arena, path_parent(&arena, named));
    const char *real = folder ? path_resolve(&arena, named) : NULL;
    if (!real)
        return fail_errno(error, "cannot follow %s", named);

    /* A cordon.json that is a link is loaded by default only if it was trusted under the name of the link. */
    const char *link = path_join(&arena, folder, path_name(named));
    return trust_pin(&arena, &caller, real, text, error) &&
           (text_equal(link, real) || trust_pin(&arena, &caller, link, text, error));
}
