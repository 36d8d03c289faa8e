#include "kube/config.h"

#include "base/base64.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "engine/url.h"
#include "kube/config_files.h"
#include "policy/document.h"
#include "policy/host_program.h"
#include "policy/reach.h"

#define ACCOUNT_FOLDER "/var/run/secrets/kubernetes.io/serviceaccount"
#define NAMESPACE_LIMIT 63

struct loader {
    struct arena *arena;
    const struct caller *caller;
    struct strings exposed;
    struct kube_config *config;
    cordon_error **error;
};

static const char *field_copy(const struct loader *loader, json_object *fields, const char *key)
{
    const char *text = kube_field(fields, key);
    return text ? arena_copy(loader->arena, text) : NULL;
}

static const char *variable(const struct caller *caller, const char *name)
{
    const char *value = caller_variable(caller, name);
    return value && *value ? value : NULL;
}

/* A command could have planted a link in the workspace, to have another file sent as a token. */
static bool check_links(const struct loader *loader, const char *path)
{
    list_each (folder, &loader->exposed) {
        struct route route;
        if (!reach_follow(loader->arena, path, *folder, &route, loader->error) ||
            !reach_check_route(path, &route, *folder, loader->error))
            return false;
    }
    return true;
}

static bool read_file(const struct loader *loader, const char *kind, const char *path, const char **out)
{
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    if (!check_links(loader, path) || !document_read(path, kind, &text, loader->error))
        return false;
    *out = arena_copy(loader->arena, buffer_text(&text));
    return true;
}

/* From KEY-data, else from the file that KEY names. */
static bool read_pem(const struct loader *loader, const struct kube_entry *entry, const char *key, const char **out)
{
    const char *data = kube_field(entry->fields, arena_format(loader->arena, "%s-data", key));
    const char *path = kube_entry_path(loader->arena, entry, key);
    if (!data && !path)
        return true;
    if (data) {
        char *packed = arena_alloc(loader->arena, strlen(data) + 1);
        for (char *end = packed; packed && *data; data++)
            if (!strchr(" \t\r\n", *data))
                *end++ = *data;
        *out = packed ? base64_decode(loader->arena, packed) : NULL;
    } else if (!read_file(loader, key, path, out)) {
        return false;
    }
    return (*out && strstr(*out, "-----BEGIN ")) || fail(loader->error, ERROR_INVALID, "%s%s in %s is not PEM%s", key,
                                                         data ? "-data" : "", entry->file, data ? " in base64" : "");
}

static bool read_cluster(const struct loader *loader, const struct kube_entry *cluster)
{
    struct kube_config *config = loader->config;
    const char *server = kube_field(cluster->fields, "server");
    if (!server)
        return fail(loader->error, ERROR_INVALID, "its cluster in %s has no server", cluster->file);
    size_t length = strlen(server);
    while (length > 0 && server[length - 1] == '/')
        length--;
    config->server =
        arena_format(loader->arena, "%s%.*s", strstr(server, "://") ? "" : "https://", (int)length, server);
    config->server_name = field_copy(loader, cluster->fields, "tls-server-name");
    config->proxy = field_copy(loader, cluster->fields, "proxy-url");
    config->skips_verification = json_get_bool(cluster->fields, "insecure-skip-tls-verify");
    if (!read_pem(loader, cluster, "certificate-authority", &config->authority))
        return false;
    return !config->authority || !config->skips_verification ||
           fail_with_hint(loader->error, ERROR_INVALID, "remove insecure-skip-tls-verify",
                          "its cluster in %s has both a certificate authority and insecure-skip-tls-verify",
                          cluster->file);
}

/* The value of KUBERNETES_EXEC_INFO. */
static const char *plugin_info(const struct loader *loader, json_object *exec, const struct kube_entry *cluster)
{
    const struct kube_config *config = loader->config;
    bool failed = false;
    auto_json json_object *info = json_object_new_object();
    json_put_text(&failed, info, "kind", "ExecCredential");
    json_put_text(&failed, info, "apiVersion", config->plugin.api_version);
    json_object *spec = json_put_object(&failed, info, "spec");
    json_put_bool(&failed, spec, "interactive", false);
    if (json_get_bool(exec, "provideClusterInfo")) {
        json_object *about = json_put_object(&failed, spec, "cluster");
        json_put_text(&failed, about, "server", config->server);
        if (config->server_name)
            json_put_text(&failed, about, "tls-server-name", config->server_name);
        if (config->proxy)
            json_put_text(&failed, about, "proxy-url", config->proxy);
        if (config->authority)
            json_put_text(&failed, about, "certificate-authority-data",
                          base64_encode(loader->arena, config->authority));
        if (config->skips_verification)
            json_put_bool(&failed, about, "insecure-skip-tls-verify", true);
        json_object *extensions = json_get(cluster->fields, "extensions");
        for (size_t i = 0; i < json_length(extensions); i++) {
            json_object *each = json_object_array_get_idx(extensions, i);
            const char *name = kube_field(each, "name");
            if (name && text_equal(name, "client.authentication.k8s.io/exec") && json_get(each, "extension"))
                json_put(&failed, about, "config", json_object_get(json_get(each, "extension")));
        }
    }
    const char *text = failed ? NULL : json_text(info);
    return text ? arena_copy(loader->arena, text) : NULL;
}

