#include "code/servers_file.h"

#include "base/path.h"
#include "base/text.h"
#include "mcp/config.h"
#include "policy/document.h"
#include "policy/reach.h"
#include "policy/trust.h"

#include <sys/stat.h>

static bool is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

/* Whether what path resolves to depends on the content of folder. A path that cannot be followed counts. */
static bool depends_on(struct arena *arena, const char *path, const char *folder)
{
    const char *real = path_resolve(arena, folder);
    struct route route;
    real = real ? real : folder;
    return !reach_follow(arena, path, real, &route, NULL) || route.touches_workspace || text_equal(route.end, real);
}

static bool commands_can_change(struct arena *arena, const struct policy *policy, const char *path)
{
    if (!policy)
        return false;
    const char *real = path_resolve(arena, path);
    list_each (folder, &policy->protect)
        if (path_within(path, *folder) && real && (path_within(real, *folder) || !path_within(real, policy->workspace)))
            return false;
    list_each (folder, &policy->write)
        if (depends_on(arena, path, *folder))
            return true;
    return policy->access == WORKSPACE_READ_WRITE && depends_on(arena, path, policy->workspace);
}

/* The text that is compared with the trust store is the text that gets parsed. */
static bool check_trust(struct arena *arena, const char *path, const char *text, const struct policy *policy,
                        cordon_error **error)
{
    if (!policy || (!depends_on(arena, path, policy->workspace) && !commands_can_change(arena, policy, path)))
        return true;
    struct route route;
    const char *pinned = NULL;
    if (!reach_follow(arena, path, policy->workspace, &route, error) ||
        !reach_check_route(path, &route, policy->workspace, error) ||
        !trust_find(arena, &policy->caller, route.end, &pinned, error))
        return false;
    if (pinned && text_equal(pinned, text))
        return true;
    error_set(error, ERROR_DENIED, "%s, and its servers would run outside the sandbox",
              pinned ? "it has changed since it was trusted" : "it lies within the sandbox's reach, is not trusted");
    trust_hint(arena, route.end, error);
    return false;
}

static const char *find_program(struct arena *arena, const struct mcp_endpoint *endpoint)
{
    const char *name = endpoint->argv.items[0];
    const char *search = variables_get(&endpoint->env, "PATH");
    struct strings folders = {0};
    if (strchr(name, '/'))
        strings_add(arena, &folders, endpoint->folder);
    else
        strings_split(arena, &folders, search ? search : "/usr/local/bin:/usr/bin:/bin", ":");
    list_each (folder, &folders) {
        const char *path = (*folder)[0] == '/' ? path_join(arena, *folder, name) : "";
        if (is_file(path) && access(path, X_OK) == 0)
            return path;
    }
    return NULL;
}

static bool resolve_command(struct arena *arena, const struct policy *policy, struct mcp_endpoint *endpoint,
                            cordon_error **error)
{
    /* A variable such as NODE_OPTIONS makes a program load any code. */
    if (endpoint->env_file && commands_can_change(arena, policy, endpoint->env_file))
        return fail_with_hint(error, ERROR_DENIED, "move it elsewhere, or --protect it",
                              "its variables come from %s, which the sandbox's commands can change",
                              endpoint->env_file);
    const char *program = find_program(arena, endpoint);
    if (!program)
        return fail_with_hint(error, ERROR_NOT_FOUND,
                              "install it or give its whole path; its arguments belong in \"args\"",
                              "there is no program '%s'", endpoint->argv.items[0]);
    endpoint->argv.items[0] = program;
    const char *exposed = NULL;
    list_each (word, &endpoint->argv) {
        const char *path = path_join(arena, endpoint->folder, *word);
        if (is_file(path) && commands_can_change(arena, policy, path))
            exposed = path;
    }
    /* npx and python -m load code from the folder that they start in. */
    if (!exposed && commands_can_change(arena, policy, endpoint->folder)) {
        exposed = endpoint->names_folder ? endpoint->folder : NULL;
        endpoint->folder = "/";
    }
    return !exposed || fail_with_hint(error, ERROR_DENIED, "move it elsewhere, or --protect the folder that holds it",
                                      "it runs on the host from %s, which the sandbox's commands can change", exposed);
}

static bool read_text(struct arena *arena, const struct caller *caller, const char *path, const char *text,
                      const struct policy *policy, struct mcp_endpoints *endpoints, cordon_error **error)
{
    const char *current = caller->directory ? caller->directory : path_parent(arena, path);
    const struct mcp_config_place place = {path, policy ? policy->workspace : current};
    if (!check_trust(arena, path, text, policy, error) ||
        !mcp_endpoints_parse(arena, caller, text, &place, endpoints, error))
        return false;
    list_each (endpoint, endpoints) {
        if (!endpoint->url && !resolve_command(arena, policy, endpoint, error)) {
            error_prefix(error, "server '%s'", endpoint->name);
            return false;
        }
    }
    return arena_check(arena, error);
}

bool servers_file_read(struct arena *arena, const struct caller *caller, const char *path, const struct policy *policy,
                       struct mcp_endpoints *endpoints, cordon_error **error)
{
    const char *current = path[0] == '/' ? "/" : caller_directory(caller, error);
    const char *whole = current ? path_join(arena, current, path) : NULL;
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    if (!whole || !document_read(whole, "servers file", &text, error))
        return false;
    if (read_text(arena, caller, whole, buffer_text(&text), policy, endpoints, error))
        return true;
    error_prefix(error, "%s", path);
    return false;
}
