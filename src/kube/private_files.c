#include "kube/private_files.h"

#include "base/file.h"
#include "base/path.h"
#include "kube/config_files.h"
#include "kube/yaml.h"
#include "policy/trust.h"

static void hide(struct arena *arena, const char *path, struct facts *facts)
{
    if (!path)
        return;
    struct location found = locate(arena, "/", path);
    if (found.kind == LOCATION_FILE)
        list_add(arena, &facts->secret_files, found);
}

static bool is_pinned(struct arena *arena, const struct caller *caller, const char *path)
{
    const char *real = path_resolve(arena, path);
    const char *pinned = NULL;
    return real && trust_find(arena, caller, real, &pinned, NULL) && pinned;
}

void kube_hide_private_files(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    const struct strings paths = kube_files_named(arena, &policy->caller);
    list_each (path, &paths) {
        if (!facts->features.uses_kubeconfig && !is_pinned(arena, &policy->caller, *path))
            continue;
        hide(arena, *path, facts);
        auto_buffer struct buffer bytes = BUFFER_UP_TO(YAML_SIZE_LIMIT);
        auto_json json_object *top =
            file_read(AT_FDCWD, *path, &bytes) ? yaml_parse(*path, buffer_text(&bytes), bytes.length, NULL) : NULL;
        json_object *users = json_get(top, "users");
        for (size_t i = 0; i < json_length(users); i++) {
            const struct kube_entry user = {json_get(json_object_array_get_idx(users, i), "user"), *path};
            hide(arena, kube_entry_path(arena, &user, "client-key"), facts);
            hide(arena, kube_entry_path(arena, &user, "tokenFile"), facts);
        }
    }
}
