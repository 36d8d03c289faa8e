#include "policy/transfer.h"

#include "base/text.h"
#include "policy/config.h"
#include "policy/settings.h"
#include "policy/values.h"

static void pack_settings(const struct settings *list, struct frame *frame)
{
    frame_add_number(frame, list->count);
    list_each (setting, list) {
        frame_add_text(frame, setting->option->flag.name);
        frame_add_text(frame, setting->value);
    }
}

void config_pack(const cordon_config *config, struct frame *frame)
{
    frame_add_number(frame, (uint64_t)config->reaper_interval);
    frame_add_number(frame, (uint64_t)config->orphan_threshold);
    frame_add_number(frame, config->caller.has_environment);
    frame_add_strings(frame, &config->caller.environment);
    frame_add_text(frame, config->caller.directory ? config->caller.directory : "");
    frame_add_number(frame, config->caller.has_umask);
    frame_add_number(frame, config->caller.umask);
    pack_settings(&config->from_environment, frame);
    pack_settings(&config->from_caller, frame);
}

static bool unpack_settings(cordon_config *config, struct settings *list, struct frame *frame, cordon_error **error)
{
    for (uint64_t left = frame_number(frame); left > 0; left--) {
        const struct option *option = option_named(frame_text(frame), error);
        if (!option || !settings_add(config, list, option, frame_text(frame), error))
            return false;
    }
    return true;
}

static void unpack_caller(struct arena *arena, struct caller *caller, struct frame *frame)
{
    caller->has_environment = frame_number(frame) != 0;
    struct strings environment = {0};
    frame_strings(frame, arena, &environment);
    if (caller->has_environment)
        caller_set_environment(arena, caller, environment.items);
    const char *directory = frame_text(frame);
    caller->directory = directory[0] ? arena_copy(arena, directory) : NULL;
    caller->has_umask = frame_number(frame) != 0;
    caller->umask = (mode_t)frame_number(frame);
}

bool config_unpack(cordon_config *config, struct frame *frame, cordon_error **error)
{
    config->reaper_interval = (int64_t)frame_number(frame);
    config->orphan_threshold = (int64_t)frame_number(frame);
    unpack_caller(&config->arena, &config->caller, frame);
    return unpack_settings(config, &config->from_environment, frame, error) &&
           unpack_settings(config, &config->from_caller, frame, error) &&
           (frame_is_whole(frame) || fail(error, ERROR_PROTOCOL, "the configuration arrived incomplete"));
}

static bool is_passed(const struct strings *patterns, const char *variable)
{
    list_each (pattern, patterns) {
        size_t length = strcspn(*pattern, "*");
        if (strncmp(variable, *pattern, length) == 0 && ((*pattern)[length] || variable[length] == '='))
            return true;
    }
    return false;
}

bool config_variables(const cordon_config *config, struct arena *arena, struct strings *env, cordon_error **error)
{
    struct policy policy = {.caller = config_caller(config, arena)};
    auto_draft struct draft draft = {.arena = arena, .policy = &policy, .origin = ORIGIN_CALLER};
    list_each (setting, &config->from_caller) {
        if (setting->option->apply != apply_env && setting->option->apply != apply_env_file)
            continue;
        if (!policy.workspace)
            policy.workspace = draft.file_start = caller_directory(&policy.caller, error);
        if (!policy.workspace || !option_apply(&draft, setting->option, setting->value, error))
            return false;
    }
    list_each (variable, &policy.caller.environment)
        if (is_passed(&policy.pass_env, *variable))
            strings_add(arena, env, *variable);
    list_each (assignment, &policy.env)
        variables_assign(arena, env, *assignment);
    return arena_check(arena, error);
}
