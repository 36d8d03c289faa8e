#include "policy/mirrors.h"

#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/mirror_filter.h"

#include <glob.h>

/*
 * apt's own folders are missing or read-only. It makes the missing parents of these only below Dir::State and
 * Dir::Cache. No user but the command's own exists for it to download as.
 */
static const char apt_config[] = "Dir::State \"/run/cordon/home/\";\n"
                                 "Dir::State::lists \".cache/apt/lists/\";\n"
                                 "Dir::State::status \"/var/lib/dpkg/status\";\n"
                                 "Dir::State::extended_states \"/var/lib/apt/extended_states\";\n"
                                 "Dir::Cache \"/run/cordon/home/\";\n"
                                 "Dir::Cache::archives \".cache/apt/archives/\";\n"
                                 "APT::Sandbox::User \"root\";\n";

static void gather_variables(const struct mirror_filter *filter, const struct caller *caller, json_object *patterns,
                             struct mirrors *mirrors)
{
    list_each (variable, &caller->environment) {
        const char *equals = strchr(*variable, '=');
        if (!equals[1])
            continue;
        const char *name = arena_copy_bytes(filter->arena, *variable, (size_t)(equals - *variable));
        for (size_t i = 0; i < json_length(patterns); i++)
            if (mirror_matches(json_object_get_string(json_object_array_get_idx(patterns, i)), name))
                variables_set(filter->arena, &mirrors->env, name, mirror_filter_value(filter, name, equals + 1));
    }
}

/* NULL if it starts with a variable that is not set. */
static const char *source_path(const struct mirror_filter *filter, const struct caller *caller, const char *source)
{
    if (source[0] == '/')
        return source;
    size_t length = strcspn(source, "/");
    const char *start = source[0] == '~'
                            ? filter->home
                            : caller_variable(caller, arena_copy_bytes(filter->arena, source + 1, length - 1));
    return start && start[0] == '/' ? arena_format(filter->arena, "%s%s", start, source + length) : NULL;
}

/* Copies from the first of the sources that has any settings. */
static bool gather_file(const struct mirror_filter *filter, const struct caller *caller, json_object *file,
                        struct mirrors *mirrors, cordon_error **error)
{
    json_object *sources = json_get(file, "sources");
    for (size_t i = 0; i < json_length(sources); i++) {
        const char *path = source_path(filter, caller, json_object_get_string(json_object_array_get_idx(sources, i)));
        auto_buffer struct buffer text = DOCUMENT_TEXT;
        if (!path || text_equal(path, "/dev/null") || access(path, R_OK) != 0)
            continue;
        if (!document_read(path, "config file", &text, error))
            return false;
        const char *content = mirror_filter_file(filter, file, buffer_text(&text));
        if (!content)
            continue;
        list_add(filter->arena, &mirrors->files, {json_get_text(file, "target"), content, path});
        if (json_get_text(file, "set"))
            variables_assign(filter->arena, &mirrors->env, json_get_text(file, "set"));
        break;
    }
    return true;
}

bool mirrors_gather(struct arena *arena, const struct caller *caller, json_object *table, json_object *manager,
                    struct mirrors *mirrors, cordon_error **error)
{
    struct mirror_filter filter = {arena, place_home(arena, caller), &mirrors->certificates};
    gather_variables(&filter, caller, json_get(table, "variables"), mirrors);
    gather_variables(&filter, caller, json_get(manager, "variables"), mirrors);
    if (!gather_file(&filter, caller, manager, mirrors, error))
        return false;
    json_object *more = json_get(manager, "more_files");
    for (size_t i = 0; i < json_length(more); i++)
        if (!gather_file(&filter, caller, json_object_array_get_idx(more, i), mirrors, error))
            return false;
    return arena_check(arena, error);
}

