#include "kube/config_files.h"

#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "kube/yaml.h"
#include "policy/document.h"
#include "policy/reach.h"
#include "policy/trust.h"

struct strings kube_files_named(struct arena *arena, const struct caller *caller)
{
    struct strings named = {0};
    struct strings paths = {0};
    const char *list = caller_variable(caller, "KUBECONFIG");
    const char *home = place_home(arena, caller);
    if (list && *list)
        strings_split(arena, &named, list, ":");
    else if (home)
        strings_add(arena, &named, path_join(arena, home, ".kube/config"));
    list_each (name, &named)
        if (!text_equal(*name, "/dev/null"))
            strings_add_once(arena, &paths, path_join(arena, "/", caller_path(arena, caller, *name)));
    return paths;
}

/* The text that is compared with the trust store is the text that gets parsed. */
static bool check_trust(struct arena *arena, const struct caller *caller, const struct strings *exposed,
                        const char *path, const char *text, cordon_error **error)
{
    list_each (folder, exposed) {
        struct route route;
        const char *pinned = NULL;
        if (!reach_follow(arena, path, *folder, &route, error))
            return false;
        if (!route.touches_workspace && !path_within(route.end, *folder))
            continue;
        if (!reach_check_route(path, &route, *folder, error) || !trust_find(arena, caller, route.end, &pinned, error))
            return false;
        if (pinned && text_equal(pinned, text))
            continue;
        error_set(error, ERROR_DENIED,
                  "the kubeconfig %s %s; it chooses where the workspace is sent, and can run programs on this machine",
                  path,
                  pinned ? "has changed since it was trusted" : "lies within the sandbox's reach and is not trusted");
        trust_hint(arena, route.end, error);
        return false;
    }
    return true;
}

bool kube_files_read(struct arena *arena, const struct caller *caller, const struct strings *exposed,
                     struct kube_files *files, cordon_error **error)
{
    const struct strings paths = kube_files_named(arena, caller);
    list_each (path, &paths) {
        auto_buffer struct buffer bytes = BUFFER_UP_TO(YAML_SIZE_LIMIT);
        auto_buffer struct buffer text = BUFFER_UP_TO(2 * YAML_SIZE_LIMIT);
        if (!file_read(AT_FDCWD, *path, &bytes)) {
            if (errno == ENOENT || errno == ENOTDIR)
                continue;
            error_set_errno(error, "cannot read the kubeconfig %s", *path);
            error_hint(error, "KUBECONFIG must name regular files that you can read, of at most %zu MiB",
                       YAML_SIZE_LIMIT >> 20);
            return false;
        }
        if (!document_decode(buffer_text(&bytes), bytes.length, &text, error)) {
            error_prefix(error, "%s", *path);
            return false;
        }
        if (!check_trust(arena, caller, exposed, *path, buffer_text(&text), error))
            return false;
        json_object *top = yaml_parse(*path, buffer_text(&text), text.length, error);
        if (!top)
            return false;
        size_t count = files->count;
        list_add(arena, files, (struct kube_file){*path, top});
        if (files->count == count)
            json_object_put(top);
    }
    return arena_check(arena, error);
}

void kube_files_free(struct kube_files *files)
{
    list_each (file, files)
        json_object_put(file->top);
    *files = (struct kube_files){0};
}

const char *kube_field(json_object *fields, const char *key)
{
    json_object *value = json_get(fields, key);
    if (!value || json_object_is_type(value, json_type_object) || json_object_is_type(value, json_type_array))
        return NULL;
    const char *text = json_object_get_string(value);
    return text && *text ? text : NULL;
}

struct kube_entry kube_files_find(const struct kube_files *files, const char *kind, const char *name)
{
    char plural[sizeof "clusters"];
    text_format(plural, sizeof plural, "%ss", kind);
    list_each (file, files) {
        json_object *entries = json_get(file->top, plural);
        for (size_t i = 0; name && i < json_length(entries); i++) {
            json_object *entry = json_object_array_get_idx(entries, i);
            const char *own = kube_field(entry, "name");
            if (own && text_equal(own, name))
                return (struct kube_entry){json_get(entry, kind), file->path};
        }
    }
    return (struct kube_entry){0};
}

const char *kube_entry_path(struct arena *arena, const struct kube_entry *entry, const char *key)
{
    const char *name = kube_field(entry->fields, key);
    return name ? path_join(arena, path_parent(arena, entry->file), name) : NULL;
}
