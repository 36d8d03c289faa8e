#include "engine/address.h"

#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"

#include <sys/stat.h>

#define CONFIG_LIMIT ((size_t)1 << 20)

static const char *variable(const struct caller *caller, const char *name)
{
    const char *value = caller_variable(caller, name);
    return value && value[0] ? value : NULL;
}

/* $DOCKER_CONFIG, else ~/.docker, else NULL. */
static const char *docker_config_folder(struct arena *arena, const struct caller *caller)
{
    const char *chosen = variable(caller, "DOCKER_CONFIG");
    if (chosen)
        return path_resolve(arena, caller_path(arena, caller, chosen));
    const char *home = place_home(arena, caller);
    return home ? path_join(arena, home, ".docker") : NULL;
}

bool docker_config_read(struct arena *arena, const struct caller *caller, json_object **config, cordon_error **error)
{
    const char *folder = docker_config_folder(arena, caller);
    if (!folder)
        return true;
    const char *path = path_join(arena, folder, "config.json");
    auto_buffer struct buffer content = BUFFER_UP_TO(CONFIG_LIMIT);
    /* After `sudo docker login` the file is often root's, and the docker program carries on without it too. */
    if (!file_read(AT_FDCWD, path, &content))
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES || fail_errno(error, "cannot read %s", path);

    const char *text = text_after(buffer_text(&content), "\xef\xbb\xbf");
    text = text ? text : buffer_text(&content);
    if (!text[strspn(text, " \t\r\n")])
        return true;
    *config = json_parse(text, strlen(text));
    return json_object_is_type(*config, json_type_object) ||
           fail_with_hint(error, ERROR_INVALID, "mend the file, or set DOCKER_CONFIG to another folder",
                          "%s is not a JSON object", path);
}

/* Each context's folder is named by a hash of the name, which its file also holds in the clear. */
static const char *context_url(struct arena *arena, const struct caller *caller, const char *name,
                               const char **tls_folder)
{
    const char *folder = docker_config_folder(arena, caller);
    auto_dir DIR *dir = folder ? opendir(path_join(arena, folder, "contexts/meta")) : NULL;
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        auto_buffer struct buffer content = BUFFER_UP_TO(CONFIG_LIMIT);
        if (!file_read(dirfd(dir), arena_format(arena, "%s/meta.json", entry->d_name), &content))
            continue;
        auto_json json_object *context = json_parse(buffer_text(&content), content.length);
        const char *found = json_get_text(context, "Name");
        const char *url = json_get_text(json_get(json_get(context, "Endpoints"), "docker"), "Host");
        if (!found || !url || !text_equal(found, name))
            continue;
        const char *tls = arena_format(arena, "%s/contexts/tls/%s/docker", folder, entry->d_name);
        *tls_folder = access(tls, F_OK) == 0 || errno != ENOENT ? tls : NULL;
        return arena_copy(arena, url);
    }
    return NULL;
}

/* The first socket that the caller may use; failing that the first one there, so that the refusal can name it. */
static const char *usual_socket(struct arena *arena, const struct caller *caller)
{
    const char *home = place_home(arena, caller);
    const char *runtime = variable(caller, "XDG_RUNTIME_DIR");
    const char *own = arena_format(arena, "/run/user/%u", geteuid());
    const char *const places[][2] = {
        {"/var/run", "docker.sock"},     {home, ".docker/run/docker.sock"}, {home, ".colima/default/docker.sock"},
        {home, ".rd/docker.sock"},       {runtime, "docker.sock"},          {own, "docker.sock"},
        {runtime, "podman/podman.sock"}, {own, "podman/podman.sock"},       {"/run", "podman/podman.sock"},
    };
    const char *denied = NULL;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (!places[i][0] || places[i][0][0] != '/')
            continue;
        const char *path = path_join(arena, places[i][0], places[i][1]);
        struct stat status;
        if (stat(path, &status) != 0 || !S_ISSOCK(status.st_mode))
            continue;
        if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0)
            return path;
        denied = denied ? denied : path;
    }
    return denied;
}

/* Any of the three turns TLS on, and the engine's certificate is always verified. */
static const char *tls_folder_of_variables(struct arena *arena, const struct caller *caller)
{
    const char *chosen = variable(caller, "DOCKER_CERT_PATH");
    if (chosen || (!variable(caller, "DOCKER_TLS_VERIFY") && !variable(caller, "DOCKER_TLS")))
        return caller_path(arena, caller, chosen);
    const char *usual = docker_config_folder(arena, caller);
    return usual ? usual : "/nonexistent";
}

bool address_find(struct arena *arena, const struct caller *caller, struct engine_address *address,
                  cordon_error **error)
{
    const char *host = variable(caller, "DOCKER_HOST");
    if (host) {
        *address = (struct engine_address){arena_copy(arena, host), "DOCKER_HOST",
                                           tls_folder_of_variables(arena, caller), caller};
        return arena_check(arena, error);
    }

    auto_json json_object *config = NULL;
    const char *context = variable(caller, "DOCKER_CONTEXT");
    if (!context && !docker_config_read(arena, caller, &config, error))
        return false;
    context = context ? context : json_get_text(config, "currentContext");
    if (context && context[0] && !text_equal(context, "default")) {
        address->caller = caller;
        address->url = context_url(arena, caller, context, &address->tls_folder);
        address->origin = arena_format(arena, "the Docker context \"%s\"", context);
        if (!address->url)
            return fail_with_hint(error, ERROR_NOT_FOUND,
                                  "choose another with `docker context use`, or set DOCKER_HOST", "%s does not exist",
                                  address->origin);
    } else {
        const char *path = usual_socket(arena, caller);
        *address = (struct engine_address){path ? arena_format(arena, "unix://%s", path) : NULL, .caller = caller};
    }
    return arena_check(arena, error);
}
