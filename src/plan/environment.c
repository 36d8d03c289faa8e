/* The command's variables. In rising priority: defaults, the image's, patterns, cordon's own, named ones, placeholders.
 */
#include "base/buffer.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"
#include "policy/chain.h"

#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
#define LOOPBACK_NAMES "localhost,127.0.0.1,::1," INSIDE_HOSTNAME ",0.0.0.0"
/* A shorter secret could turn up in another value by chance. */
#define DISTINCT_SECRET_LENGTH 8

static const char *const of_terminal[] = {"TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "CLICOLOR*"};

/* These describe the caller's machine and habits, which the policy `container` leaves outside. */
static const char *const usual[] = {
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "CI",
    "CC",
    "CXX",
    "CPP",
    "FC",
    "AR",
    "AS",
    "LD",
    "NM",
    "RANLIB",
    "STRIP",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "FFLAGS",
    "LDFLAGS",
    "LDLIBS",
    "PKG_CONFIG_PATH",
    "CMAKE_BUILD_TYPE",
    "CMAKE_GENERATOR",
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "SOURCE_DATE_EPOCH",
    "RUSTFLAGS",
    "RUST_BACKTRACE",
    "CARGO_BUILD_JOBS",
    "GOFLAGS",
    "GOOS",
    "GOARCH",
    "CGO_ENABLED",
    "NODE_ENV",
    "PYTHONUNBUFFERED",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONHASHSEED",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_AUTHOR_DATE",
    "GIT_COMMITTER_DATE",
    "EMAIL",
    "GIT_DEFAULT_HASH",
    "GIT_DEFAULT_REF_FORMAT",
    "GIT_ATTR_NOSYSTEM",
    "GIT_ATTR_SOURCE",
    "GIT_NOTES_*",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_LFS_SKIP_SMUDGE",
};

static const char *const proxy_variables[] = {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY",
                                              "http_proxy", "https_proxy", "all_proxy"};

/* Each of these replaces a tool's store of roots, so the bundle holds the usual roots too. */
static const char *const bundle_variables[] = {
    "SSL_CERT_FILE",     "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT",
    "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",  "DENO_CERT",      "NIX_SSL_CERT_FILE",  "npm_config_cafile",
};

static const char *name_of(struct arena *arena, const char *assignment)
{
    return arena_copy_bytes(arena, assignment, strcspn(assignment, "="));
}

/* Replaces the image's value too. The list is made anew, since copies of a plan share it. */
static void set(struct planner *planner, const char *name, const char *value)
{
    struct plan *plan = planner->plan;
    variables_set(planner->arena, &plan->env, name, value);
    if (!strings_contain(&plan->image_wins, name))
        return;
    struct strings others = {0};
    list_each (other, &plan->image_wins)
        if (!text_equal(*other, name))
            list_add(planner->arena, &others, *other);
    plan->image_wins = others;
}

static void assign(struct planner *planner, const char *assignment)
{
    const char *equals = strchr(assignment, '=');
    if (equals)
        set(planner, name_of(planner->arena, assignment), equals + 1);
}

void plan_default_variable(struct planner *planner, const char *assignment)
{
    variables_assign(planner->arena, &planner->plan->env, assignment);
    if (planner->policy->image)
        strings_add_once(planner->arena, &planner->plan->image_wins, name_of(planner->arena, assignment));
}

static void pass(struct planner *planner, const char *pattern, void (*put)(struct planner *, const char *))
{
    size_t length = strcspn(pattern, "*");
    list_each (variable, &planner->facts->environment)
        if (strncmp(*variable, pattern, length) == 0 && (pattern[length] || (*variable)[length] == '='))
            put(planner, *variable);
}

static void pass_chosen(struct planner *planner, bool patterns)
{
    list_each (name, &planner->policy->pass_env)
        if (text_ends_with(*name, "*") == patterns)
            pass(planner, *name, assign);
}

/* --read may show one program of a folder. */
static bool holds_programs(const struct planner *planner, const char *folder)
{
    list_each (mount, &planner->plan->mounts) {
        const char *rest = mount->kind == MOUNT_BIND && !mount->is_folder ? path_below(mount->target, folder) : NULL;
        if (rest && !strchr(rest, '/'))
            return true;
    }
    return mount_shows_host(mount_covering(&planner->plan->mounts, folder));
}

/* Keeps the order of the caller's PATH, and drops the folders that the sandbox does not show. */
static void set_path(struct planner *planner)
{
    struct arena *arena = planner->arena;
    const char *outside = variables_get(&planner->facts->environment, "PATH");
    struct strings candidates = {0};
    strings_split(arena, &candidates, outside ? outside : "", ":");
    strings_split(arena, &candidates, SYSTEM_PATH, ":");

    struct strings kept = {0};
    const char *path = "";
    list_each (candidate, &candidates) {
        const char *folder = inside_path(planner, path_join(arena, "/", *candidate));
        if ((*candidate)[0] != '/' || strchr(folder, ':') || strings_contain(&kept, folder) ||
            !holds_programs(planner, folder))
            continue;
        list_add(arena, &kept, folder);
        path = arena_format(arena, "%s%s%s", path, path[0] ? ":" : "", folder);
    }
    /* cargo looks for its subcommands in CARGO_HOME/bin, which is the caller's then, and on PATH. */
    set(planner, "PATH", planner->cargo_home ? arena_format(arena, "%s:" INSIDE_CARGO "/bin", path) : path);
}

static void set_trust(struct planner *planner)
{
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++)
        set(planner, bundle_variables[i], INSIDE_CA_BUNDLE);
    set(planner, "NODE_EXTRA_CA_CERTS", INSIDE_CA);
}

