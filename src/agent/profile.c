#include "agent/profile.h"

#include "base/path.h"
#include "base/places.h"
#include "policy/document.h"
#include "policy/nearest.h"
#include "policy/reach.h"
#include "policy/variables.h"

#include <fcntl.h>

#define PROFILE_NAME_LIMIT 48
#define PROFILE_COUNT_LIMIT 1024
#define NAME_START "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool is_name(const char *text)
{
    return text[0] && strchr(NAME_START, text[0]) && !text[strspn(text, NAME_START "-_")] &&
           strlen(text) <= PROFILE_NAME_LIMIT;
}

const char *profile_path(struct arena *arena, const struct caller *caller, const char *text)
{
    size_t length = strcspn(text, "/");
    const char *start = text[0] == '/'                  ? "/"
                        : text[0] == '~' && length == 1 ? place_home(arena, caller)
                        : text[0] == '$' ? caller_variable(caller, arena_copy_bytes(arena, text + 1, length - 1))
                                         : NULL;
    return start && start[0] == '/' ? path_join(arena, "/", arena_format(arena, "%s/%s", start, text + length)) : NULL;
}

/* One object of a profile. A key that is left out keeps the value of the profile that is extended. */
struct reader {
    struct arena *arena;
    json_object *object;
    const char *path; /* of the object, for errors */
    cordon_error **error;
};

static const char *path_of(const struct reader *reader, const char *key)
{
    return arena_format(reader->arena, "%s%s%s", reader->path, reader->path[0] ? "." : "", key);
}

static bool read_text(const struct reader *reader, const char *key, const char **text)
{
    json_object *value = json_get(reader->object, key);
    if (value && (!json_object_is_type(value, json_type_string) || !json_object_get_string_len(value)))
        return document_wrong_type(path_of(reader, key), "a string that is not empty", value, reader->error);
    if (value)
        *text = arena_copy(reader->arena, json_object_get_string(value));
    return true;
}

static bool read_list(const struct reader *reader, const char *key, struct strings *list)
{
    json_object *value = json_get(reader->object, key);
    return !value || document_strings(reader->arena, value, path_of(reader, key), list, reader->error);
}

static bool read_paths(const struct reader *reader, const char *key, struct strings *list)
{
    if (!read_list(reader, key, list))
        return false;
    list_each (text, list)
        if (**text != '/' && **text != '$' && !text_after(*text, "~/"))
            return fail_with_hint(reader->error, ERROR_INVALID, "start it with /, ~/ or $VARIABLE",
                                  "%s: the path '%s' is relative", path_of(reader, key), *text);
    return true;
}

static bool read_variables(const struct reader *reader, const char *key, struct strings *list)
{
    if (!read_list(reader, key, list))
        return false;
    /* The text is not quoted, since it may be a key itself. */
    list_each (text, list)
        if (!variable_name_is_valid(*text))
            return fail_with_hint(reader->error, ERROR_INVALID, "give names such as API_KEY, not their values",
                                  "'%s' holds something that is not the name of a variable", path_of(reader, key));
    return true;
}

static bool require(const struct reader *reader, const char *key, bool is_there)
{
    return is_there || fail_with_hint(reader->error, ERROR_INVALID, "the manual's page on agents describes profiles",
                                      "'%s' is missing", path_of(reader, key));
}

static bool read_provider(const struct reader *reader, struct profile *profile)
{
    static const char *const keys[] = {"keys", "url", "url_variables", "with_key", "with_url", NULL};
    struct provider provider = {0};
    if (!document_check_keys(reader->object, reader->path, keys, reader->error) ||
        !read_variables(reader, "keys", &provider.keys) ||
        !read_variables(reader, "url_variables", &provider.url_variables) || !read_text(reader, "url", &provider.url) ||
        !read_list(reader, "with_key", &provider.with_key) || !read_list(reader, "with_url", &provider.with_url) ||
        !require(reader, "url", provider.url != NULL))
        return false;
    list_add(reader->arena, &profile->providers, provider);
    return true;
}