static bool read_plugin(const struct loader *loader, const struct kube_entry *user, const struct kube_entry *cluster)
{
    struct arena *arena = loader->arena;
    struct kube_plugin *plugin = &loader->config->plugin;
    const struct kube_entry exec = {json_get(user->fields, "exec"), user->file};
    const char *command = kube_field(exec.fields, "command");
    const char *mode = kube_field(exec.fields, "interactiveMode");
    plugin->api_version = field_copy(loader, exec.fields, "apiVersion");
    plugin->install_hint = field_copy(loader, exec.fields, "installHint");
    plugin->needs_terminal = mode && text_equal(mode, "Always");
    plugin->exposed = loader->exposed;
    if (!command || !plugin->api_version)
        return fail(loader->error, ERROR_INVALID, "its user's exec in %s needs a command and an apiVersion",
                    user->file);
    strings_add(arena, &plugin->command, strchr(command, '/') ? kube_entry_path(arena, &exec, "command") : command);
    json_object *arguments = json_get(exec.fields, "args");
    for (size_t i = 0; i < json_length(arguments); i++) {
        const char *argument = json_object_get_string(json_object_array_get_idx(arguments, i));
        strings_add(arena, &plugin->command, argument ? argument : "");
    }
    plugin->environment = host_program_environment(arena, loader->caller, &loader->exposed);
    json_object *variables = json_get(exec.fields, "env");
    for (size_t i = 0; i < json_length(variables); i++) {
        const char *name = kube_field(json_object_array_get_idx(variables, i), "name");
        const char *value = kube_field(json_object_array_get_idx(variables, i), "value");
        if (name)
            variables_set(arena, &plugin->environment, name, value ? value : "");
    }
    const char *info = plugin_info(loader, exec.fields, cluster);
    if (info)
        variables_set(arena, &plugin->environment, "KUBERNETES_EXEC_INFO", info);
    return info || fail_no_memory(loader->error);
}

/* values is one text, a list or NULL. */
static bool impersonate(const struct loader *loader, const char *header, json_object *values)
{
    bool is_list = json_object_is_type(values, json_type_array);
    for (size_t i = 0; i < (is_list ? json_length(values) : 1); i++) {
        const char *value = json_object_get_string(is_list ? json_object_array_get_idx(values, i) : values);
        if (value && strpbrk(value, "\r\n"))
            return fail(loader->error, ERROR_INVALID, "a name that its user impersonates holds a line break");
        if (value && *value)
            strings_add(loader->arena, &loader->config->impersonation,
                        arena_format(loader->arena, "Impersonate-%s: %s", header, value));
    }
    return true;
}

static bool read_impersonation(const struct loader *loader, json_object *user)
{
    json_object *extra = json_get(user, "as-user-extra");
    if (json_object_is_type(extra, json_type_object)) {
        json_object_object_foreach (extra, key, values) {
            if (!impersonate(loader, arena_format(loader->arena, "Extra-%s", url_escape(loader->arena, key, "")),
                             values))
                return false;
        }
    }
    return impersonate(loader, "User", json_get(user, "as")) && impersonate(loader, "Uid", json_get(user, "as-uid")) &&
           impersonate(loader, "Group", json_get(user, "as-groups"));
}

static bool read_user(const struct loader *loader, const struct kube_entry *user, const struct kube_entry *cluster)
{
    struct kube_config *config = loader->config;
    if (!read_impersonation(loader, user->fields))
        return false;
    /* Like kubectl, cordon sends no credentials without TLS. */
    if (strncasecmp(config->server, "https://", strlen("https://")) != 0)
        return true;
    config->token = field_copy(loader, user->fields, "token");
    config->token_file = kube_entry_path(loader->arena, user, "tokenFile");
    if ((config->token_file && !check_links(loader, config->token_file)) ||
        !read_pem(loader, user, "client-certificate", &config->certificate) ||
        !read_pem(loader, user, "client-key", &config->key))
        return false;
    if (config->certificate && !config->key)
        return fail(loader->error, ERROR_INVALID, "its user in %s has a client certificate and no key", user->file);
    if (config->token || config->token_file || config->certificate)
        return true;
    if (json_get(user->fields, "exec"))
        return read_plugin(loader, user, cluster);
    if (json_get(user->fields, "auth-provider") || kube_field(user->fields, "password"))
        return fail_with_hint(loader->error, ERROR_UNSUPPORTED, "use an exec plug-in, a token or a client certificate",
                              "its user in %s has only an auth-provider or a password, which cordon does not use",
                              user->file);
    return true;
}