static void set_network(struct planner *planner)
{
    if (!planner->plan->has_proxy)
        return;
    const char *url = arena_format(planner->arena, "http://127.0.0.1:%u", planner->policy->network.proxy_port);
    for (size_t i = 0; i < COUNT_OF(proxy_variables); i++)
        set(planner, proxy_variables[i], url);
    set(planner, "NO_PROXY", LOOPBACK_NAMES);
    set(planner, "no_proxy", LOOPBACK_NAMES);
    set(planner, "NODE_USE_ENV_PROXY", "1");
    if (planner->policy->network.ssh_agent)
        set(planner, "SSH_AUTH_SOCK", INSIDE_SSH_AGENT);
    if (planner->plan->intercepts)
        set_trust(planner);
}

/* The caller's own options are kept, and come last so that they win. */
static void set_java_trust(struct planner *planner)
{
    if (!planner->plan->intercepts)
        return;
    const char *own = variables_get(&planner->plan->env, "JAVA_TOOL_OPTIONS");
    set(planner, "JAVA_TOOL_OPTIONS",
        arena_format(planner->arena, "-Djavax.net.ssl.trustStore=" INSIDE_JAVA_TRUST "%s%s", own ? " " : "",
                     own ? own : ""));
}

/* Another variable may hold the same secret, as GH_TOKEN and GITHUB_TOKEN often do. */
static void replace_copies(struct planner *planner, const char *secret, const char *placeholder)
{
    list_each (variable, &planner->plan->env) {
        const char *rest = *variable + strcspn(*variable, "=");
        if (!strstr(rest, secret))
            continue;
        auto_buffer struct buffer clean = BUFFER_UP_TO(ARENA_LIMIT);
        buffer_append(&clean, *variable, (size_t)(rest - *variable));
        for (const char *found; (found = strstr(rest, secret)); rest = found + strlen(secret)) {
            buffer_append(&clean, rest, (size_t)(found - rest));
            buffer_append_text(&clean, placeholder);
        }
        planner->arena->failed |= !buffer_append_text(&clean, rest) || clean.failed;
        *variable = arena_copy(planner->arena, buffer_text(&clean));
    }
}

/* One placeholder stands for every part, since the proxy takes the client's signature away. */
static void set_aws_placeholders(struct planner *planner, const struct secret *secret, const char *placeholder)
{
    const char *token = variables_get(&planner->facts->environment, secret->token_variable);
    if (token && strlen(token) >= DISTINCT_SECRET_LENGTH)
        replace_copies(planner, token, placeholder);
    set(planner, secret->key_id_variable, placeholder);
}

static void set_placeholders(struct planner *planner)
{
    const struct secrets *secrets = &planner->policy->network.secrets;
    struct strings *placeholders = &planner->plan->placeholders;
    *placeholders = planner->facts->placeholders;
    for (size_t i = 0; i < secrets->count && i < placeholders->count; i++) {
        const char *name = secrets->items[i].variable;
        if (!name)
            continue;
        const char *value = variables_get(&planner->facts->environment, name);
        if (value && strlen(value) >= DISTINCT_SECRET_LENGTH)
            replace_copies(planner, value, placeholders->items[i]);
        set(planner, name, placeholders->items[i]);
        if (secrets->items[i].injection == INJECT_AWS_SIGV4)
            set_aws_placeholders(planner, &secrets->items[i], placeholders->items[i]);
    }
}

/* A variable that is passed through, such as npm_config_proxy, may repeat the upstream proxy's URL. */
static void drop_proxy_credentials(struct planner *planner, const char *url)
{
    struct hop hop;
    if (url && *url && hop_parse(planner->arena, url, &hop, NULL) && strchr(hop.user_info, ':'))
        replace_copies(planner, hop.user_info, "");
}

static void set_chosen(struct planner *planner)
{
    list_each (variable, &planner->policy->env)
        assign(planner, *variable);
}

