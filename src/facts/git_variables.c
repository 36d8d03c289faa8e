/* git settings in the environment: GIT_CONFIG_COUNT, and GIT_CONFIG_PARAMETERS, which `git -c` sets for its children.
 */
#include "base/buffer.h"
#include "base/text.h"
#include "facts/git.h"

#include <stdlib.h>

#define SETTING_LIMIT 1024

/* The name goes through the config parser, which checks it and lowers its case. */
static void add_named(struct arena *arena, const char *name, const char *value, struct git_settings *settings)
{
    const char *first = strchr(name, '.');
    const char *last = strrchr(name, '.');
    if (!first)
        return;
    struct git_setting setting = {arena_copy_bytes(arena, name, (size_t)(first - name)), NULL, last + 1,
                                  .value = value};
    if (last > first)
        setting.subsection = arena_copy_bytes(arena, first + 1, (size_t)(last - first - 1));
    const char *text = git_config_format(arena, &(struct git_settings){&setting, 1, 1});
    git_config_parse(arena, text, strlen(text), settings);
}

/* Reads a word in the shell's single quotes, up to a space or an equals sign outside them. */
static const char *read_quoted(struct arena *arena, const char **at)
{
    auto_buffer struct buffer word = BUFFER_UP_TO(GIT_FILE_LIMIT);
    for (bool quoted = false; **at && (quoted || !strchr(" =", **at)); ++*at) {
        if (**at == '\'') {
            quoted = !quoted;
            continue;
        }
        *at += !quoted && **at == '\\' && (*at)[1];
        buffer_append(&word, *at, 1);
    }
    arena->failed |= word.failed;
    return arena_copy(arena, buffer_text(&word));
}

struct git_settings git_variable_settings(struct arena *arena, const struct caller *caller)
{
    struct git_settings settings = {0};
    const char *count = caller_variable(caller, "GIT_CONFIG_COUNT");
    for (unsigned long i = 0; count && i < strtoul(count, NULL, 10) && i < SETTING_LIMIT; i++) {
        const char *name = caller_variable(caller, arena_format(arena, "GIT_CONFIG_KEY_%lu", i));
        const char *value = caller_variable(caller, arena_format(arena, "GIT_CONFIG_VALUE_%lu", i));
        if (name)
            add_named(arena, name, value ? value : "", &settings);
    }
    for (const char *at = caller_variable(caller, "GIT_CONFIG_PARAMETERS"); at && *at; at += strspn(at, " =")) {
        const char *name = read_quoted(arena, &at);
        const char *value = strchr(name, '='); /* before git 2.31, one word held both */
        if (*at == '=') {
            at++;
            value = *at == '\'' ? read_quoted(arena, &at) : NULL;
        } else if (value) {
            name = arena_copy_bytes(arena, name, (size_t)(value++ - name));
        }
        add_named(arena, name, value, &settings);
    }
    return settings;
}

struct strings git_settings_as_variables(struct arena *arena, const struct git_settings *settings)
{
    struct strings variables = {0};
    for (size_t i = 0; i < settings->count; i++) {
        const struct git_setting *setting = &settings->items[i];
        const char *middle = setting->subsection ? arena_format(arena, "%s.", setting->subsection) : "";
        list_add(arena, &variables,
                 arena_format(arena, "GIT_CONFIG_KEY_%zu=%s.%s%s", i, setting->section, middle, setting->key));
        list_add(arena, &variables,
                 arena_format(arena, "GIT_CONFIG_VALUE_%zu=%s", i, setting->value ? setting->value : "true"));
    }
    if (settings->count)
        list_add(arena, &variables, arena_format(arena, "GIT_CONFIG_COUNT=%zu", settings->count));
    return variables;
}