static bool read_offer(const struct reader *reader, struct profile *profile)
{
    static const char *const keys[] = {"from", "to", "endings", "keep", NULL};
    struct offer offer = {0};
    if (!document_check_keys(reader->object, reader->path, keys, reader->error) ||
        !read_paths(reader, "from", &offer.from) || !read_text(reader, "to", &offer.to) ||
        !read_list(reader, "endings", &offer.endings) || !read_list(reader, "keep", &offer.keep) ||
        !require(reader, "from", offer.from.count > 0) || !require(reader, "to", offer.to != NULL))
        return false;
    if (strchr("/~$", offer.to[0]) || strstr(arena_format(reader->arena, "/%s/", offer.to), "/../"))
        return fail_with_hint(reader->error, ERROR_INVALID, "write it from the agent's home, such as .agent/rules.md",
                              "%s: '%s' is not a relative path below the home", path_of(reader, "to"), offer.to);
    list_add(reader->arena, &profile->offers, offer);
    return true;
}

static bool read_entries(const struct reader *reader, const char *key, struct profile *profile,
                         bool (*read_entry)(const struct reader *, struct profile *))
{
    json_object *list = json_get(reader->object, key);
    if (list && !json_object_is_type(list, json_type_array))
        return document_wrong_type(key, "a list of entries", list, reader->error);
    for (size_t i = 0; i < json_length(list); i++) {
        struct reader entry = {reader->arena, json_object_array_get_idx(list, i),
                               arena_format(reader->arena, "%s[%zu]", key, i), reader->error};
        if (!read_entry(&entry, profile))
            return false;
    }
    return true;
}

/* As in a policy file: {"NAME": "VALUE"}. */
static bool read_env(const struct reader *reader, struct strings *env)
{
    json_object *object = json_get(reader->object, "env");
    if (!json_object_is_type(object, json_type_object))
        return !object ||
               document_wrong_type(path_of(reader, "env"), "an object such as {\"CI\": \"1\"}", object, reader->error);
    json_object_iter member;
    json_object_object_foreachC(object, member)
    {
        if (!member.val || json_object_is_type(member.val, json_type_object) ||
            json_object_is_type(member.val, json_type_array))
            return document_wrong_type(path_of(reader, arena_format(reader->arena, "env.%s", member.key)), "a string",
                                       member.val, reader->error);
        variables_set(reader->arena, env, member.key, json_object_get_string(member.val));
    }
    return true;
}

static bool read_without_sandbox(const struct reader *parent, struct profile *profile)
{
    static const char *const keys[] = {"arguments", "env", NULL};
    struct reader reader = {parent->arena, json_get(parent->object, "without_sandbox"), "without_sandbox",
                            parent->error};
    return !reader.object || (document_check_keys(reader.object, reader.path, keys, reader.error) &&
                              read_list(&reader, "arguments", &profile->unsandboxed_arguments) &&
                              read_env(&reader, &profile->unsandboxed_env));
}

static bool read_port(const struct reader *reader, uint16_t *port)
{
    json_object *value = json_get(reader->object, "login_port");
    int64_t number = json_object_get_int64(value);
    if (value && (number < 1 || number > UINT16_MAX))
        return document_wrong_type("login_port", "a port from 1 to 65535", value, reader->error);
    if (value)
        *port = (uint16_t)number;
    return true;
}

static bool read_outside(const struct reader *reader, const char **way)
{
    return read_text(reader, "outside", way) &&
           (!*way || text_equal(*way, OUTSIDE_SHELL_PREFIX) || text_equal(*way, OUTSIDE_EXEC_SERVER) ||
            document_wrong_type("outside", "\"" OUTSIDE_SHELL_PREFIX "\" or \"" OUTSIDE_EXEC_SERVER "\"",
                                json_get(reader->object, "outside"), reader->error));
}

static bool read_profile(struct arena *arena, json_object *object, struct profile *profile, cordon_error **error)
{
    // clang-format off
    static const char *const keys[] = {
        "version", "extends", "title", "program", "install", "places", "wheel", "markers", "config_folders", "read",
        "hosts", "env", "pass_env", "arguments", "providers", "subscription_prefixes", "login_port", "without_sandbox",
        "private", "offer", "outside", NULL};
    // clang-format on
    const struct reader *reader = &(struct reader){arena, object, "", error};
    return document_check_keys(object, "", keys, error) && read_text(reader, "title", &profile->title) &&
           read_text(reader, "program", &profile->program) && read_text(reader, "install", &profile->install) &&
           read_text(reader, "wheel", &profile->wheel) && read_paths(reader, "places", &profile->places) &&
           read_list(reader, "markers", &profile->markers) &&
           read_paths(reader, "config_folders", &profile->config_folders) &&
           read_paths(reader, "read", &profile->read) && read_list(reader, "hosts", &profile->hosts) &&
           read_env(reader, &profile->env) && read_list(reader, "pass_env", &profile->pass_env) &&
           read_list(reader, "arguments", &profile->arguments) &&
           read_list(reader, "subscription_prefixes", &profile->subscription_prefixes) &&
           read_list(reader, "private", &profile->private_paths) && read_port(reader, &profile->login_port) &&
           read_without_sandbox(reader, profile) && read_outside(reader, &profile->outside) &&
           read_entries(reader, "providers", profile, read_provider) &&
           read_entries(reader, "offer", profile, read_offer) && require(reader, "program", profile->program != NULL);
}

