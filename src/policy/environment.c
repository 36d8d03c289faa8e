#include "policy/environment.h"

#include "base/text.h"
#include "base/units.h"
#include "policy/config.h"
#include "policy/settings.h"
#include "policy/values.h"

#define BLANKS " \t\r\n"

static bool read_text(cordon_config *config, const struct variable *variable, const char *value, cordon_error **error)
{
    const struct option *option = option_named(variable->option, error);
    return option && settings_add(config, &config->from_environment, option, value, error);
}

static bool check_number(const char *value, cordon_error **error)
{
    uint64_t thousandths = 0;
    return units_parse_number(value, 1000, &thousandths) ||
           fail_with_hint(error, ERROR_INVALID, "write plain digits: the variable's name gives the unit",
                          "'%s' is not a number", value);
}

static bool read_amount(cordon_config *config, const struct variable *variable, const char *value, cordon_error **error)
{
    return check_number(value, error) &&
           read_text(config, variable, arena_format(&config->arena, "%s%s", value, variable->unit), error);
}

static bool read_seconds(cordon_config *config, const struct variable *variable, const char *value,
                         cordon_error **error)
{
    return check_number(value, error) && units_parse_time(value, (void *)((char *)config + variable->field), error);
}

static bool read_auto_pull(cordon_config *config, const struct variable *variable, const char *value,
                           cordon_error **error)
{
    bool pulls = false;
    return value_parse_switch(value, &pulls, error) && read_text(config, variable, pulls ? "missing" : "never", error);
}

static bool read_rules(cordon_config *config, const struct variable *variable, const char *value, cordon_error **error)
{
    struct strings rules = {0};
    rules_split(&config->arena, &rules, value);
    list_each (rule, &rules)
        if (!read_text(config, variable, *rule, error))
            return false;
    return true;
}

static const struct variable variables[] = {
    {"SANDBOX_ENABLED", read_text, .option = "enabled"},
    {"SANDBOX_POLICY", read_text, .option = "policy"},
    {"SANDBOX_ALLOW_FULL_ACCESS", read_text, .option = "allow-full-access"},
    {"SANDBOX_TIMEOUT_SECS", read_amount, .option = "timeout", .unit = "s"},
    {"SANDBOX_MEMORY_LIMIT_MB", read_amount, .option = "memory", .unit = "M"},
    {"SANDBOX_CPU_SHARES", read_text, .option = "cpu-shares"},
    {"SANDBOX_IMAGE", read_text, .option = "image"},
    {"SANDBOX_AUTO_PULL", read_auto_pull, .option = "pull"},
    {"SANDBOX_EXTRA_DOMAINS", read_rules, .option = "allow"},
    {"SANDBOX_REAPER_INTERVAL_SECS", read_seconds, .field = offsetof(cordon_config, reaper_interval),
     .help = "how often runs look for what killed runs left behind (default: 300)"},
    {"SANDBOX_ORPHAN_THRESHOLD_SECS", read_seconds, .field = offsetof(cordon_config, orphan_threshold),
     .help = "how old such a leftover must be before it is removed (default: 600)"},
};

const struct variable *environment_variable_at(size_t index)
{
    return index < COUNT_OF(variables) ? &variables[index] : NULL;
}

/* A file of exports that was saved on Windows leaves a carriage return on each value. */
static const char *trimmed(struct arena *arena, const char *text)
{
    text += strspn(text, BLANKS);
    size_t length = strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1]))
        length--;
    return arena_copy_bytes(arena, text, length);
}

bool cordon_config_read_environment(cordon_config *config, cordon_error **error)
{
    if (!config)
        return fail_with_hint(error, ERROR_INVALID, "pass a configuration", "an argument is NULL");
    auto_arena struct arena scratch = {0};
    const struct caller caller = config_caller(config, &scratch);
    cordon_config before = *config;
    config->from_environment = (struct settings){0};
    for (const struct variable *variable = variables; variable < variables + COUNT_OF(variables); variable++) {
        const char *value = caller_variable(&caller, variable->name);
        value = value ? trimmed(&config->arena, value) : "";
        if (value[0] && !variable->read(config, variable, value, error)) {
            error_prefix(error, "%s", variable->name);
            before.arena = config->arena;
            *config = before;
            return false;
        }
    }
    return arena_check(&scratch, error) && arena_check(&config->arena, error);
}