static bool read_context(const struct loader *loader, const struct kube_files *files, const char *name)
{
    const struct kube_entry context = kube_files_find(files, "context", name);
    const char *cluster_name = kube_field(context.fields, "cluster");
    const char *user_name = kube_field(context.fields, "user");
    const struct kube_entry cluster = kube_files_find(files, "cluster", cluster_name);
    const struct kube_entry user = kube_files_find(files, "user", user_name);
    loader->config->origin = arena_format(loader->arena, "the context '%s'", name);
    loader->config->context = arena_copy(loader->arena, name);
    loader->config->namespace = field_copy(loader, context.fields, "namespace");
    if (!context.file)
        return fail_with_hint(loader->error, ERROR_NOT_FOUND,
                              "pass --kube-context with one that `kubectl config get-contexts` lists",
                              "no kubeconfig has the context '%s'", name);
    if (!cluster.file)
        error_set(loader->error, ERROR_INVALID, "no kubeconfig has its cluster '%s'", cluster_name ? cluster_name : "");
    else if (user_name && !user.file)
        error_set(loader->error, ERROR_INVALID, "no kubeconfig has its user '%s'", user_name);
    else if (read_cluster(loader, &cluster) && read_user(loader, &user, &cluster))
        return true;
    error_prefix(loader->error, "%s", loader->config->origin);
    error_hint(loader->error, "mend %s, or choose another with --kube-context", loader->config->origin);
    return false;
}

static bool read_account(const struct loader *loader, const char *host, const char *port)
{
    struct kube_config *config = loader->config;
    config->origin = "the pod's service account";
    config->server = arena_format(loader->arena, strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host, port);
    config->token_file = ACCOUNT_FOLDER "/token";
    config->namespace = variable(loader->caller, "POD_NAMESPACE");
    if (access(config->token_file, F_OK) != 0)
        return fail_with_hint(loader->error, ERROR_NOT_FOUND,
                              "set automountServiceAccountToken: true in this pod, or set KUBECONFIG",
                              "there is no kubeconfig, and this pod has no service account token");
    const char *own = NULL;
    if (!config->namespace && read_file(loader, "namespace file", ACCOUNT_FOLDER "/namespace", &own))
        config->namespace = arena_copy_bytes(loader->arena, own, strcspn(own, " \n"));
    return config->namespace &&
           read_file(loader, "certificate authority", ACCOUNT_FOLDER "/ca.crt", &config->authority);
}

static bool choose(const struct loader *loader, const struct kube_files *files, const char *context)
{
    list_each (file, files)
        context = context && *context ? context : kube_field(file->top, "current-context");
    if (context && *context)
        return read_context(loader, files, context);
    const char *host = variable(loader->caller, "KUBERNETES_SERVICE_HOST");
    const char *port = variable(loader->caller, "KUBERNETES_SERVICE_PORT");
    if (host && port)
        return read_account(loader, host, port);
    if (files->count)
        return fail_with_hint(loader->error, ERROR_INVALID, "pass --kube-context, or run `kubectl config use-context`",
                              "the kubeconfig %s has no current-context", files->items[0].path);
    const char *named = variable(loader->caller, "KUBECONFIG");
    return fail_with_hint(loader->error, ERROR_UNAVAILABLE, "set KUBECONFIG to the file that describes your cluster",
                          "there is no kubeconfig at %s", named ? named : "~/.kube/config");
}

static bool check_namespace(const char *name, cordon_error **error)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return (!name[length] && length > 0 && length <= NAMESPACE_LIMIT && name[0] != '-' && name[length - 1] != '-') ||
           fail_with_hint(error, ERROR_INVALID,
                          "a namespace has at most 63 lower-case letters, digits and inner hyphens",
                          "'%s' is not the name of a namespace", name);
}

bool kube_config_load(struct arena *arena, const struct kube_choice *choice, struct kube_config *config,
                      cordon_error **error)
{
    *config = (struct kube_config){0};
    struct loader loader = {arena, choice->caller, {0}, config, error};
    const struct policy reach = {.workspace = choice->workspace,
                                 .write = choice->writable ? *choice->writable : (struct strings){0}};
    loader.exposed = host_exposed_folders(arena, &reach);
    __attribute__((cleanup(kube_files_free))) struct kube_files files = {0};
    if (!kube_files_read(arena, choice->caller, &loader.exposed, &files, error) ||
        !choose(&loader, &files, choice->context))
        return false;
    if (choice->namespace && *choice->namespace)
        config->namespace = choice->namespace;
    if (!config->namespace)
        config->namespace = "default";
    return arena_check(arena, error) && check_namespace(config->namespace, error);
}