const char *mirrors_read_system(struct arena *arena, json_object *manager)
{
    const char *all = "";
    json_object *patterns = json_get(manager, "system_sources");
    for (size_t i = 0; i < json_length(patterns); i++) {
        glob_t found = {0};
        glob(json_object_get_string(json_object_array_get_idx(patterns, i)), 0, NULL, &found);
        for (size_t at = 0; at < found.gl_pathc; at++) {
            auto_buffer struct buffer text = DOCUMENT_TEXT;
            if (document_read(found.gl_pathv[at], "config file", &text, NULL))
                all = arena_format(arena, "%s%s\n", all, mirror_filter_text(arena, buffer_text(&text)));
        }
        globfree(&found);
    }
    return all;
}

const char *mirrors_read_apt_sources(struct arena *arena)
{
    auto_json json_object *table = document_built_in("packages", NULL);
    return mirrors_read_system(arena, json_get(json_get(table, "managers"), "apt"));
}

void mirrors_write(const struct mirrors *mirrors, bool *failed, json_object *entry)
{
    json_put_strings(failed, entry, "env", &mirrors->env);
    json_put_strings(failed, entry, "certificates", &mirrors->certificates);
    json_object *files = json_put_object(failed, entry, "files");
    list_each (file, &mirrors->files)
        json_put_text(failed, files, file->target, file->content);
}

static bool read_entry(struct arena *arena, const char *path, json_object *entry, struct mirrors *mirrors,
                       cordon_error **error)
{
    static const char *const keys[] = {"hosts", "env", "certificates", "files", NULL};
    struct strings env = {0};
    struct strings certificates = {0};
    if (!document_check_keys(entry, path, keys, error) ||
        !document_strings(arena, json_get(entry, "env"), arena_format(arena, "%s.env", path), &env, error) ||
        !document_strings(arena, json_get(entry, "certificates"), arena_format(arena, "%s.certificates", path),
                          &certificates, error))
        return false;
    list_each (assignment, &env) {
        if (!strchr(*assignment, '=') || **assignment == '=')
            return fail_with_hint(error, ERROR_INVALID, "write NAME=VALUE", "'%s.env' holds a bare word", path);
        variables_assign(arena, &mirrors->env, *assignment);
    }
    list_each (certificate, &certificates)
        strings_add_once(arena, &mirrors->certificates, path_join(arena, "/", *certificate));

    json_object *files = json_get(entry, "files");
    if (!files)
        return true;
    if (!json_object_is_type(files, json_type_object))
        return document_wrong_type(arena_format(arena, "%s.files", path), "an object of texts", files, error);
    json_object_iter file;
    json_object_object_foreachC(files, file)
    {
        if (!json_object_is_type(file.val, json_type_string))
            return document_wrong_type(arena_format(arena, "%s.files.%s", path, file.key), "text", file.val, error);
        list_add(arena, &mirrors->files,
                 {path_join(arena, "/", file.key), arena_copy(arena, json_object_get_string(file.val)), NULL});
    }
    return true;
}

bool mirrors_read(struct arena *arena, json_object *setup, struct mirrors *mirrors, cordon_error **error)
{
    static const char *const keys[] = {"added", "managers", NULL};
    json_object *managers = json_get(setup, "managers");
    if (setup && !document_check_keys(setup, "setup", keys, error))
        return false;
    if (!managers)
        return true;
    if (!json_object_is_type(managers, json_type_object))
        return document_wrong_type("setup.managers", "an object", managers, error);
    json_object_iter manager;
    json_object_object_foreachC(managers, manager)
    {
        if (!read_entry(arena, arena_format(arena, "setup.managers.%s", manager.key), manager.val, mirrors, error))
            return false;
        if (text_equal(manager.key, "apt")) {
            mirrors->has_apt = true;
            list_add(arena, &mirrors->files, {APT_CONFIG, apt_config, NULL});
            variables_set(arena, &mirrors->env, "APT_CONFIG", APT_CONFIG);
        }
    }
    return true;
}