static const char *user_folder(struct arena *arena, const struct caller *caller)
{
    const char *config = place_config(arena, caller);
    return config ? path_join(arena, config, "agents") : NULL;
}

bool profile_names(struct arena *arena, const struct caller *caller, struct strings *names, cordon_error **error)
{
    auto_json json_object *table = document_built_in("agents", error);
    if (!table)
        return false;
    json_object_iter member;
    json_object_object_foreachC(json_get(table, "agents"), member)
    {
        strings_add(arena, names, member.key);
    }
    const char *folder = user_folder(arena, caller);
    auto_free struct dirent **entries = NULL;
    int count = folder ? scandir(folder, &entries, NULL, alphasort) : 0;
    for (int i = 0; i < count; i++) {
        auto_free struct dirent *entry = entries[i];
        const char *name = arena_copy_bytes(arena, entry->d_name, strcspn(entry->d_name, "."));
        if (names->count < PROFILE_COUNT_LIMIT && is_name(name) && text_equal(entry->d_name + strlen(name), ".json"))
            strings_add_once(arena, names, name);
    }
    return arena_check(arena, error);
}

static bool fail_unknown(struct arena *arena, const struct caller *caller, const char *name, cordon_error **error)
{
    struct strings names = {0};
    if (!profile_names(arena, caller, &names, error))
        return false;
    struct nearest nearest = {.typed = name};
    list_each (known, &names)
        nearest_consider(&nearest, *known);
    const char *folder = user_folder(arena, caller);
    error_set(error, ERROR_NOT_FOUND, "there is no agent profile '%s'", name);
    if (nearest.is_close)
        error_hint(error, "did you mean %s?", nearest.word);
    else
        error_hint(error, "'cordon agent --list' shows the profiles; your own go in %s/NAME.json",
                   folder ? folder : "~/.config/cordon/agents");
    return false;
}

static bool read_own(struct arena *arena, const char *workspace, json_object *built_ins, struct profile *profile,
                     cordon_error **error)
{
    struct route route = {profile->file, false};
    if (workspace && !reach_follow(arena, profile->file, workspace, &route, error))
        return false;
    if (route.touches_workspace)
        return fail_with_hint(error, ERROR_DENIED, "keep a copy outside the workspace, where no agent can change it",
                              "a profile may not come from the workspace %s", workspace);
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    if (!document_read(route.end, "agent profile", &text, error))
        return false;
    auto_json json_object *document = document_parse(buffer_text(&text), error);
    const char *base = NULL;
    if (!document || !read_text(&(struct reader){arena, document, "", error}, "extends", &base))
        return false;
    if (base && !json_get(built_ins, base))
        return fail_with_hint(error, ERROR_INVALID, "'cordon agent --list' shows the profiles",
                              "extends: '%s' is not a built-in profile", base);
    return (!base || read_profile(arena, json_get(built_ins, base), profile, error)) &&
           read_profile(arena, document, profile, error);
}

bool profile_load(struct arena *arena, const struct caller *caller, const char *workspace, const char *name,
                  struct profile *profile, cordon_error **error)
{
    *profile = (struct profile){.name = arena_copy(arena, name), .title = arena_copy(arena, name)};
    auto_json json_object *table = document_built_in("agents", error);
    if (!table)
        return false;
    json_object *built_ins = json_get(table, "agents");
    const char *folder = is_name(name) ? user_folder(arena, caller) : NULL;
    const char *file = folder ? arena_format(arena, "%s/%s.json", folder, name) : NULL;
    if (file && faccessat(AT_FDCWD, file, F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
        profile->file = file;
        if (read_own(arena, workspace, built_ins, profile, error))
            return arena_check(arena, error);
        error_prefix(error, "%s", file);
        return false;
    }
    if (!json_get(built_ins, name))
        return fail_unknown(arena, caller, name, error);
    return read_profile(arena, json_get(built_ins, name), profile, error) && arena_check(arena, error);
}
