#include "policy/config_ahead.h"

#include "base/text.h"
#include "base/units.h"
#include "policy/settings.h"

#include <ctype.h>

size_t config_pool_size(const cordon_config *config)
{
    const char *text = cordon_config_get(config, "pool");
    uint64_t size = 0;
    return text && units_parse_number(text, 1, &size) ? (size_t)size : 0;
}

/* A line of the same form, with other digits. */
static const char *renew_boot_id(struct arena *arena, const char *line)
{
    size_t size = strlen(line) + 1;
    char *own = arena_alloc(arena, size);
    arena->failed |= !own || !text_random(own, size);
    for (size_t i = 0; own && line[i]; i++)
        if (!isxdigit((unsigned char)line[i]))
            own[i] = line[i];
    return own;
}

cordon_config *config_freeze(const cordon_config *config, struct call_choices *call)
{
    cordon_config *copy = cordon_config_copy(config);
    if (!copy)
        return NULL;
    struct arena *arena = &copy->arena;
    struct served_choices *served = &copy->served;
    copy->caller = caller_capture(arena, &config->caller);
    const char **texts[] = {&call->workspace,   &call->directory,   &call->policy,
                            &call->user,        &served->image,     &served->home,
                            &served->hidden[0], &served->hidden[1], &served->empty_folder};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = *texts[i] ? arena_copy(arena, *texts[i]) : NULL;
    if (served->boot_id)
        served->boot_id = renew_boot_id(arena, served->boot_id);
    struct strings env = {0};
    list_each (variable, &call->env)
        strings_add(arena, &env, *variable);
    call->env = env;
    if (arena->failed)
        cordon_config_free(take(copy));
    return copy;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? text_equal(a, b) : a == b;
}

static bool same_settings(const struct settings *a, const struct settings *b)
{
    bool is_same = a->count == b->count;
    for (size_t i = 0; is_same && i < a->count; i++)
        is_same = a->items[i].option == b->items[i].option && text_equal(a->items[i].value, b->items[i].value);
    return is_same;
}

bool config_asks_same(const cordon_config *a, const struct call_choices *a_call, const cordon_config *b,
                      const struct call_choices *b_call)
{
    bool is_same = a_call->env.count == b_call->env.count;
    for (size_t i = 0; is_same && i < a_call->env.count; i++)
        is_same = text_equal(a_call->env.items[i], b_call->env.items[i]);
    return is_same && same_text(a_call->workspace, b_call->workspace) &&
           same_text(a_call->directory, b_call->directory) && same_text(a_call->policy, b_call->policy) &&
           same_text(a_call->user, b_call->user) && a_call->is_build == b_call->is_build &&
           same_text(a->served.image, b->served.image) && !a->served.home == !b->served.home &&
           same_settings(&a->from_caller, &b->from_caller) && same_settings(&a->from_environment, &b->from_environment);
}

const char *config_served_home(const cordon_config *config)
{
    return config->served.home;
}

void config_set_served_home(cordon_config *config, const char *folder)
{
    config->served.home = arena_copy(&config->arena, folder);
}