/* The CA that a mirror needs is a matter of trust, which an image does not decide. */
static void set_mirrors(struct planner *planner)
{
    const struct mirrors *mirrors = &planner->policy->mirrors;
    if (planner->has_apt_config)
        set(planner, "APT_CONFIG", APT_CONFIG);
    list_each (variable, &mirrors->env) {
        if (planner->policy->writable_root && text_after(*variable, "APT_CONFIG="))
            continue;
        if (strings_contain(&mirrors->certificates, path_join(planner->arena, "/", strchr(*variable, '=') + 1)))
            assign(planner, plan_move_certificates(planner, *variable));
        else
            plan_default_variable(planner, *variable);
    }
}

/* An image's own HOME counts only where it can be written. */
static void set_account(struct planner *planner)
{
    const char *home = variables_get(&planner->facts->image.config.env, "HOME");
    home = planner->policy->writable_root && home && home[0] ? home : planner->home;
    set(planner, "HOME", planner->facts->home ? INSIDE_HOME : home);
    set(planner, "USER", planner->user_name);
    set(planner, "LOGNAME", planner->user_name);
}

static void unshare_variables(struct arena *arena, struct plan *plan)
{
    struct strings shared = plan->env;
    plan->env = (struct strings){0};
    list_each (variable, &shared)
        list_add(arena, &plan->env, *variable);
}

void plan_change_account_variables(struct planner *planner)
{
    static const char *const names[] = {"HOME", "USER", "LOGNAME"};
    struct strings before = planner->plan->env;
    unshare_variables(planner->arena, planner->plan);
    set_account(planner);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (variables_get(&planner->policy->env, names[i]))
            set(planner, names[i], variables_get(&before, names[i]));
}

void plan_environment(struct planner *planner)
{
    for (size_t i = 0; i < COUNT_OF(of_terminal); i++)
        pass(planner, of_terminal[i], plan_default_variable);
    for (size_t i = 0; i < COUNT_OF(usual) && !planner->policy->is_container; i++)
        pass(planner, usual[i], plan_default_variable);
    plan_sizing_variables(planner);
    if (!planner->policy->writable_root) /* private, of mode 0700, and gone with the sandbox */
        set(planner, "XDG_RUNTIME_DIR", planner->facts->home ? INSIDE_RUN_HOME : INSIDE_HOME);
    plan_toolchain_variables(planner);
    set_mirrors(planner);
    pass_chosen(planner, true);

    if (!planner->policy->image)
        set_path(planner);
    set_account(planner);
    if (planner->has_git_config)
        set(planner, "GIT_CONFIG_SYSTEM", INSIDE_GIT_CONFIG);
    list_each (variable, &planner->facts->git.variables)
        variables_assign(planner->arena, &planner->plan->env, *variable);
    set_network(planner);

    pass_chosen(planner, false);
    set_chosen(planner);
    set_java_trust(planner);
    plan_cache_variables(planner);
    plan_image_variables(planner);
    set_placeholders(planner);
    drop_proxy_credentials(planner, planner->policy->network.chain.plain);
    drop_proxy_credentials(planner, planner->policy->network.chain.secure);
}

/* The variable that allows full access is not inherited, so a nested cordon needs its own opt-in. */
void plan_host_environment(struct planner *planner)
{
    list_each (variable, &planner->facts->environment)
        if (!text_after(*variable, "SANDBOX_ALLOW_FULL_ACCESS="))
            list_add(planner->arena, &planner->plan->env, *variable);
    list_each (variable, &planner->policy->env)
        if (!text_after(*variable, "SANDBOX_ALLOW_FULL_ACCESS="))
            variables_assign(planner->arena, &planner->plan->env, *variable);
}

void plan_add_trust(struct arena *arena, struct plan *plan)
{
    if (plan->intercepts)
        return;
    plan->intercepts = true;
    unshare_variables(arena, plan);
    struct planner planner = {.arena = arena, .policy = plan->policy, .plan = plan};
    set_trust(&planner);
    set_java_trust(&planner);
}

void plan_add_variables(struct arena *arena, struct plan *plan, const struct facts *facts, const struct strings *added)
{
    if (added->count == 0)
        return;
    unshare_variables(arena, plan);
    struct planner planner = {.arena = arena, .policy = plan->policy, .facts = facts, .plan = plan};
    list_each (variable, added)
        if (!text_after(*variable, "SANDBOX_ALLOW_FULL_ACCESS="))
            assign(&planner, *variable);
    if (!plan->is_isolated)
        return;
    set_placeholders(&planner);
    drop_proxy_credentials(&planner, plan->policy->network.chain.plain);
    drop_proxy_credentials(&planner, plan->policy->network.chain.secure);
}
