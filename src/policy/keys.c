#include "policy/keys.h"

#include "policy/document.h"
#include "policy/nearest.h"
#include "policy/options.h"
#include "policy/secret.h"
#include "policy/variables.h"

static const char *const sections[] = {"filesystem", "network", "limits", "kubernetes"};
static const char *const heading_keys[] = {"version", "extends", "$schema"};

static bool is_among(const char *key, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_equal(key, words[i]))
            return true;
    return false;
}

static const struct option *find_option(const struct draft *draft, const char *path)
{
    const struct option *option;
    for (size_t i = 0; (option = option_at(i)); i++)
        if (option->key && text_equal(option->key, path))
            return !option->is_built_in_only || draft->origin == ORIGIN_BUILT_IN ? option : NULL;
    return NULL;
}

/* Last parts are compared, so that a key in the wrong section is pointed to the right one. */
static bool fail_unknown(const char *path, const char *key, cordon_error **error)
{
    struct nearest nearest = {.typed = key};
    for (size_t i = 0; i < COUNT_OF(heading_keys); i++)
        nearest_consider(&nearest, heading_keys[i]);
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        nearest_consider(&nearest, sections[i]);
    const char *best = nearest.word;
    const struct option *option;
    for (size_t i = 0; (option = option_at(i)); i++) {
        if (!option->key || option->is_built_in_only)
            continue;
        const char *dot = strchr(option->key, '.');
        const char *last = dot ? dot + 1 : option->key;
        nearest_consider(&nearest, last);
        if (nearest.word == last)
            best = option->key;
    }
    const char *dot = strchr(best, '.');
    error_set(error, ERROR_INVALID, "unknown key '%s'", path);
    if (dot && text_equal(best, path))
        error_hint(error, "write \"%s\" inside \"%.*s\": { }", dot + 1, (int)(dot - best), best);
    else if (nearest.is_close)
        error_hint(error, "did you mean '%s'?", best);
    else
        error_hint(error, "the manual's page of options lists the keys");
    return false;
}

static bool is_scalar(json_object *value)
{
    return value && !json_object_is_type(value, json_type_object) && !json_object_is_type(value, json_type_array);
}

static bool apply_text(struct draft *draft, const struct option *option, const char *text, cordon_error **error)
{
    if (option_apply(draft, option, text, error))
        return true;
    error_prefix(error, "%s", option->key);
    return false;
}

static bool apply_list(struct draft *draft, const struct option *option, json_object *value, cordon_error **error)
{
    struct strings items = {0};
    /* In a list of numbers, such as ports, the quotes may be left out. */
    for (size_t i = 0; option->most && i < json_length(value); i++) {
        json_object *item = json_object_array_get_idx(value, i);
        if (json_object_is_type(item, json_type_int) || json_object_is_type(item, json_type_double))
            json_object_array_put_idx(value, i, json_object_new_string(document_scalar(draft->arena, item)));
    }
    if (!document_strings(draft->arena, value, option->key, &items, error))
        return false;
    list_each (item, &items)
        if (!apply_text(draft, option, *item, error))
            return false;
    return true;
}

/* Only a variable that exists is taken for a mistake, so that a prompt or a pattern with a '$' passes in silence. */
static void warn_of_reference(struct draft *draft, const char *name, const char *value)
{
    for (const char *at = value; (at = strchr(at, '$'));) {
        at += 1 + (at[1] == '{');
        const char *other = arena_copy_bytes(draft->arena, at, strspn(at, VARIABLE_NAME_CHARACTERS));
        if (!text_equal(other, name) && !(other[0] && caller_variable(&draft->policy->caller, other)))
            continue;
        strings_add(draft->arena, &draft->policy->warnings,
                    arena_format(draft->arena,
                                 "%s: env.%s is taken as written, so $%s is not expanded; "
                                 "write the whole value, or let your shell expand it in -e %s=...",
                                 draft->file, name, other, name));
        return;
    }
}

static bool apply_variables(struct draft *draft, json_object *value, cordon_error **error)
{
    if (!json_object_is_type(value, json_type_object))
        return document_wrong_type("env", "an object such as {\"CI\": \"1\"}", value, error);
    json_object_iter member;
    json_object_object_foreachC(value, member)
    {
        if (!is_scalar(member.val))
            return document_wrong_type(arena_format(draft->arena, "env.%s", member.key), "a string", member.val, error);
        if (!variable_set(draft, member.key, json_object_get_string(member.val), error)) {
            error_prefix(error, "env");
            return false;
        }
        if (draft->file)
            warn_of_reference(draft, member.key, json_object_get_string(member.val));
    }
    return true;
}

static bool apply_secrets(struct draft *draft, json_object *value, cordon_error **error)
{
    if (!json_object_is_type(value, json_type_array))
        return document_wrong_type("secrets", "a list of entries", value, error);
    for (size_t i = 0; i < json_length(value); i++) {
        const char *path = arena_format(draft->arena, "secrets[%zu]", i);
        if (!secret_add_entry(draft, json_object_array_get_idx(value, i), path, error))
            return false;
    }
    return true;
}

static bool apply_value(struct draft *draft, const struct option *option, json_object *value, cordon_error **error)
{
    switch (option->shape) {
    case SHAPE_LIST:
        return apply_list(draft, option, value, error);
    case SHAPE_VARIABLES:
        return apply_variables(draft, value, error);
    case SHAPE_SECRETS:
        return apply_secrets(draft, value, error);
    case SHAPE_TEXT:
        if (!json_object_is_type(value, json_type_string))
            return document_wrong_type(option->key, "a string", value, error);
        break;
    case SHAPE_NUMBER:
    case SHAPE_SWITCH:
        if (!is_scalar(value))
            return document_wrong_type(
                option->key, option->shape == SHAPE_SWITCH ? "true or false" : "a number or a string", value, error);
        break;
    }
    return apply_text(draft, option, document_scalar(draft->arena, value), error);
}

/* null stands for a key that is left out. */
static bool apply_key(struct draft *draft, const char *path, const char *key, json_object *value, cordon_error **error)
{
    const struct option *option = strchr(key, '.') ? NULL : find_option(draft, path);
    if (!option)
        return fail_unknown(path, key, error);
    return !value || apply_value(draft, option, value, error);
}

static bool apply_section(struct draft *draft, const char *name, json_object *section, cordon_error **error)
{
    if (!json_object_is_type(section, json_type_object))
        return !section || document_wrong_type(name, "an object", section, error);
    json_object_iter member;
    json_object_object_foreachC(section, member)
    {
        if (!apply_key(draft, arena_format(draft->arena, "%s.%s", name, member.key), member.key, member.val, error))
            return false;
    }
    return true;
}

bool keys_apply(struct draft *draft, json_object *document, cordon_error **error)
{
    json_object_iter member;
    json_object_object_foreachC(document, member)
    {
        if (is_among(member.key, heading_keys, COUNT_OF(heading_keys)))
            continue;
        bool is_section = is_among(member.key, sections, COUNT_OF(sections));
        if (!(is_section ? apply_section(draft, member.key, member.val, error)
                         : apply_key(draft, member.key, member.key, member.val, error)))
            return false;
    }
    return true;
}
