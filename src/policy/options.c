#include "policy/options.h"

#include "policy/image_options.h"
#include "policy/nearest.h"
#include "policy/permissions.h"
#include "policy/publish.h"
#include "policy/values.h"

#define FIELD(name) .field = offsetof(struct policy, name)
#define FLAG(name, argument, section, help) .flag = {name, argument, section, help, 0}

/*
 * Those with a flag come first, in the order of --help. A help text ends with its default under the policy readonly,
 * as " (default: ...)". cli/option_scope.c has the defaults that differ for a subcommand.
 */
// clang-format off
static const struct option options[] = {
    {FLAG("policy", "NAME|FILE", "Policy", "readonly, workspace-write, container, full-access, plugin, or a file (default: readonly)"),
     .apply = check_policy},
    {FLAG("permit", "NAME", "Policy", "grant network, filesystem, gpu, audio, video or memory-large; no-NAME revokes"),
     .key = "permissions", .shape = SHAPE_LIST, .apply = apply_permit},
    {FLAG("trust-policy", NULL, "Policy", "treat policy files in the workspace as trusted, for this run"),
     .shape = SHAPE_SWITCH},
    {FLAG("allow-full-access", NULL, "Policy", "the second opt-in that full-access needs to run on the host"),
     .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(allow_full_access)},
    {FLAG("strict", NULL, "Policy", "refuse to run if a limit is only supervised, or unsupported"),
     .key = "strict", .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(strict)},
    {FLAG("allow-namespaces", NULL, "Policy", "let a program with its own sandbox, such as Chromium, make namespaces"),
     .key = "allow_namespaces", .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(allow_namespaces),
     .deed = "allow namespaces"},
    {FLAG("allow-nested", NULL, "Policy", "let bubblewrap and its like work inside; gives up Landlock"),
     .key = "allow_nested", .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(allow_nested),
     .deed = "allow nested sandboxes"},
    {FLAG("no-defaults", NULL, "Policy", "ignore the \"defaults\" in your config"), .shape = SHAPE_SWITCH},
    {FLAG("audit", "FILE", "Policy", "append a JSON line for each run, connection, denial and use of a secret")},
    {FLAG("enabled", NULL, "Policy", "when false, every run is refused (default: true)"),
     .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(enabled)},

    {.flag = {"directory", "DIR", "Files", "the working directory; with an image, it may be a folder of the image (default: the current one)", 'C'},
     .apply = check_folder},
    {FLAG("workspace", "DIR", "Files", "the project's folder (default: its git repository, or the directory)"),
     .apply = check_folder},
    {FLAG("mount-at", "PATH", "Files", "show the workspace at this path, not its own"),
     .key = "filesystem.mount_at", .apply = apply_mount_at},
    {FLAG("read", "PATH", "Files", "also show this path, read-only"),
     .key = "filesystem.read", .shape = SHAPE_LIST, .apply = apply_read},
    {FLAG("write", "PATH", "Files", "also let the command write this path"),
     .key = "filesystem.write", .shape = SHAPE_LIST, .apply = apply_write},
    {FLAG("hide", "PATH", "Files", "make this path unreadable; a glob such as '**/.env*' or @secrets works too; '!GLOB' is an exception"),
     .key = "filesystem.hide", .shape = SHAPE_LIST, .apply = apply_restriction, FIELD(hide)},
    {FLAG("protect", "PATH", "Files", "keep this path, or what this glob matches, read-only"),
     .key = "filesystem.protect", .shape = SHAPE_LIST, .apply = apply_restriction, FIELD(protect)},
    {FLAG("stage", "NAME", "Files", "the workspace looks writable, but changes wait in this stage"),
     .apply = apply_stage},
    {FLAG("atomic", NULL, "Files", "stage the changes, and apply them only if the command exits with 0"),
     .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(atomic)},
    {FLAG("home", "NAME", "Files", "keep HOME between runs, in cordon's state under this name"),
     .key = "filesystem.home", .apply = apply_home, .deed = "use a home that lasts"},
    {FLAG("private", "PATH", "Files", "keep what the command saves at this path of the workspace in its --home; a folder ends in /"),
     .key = "filesystem.private", .shape = SHAPE_LIST, .apply = apply_private, .deed = "keep files in a home"},
    {FLAG("no-cache", NULL, "Files", "start with empty package and compiler caches, and keep none"),
     .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(no_cache)},

    {FLAG("allow", "RULE", "Network", "allow [METHOD ]HOST[:PORT][/PATH], a CIDR range or an @group"),
     .key = "network.allow", .shape = SHAPE_LIST, .apply = apply_allow},
    {FLAG("deny", "RULE", "Network", "deny what this rule matches, even if it is allowed"),
     .key = "network.deny", .shape = SHAPE_LIST, .apply = apply_deny},
    {FLAG("ask", NULL, "Network", "make a host that no rule names wait a minute for cordon allow"),
     .key = "network.ask", .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(network.asks)},
    {FLAG("no-network", NULL, "Network", "no network at all, whatever is allowed"),
     .shape = SHAPE_SWITCH, .apply = apply_opposite_switch, FIELD(network.enabled)},
    {FLAG("allow-private", NULL, "Network", "let allowed names resolve to private addresses"),
     .key = "network.allow_private", .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(network.allow_private),
     .deed = "allow private addresses"},
    {FLAG("secret", "VAR=HOSTS", "Network", "send VAR only to these hosts; the command sees a placeholder"),
     .key = "secrets", .shape = SHAPE_SECRETS, .apply = apply_secret, .deed = "name a secret"},
    {FLAG("secret-file", "VAR=FILE", "Network", "read the value of the secret VAR from a file, not from your variable"),
     .shape = SHAPE_LIST, .apply = apply_secret_file},
    {FLAG("ssh-agent", NULL, "Network", "let the command sign with your SSH agent, and not add, remove or lock keys"),
     .key = "ssh_agent", .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(network.ssh_agent),
     .deed = "use your SSH agent"},
    {FLAG("max-sent", "SIZE", "Network", "close the network before the run sends more than this (default: none)"),
     .key = "network.max_sent", .shape = SHAPE_NUMBER, .apply = apply_size, FIELD(network.max_sent)},
    {FLAG("max-received", "SIZE", "Network", "close the network before the run receives more than this (default: none)"),
     .key = "network.max_received", .shape = SHAPE_NUMBER, .apply = apply_size, FIELD(network.max_received)},
    {FLAG("publish", "[HOST_PORT:]PORT", "Network", "let the host's loopback reach a server inside (0: any free port)"),
     .key = "network.publish", .shape = SHAPE_LIST, .apply = apply_publish, .most = UINT16_MAX,
     .deed = "publish a port"},
    {FLAG("resolve", "NAME=ADDRESS", "Network", "pin a name to an address, which does not allow it"),
     .key = "network.resolve", .shape = SHAPE_LIST, .apply = apply_resolve, .deed = "pin a name to an address"},
    {FLAG("upstream-ca", "FILE", "Network", "trust one more certificate authority"),
     .key = "network.upstream_ca", .shape = SHAPE_LIST, .apply = apply_upstream_ca,
     .deed = "add a certificate authority"},
    {FLAG("upstream-proxy", "URL", "Network", "chain through this proxy, or 'none' (default: your proxy variables)"),
     .key = "network.upstream_proxy", .apply = apply_upstream_proxy, .deed = "choose the upstream proxy"},
    {FLAG("proxy-port", "PORT", "Network", "the proxy's port on the sandbox's own loopback (default: 18128)"),
     .shape = SHAPE_NUMBER, .apply = apply_proxy_port, .most = UINT16_MAX},

    {.flag = {"env", "VAR[=VALUE]", "Environment", "set a variable, or pass yours through ('APP_*' too)", 'e'},
     .key = "env", .shape = SHAPE_VARIABLES, .apply = apply_env},
    {FLAG("env-file", "FILE", "Environment", "set the variables in a file of NAME=VALUE lines"),
     .shape = SHAPE_LIST, .apply = apply_env_file},

    {FLAG("memory", "SIZE", "Limits", "memory, with no swap (default: 2G)"),
     .key = "limits.memory", .shape = SHAPE_NUMBER, .apply = apply_memory},
    {FLAG("cpus", "N", "Limits", "CPUs' worth of time, such as 1.5 (default: none)"),
     .key = "limits.cpus", .shape = SHAPE_NUMBER, .apply = apply_cpus},
    {FLAG("cpu-shares", "N", "Limits", "weight when CPUs are contended (default: 1024)"),
     .key = "limits.cpu_shares", .shape = SHAPE_NUMBER, .apply = apply_count, FIELD(limits.cpu_shares),
     .least = 2, .most = 262144},
    {FLAG("timeout", "TIME", "Limits", "time for the command (default: 120s)"),
     .key = "limits.timeout", .shape = SHAPE_NUMBER, .apply = apply_time, FIELD(limits.timeout)},
    {FLAG("idle", "TIME", "Limits", "stop the sandbox after this long with no command (default: 30m)"),
     .shape = SHAPE_NUMBER, .apply = check_time},
    {FLAG("cpu-time", "TIME", "Limits", "CPU time of all processes together (default: none)"),
     .key = "limits.cpu_time", .shape = SHAPE_NUMBER, .apply = apply_time, FIELD(limits.cpu_time)},
    {FLAG("pids", "N", "Limits", "processes and threads (default: 1024)"),
     .key = "limits.pids", .shape = SHAPE_NUMBER, .apply = apply_count, FIELD(limits.pids), .least = 1, .most = 4194304},
    {FLAG("tmp-size", "SIZE", "Limits", "scratch space (default: 512M)"),
     .key = "limits.tmp_size", .shape = SHAPE_NUMBER, .apply = apply_tmp_size},
    {FLAG("disk", "SIZE", "Limits", "what the root, stage, home and caches may gain; the policy container sets 10G (default: none)"),
     .key = "limits.disk", .shape = SHAPE_NUMBER, .apply = apply_size, FIELD(limits.disk)},
    {FLAG("max-output", "SIZE", "Limits", "captured output, both streams together (default: 64K)"),
     .key = "limits.max_output", .shape = SHAPE_NUMBER, .apply = apply_max_output},

    {FLAG("backend", "auto|docker|native|kubernetes", "Backend", "what builds the sandbox (default: auto)"),
     .key = "backend", .apply = apply_backend, FIELD(backend)},
    {FLAG("image", "REF", "Backend", "a container image (default: the host's system folders, read-only)"),
     .key = "image", .apply = apply_image},
    {FLAG("writable-root", NULL, "Backend", "let the image's files be changed; the changes end with the sandbox"),
     .key = "filesystem.writable_root", .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(writable_root),
     .deed = "make the root writable"},
    {FLAG("user", "NAME|UID[:GID]", "Backend", "run as this account of the image's, root included"),
     .key = "user", .shape = SHAPE_NUMBER, .apply = apply_user, .deed = "choose the user"},
    {FLAG("pull", "missing|always|never", "Backend", "when to pull the image (default: missing)"),
     .key = "pull", .apply = apply_choice, FIELD(pull)},
    {FLAG("runtime", "NAME", "Backend", "the engine's runtime, such as runsc, or a pod's runtime class"),
     .key = "runtime", .apply = apply_runtime, .deed = "choose the runtime"},
    {FLAG("kube-context", "NAME", "Backend", "for kubernetes: the kubeconfig's context (default: the current one)"),
     .key = "kubernetes.context", .apply = apply_kube_context, .deed = "choose the cluster"},
    {FLAG("kube-namespace", "NAME", "Backend", "for kubernetes: the namespace of the pods (default: the context's)"),
     .key = "kubernetes.namespace", .apply = apply_kube_namespace, .deed = "choose the namespace"},
    {FLAG("pod-template", "FILE", "Backend", "for kubernetes: what to add to each pod, in JSON or YAML"),
     .key = "kubernetes.pod_template", .apply = apply_pod_template, .deed = "choose a pod template"},
    {FLAG("retries", "N", "Backend", "further tries when the backend fails for a passing reason (default: 2)"),
     .key = "retries", .shape = SHAPE_NUMBER, .apply = apply_retries, .most = 10},
    {FLAG("pool", "N", "Backend", "keep N fresh sandboxes ready (default: 0)"),
     .shape = SHAPE_NUMBER, .apply = check_count, .most = 1024},

    {FLAG(NULL, NULL, "Files", "the workspace is read-only, or read-write as under workspace-write (default: read-only)"),
     .key = "filesystem.workspace", .apply = apply_access},
    {FLAG(NULL, NULL, "Files", "when false, as --no-cache (default: true)"),
     .key = "filesystem.cache", .shape = SHAPE_SWITCH, .apply = apply_opposite_switch, FIELD(no_cache)},
    {FLAG(NULL, NULL, "Network", "when false, as --no-network (default: true)"),
     .key = "network.enabled", .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(network.enabled)},
    {FLAG(NULL, NULL, "Environment", "pass these variables of yours through ('APP_*' too)"),
     .key = "pass_env", .shape = SHAPE_LIST, .apply = apply_pass_env, .deed = "pass your variables through"},
    {.key = "full_access", .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(full_access), .is_built_in_only = true},
    {.key = "container", .shape = SHAPE_SWITCH, .apply = apply_switch, FIELD(is_container), .is_built_in_only = true},
    {.key = "limits.memory_at_least", .apply = apply_memory_floor, .is_built_in_only = true},
};
// clang-format on

const struct option *option_at(size_t index)
{
    return index < COUNT_OF(options) ? &options[index] : NULL;
}

const cordon_option *cordon_option_at(size_t index)
{
    return index < COUNT_OF(options) && options[index].flag.name ? &options[index].flag : NULL;
}

const struct option *option_named(const char *name, cordon_error **error)
{
    for (size_t i = 0; cordon_option_at(i); i++)
        if (text_equal(options[i].flag.name, name))
            return &options[i];

    struct nearest nearest = {.typed = name};
    for (size_t i = 0; cordon_option_at(i); i++)
        nearest_consider(&nearest, options[i].flag.name);
    error_set(error, ERROR_INVALID, "unknown option '%s'", name);
    if (nearest.is_close)
        error_hint(error, "did you mean --%s?", nearest.word);
    else
        error_hint(error, "'cordon run --help' lists the options");
    return NULL;
}

bool option_apply(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    bool is_on = true;
    if (option->shape == SHAPE_SWITCH && !value_parse_switch(value, &is_on, error))
        return false;
    if (option->deed && is_on && !draft_require_trust(draft, option->deed, error))
        return false;
    permissions_note(draft, option);
    return (!option->apply || option->apply(draft, option, value, error)) && arena_check(draft->arena, error);
}
