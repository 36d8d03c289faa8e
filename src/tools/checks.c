/* Each check does the thing itself, since version numbers and settings miss what a filter or a profile forbids. */
#include "tools/checks.h"

#include "backend/kubernetes/pod_template.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/helper.h"
#include "base/id_map.h"
#include "base/landlock.h"
#include "base/process.h"
#include "base/text.h"
#include "kube/rights.h"
#include "policy/config.h"
#include "policy/kube_options.h"
#include "sandbox/sandbox.h"
#include "wasm/verdict.h"

#include <sys/stat.h>

#define TRIAL_TIMEOUT (10 * SECOND)

/* options is a NULL-terminated list of names and values, or NULL. The caller's own choices play no part. */
static cordon_config *trial_config(const struct checkup *checkup, const char *backend, const char *const *options,
                                   cordon_error **error)
{
    auto_config cordon_config *config = cordon_config_new();
    if (config)
        config_copy_caller(config, checkup->config);
    bool is_set = (config || fail_no_memory(error)) && cordon_config_set(config, "policy", "readonly", error) &&
                  cordon_config_set(config, "backend", backend, error) &&
                  cordon_config_set(config, "retries", "0", error) &&
                  cordon_config_set(config, "timeout", "10s", error);
    for (; is_set && options && *options; options += 2)
        is_set = cordon_config_set(config, options[0], options[1], error);
    return is_set ? take(config) : NULL;
}

/* Frees the request, which may be NULL. */
static bool run_request(const cordon_config *config, cordon_request *request, const char *workspace, const char *line,
                        cordon_error **error)
{
    cordon_manager *manager = request ? cordon_manager_new(config, error) : NULL;
    cordon_result *result = NULL;
    if (manager) {
        cordon_request_set_workspace(request, workspace);
        cordon_request_set_directory(request, workspace);
        result = cordon_run(manager, request, error);
    }
    bool has_passed = result && cordon_result_exit_code(result) == 0;
    if (result && cordon_result_error(result))
        error_set(error, ERROR_SYSTEM, "%s", cordon_result_error(result)->message);
    else if (result && !has_passed)
        error_set(error, ERROR_SYSTEM, "in the sandbox, `%s` ended with status %d", line,
                  cordon_result_exit_code(result));
    cordon_result_free(result);
    cordon_request_free(request);
    cordon_manager_free(manager);
    return has_passed;
}

static bool run_line(const struct checkup *checkup, const char *backend, const char *const *options, const char *line,
                     cordon_error **error)
{
    auto_config cordon_config *config = trial_config(checkup, backend, options, error);
    return config && run_request(config, cordon_request_new_shell(line, error), no_workspace.workspace, line, error);
}

/* Builds a whole sandbox and takes it down. Its plan stays, and says what was applied. */
static bool build_once(struct sandbox *sandbox, const cordon_config *config, cordon_error **error)
{
    bool has_stood =
        config && sandbox_prepare(sandbox, config, &no_workspace, error) && sandbox_open(sandbox, -1, error);
    sandbox_close(sandbox);
    return has_stood;
}

static bool run_trial(struct checkup *checkup, const char *trial, cordon_error **error)
{
    const char *init = helper_find(checkup->arena, "cordon-init", error);
    int ends[2];
    if (!init || (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0 && !fail_errno(error, "cannot make a pipe")))
        return false;
    auto_close int reader = ends[0];
    auto_close int writer = ends[1];
    struct process process = NO_PROCESS;
    const int fds[] = {-1, -1, writer};
    if (!process_start(&process, (const char *[]){init, INIT_MODE_TRY, trial, NULL}, NULL, fds, COUNT_OF(fds), error))
        return false;
    /* It answers in words, since a host program that reaps children would take the exit status. */
    process_finish(&process, deadline_in(TRIAL_TIMEOUT));
    char said[ERROR_TEXT_LIMIT] = "";
    if (read(reader, said, sizeof said - 1) <= 0)
        return fail(error, ERROR_PROTOCOL, "cordon-init gave no answer");
    return text_equal(said, TRIAL_PASSED) || fail(error, ERROR_UNSUPPORTED, "%s", said);
}

static bool check_configuration(struct checkup *checkup, cordon_error **error)
{
    auto_sandbox struct sandbox sandbox = {0};
    if (!sandbox_prepare(&sandbox, checkup->config, &no_workspace, error))
        return false;
    checkup->detail = arena_format(checkup->arena, "the default policy is %s", sandbox.policy.name);
    return true;
}

static bool check_helpers(struct checkup *checkup, cordon_error **error)
{
    const char *init = helper_find(checkup->arena, "cordon-init", error);
    const char *proxy = init ? helper_find(checkup->arena, "cordon-proxy", error) : NULL;
    if (proxy)
        checkup->detail = arena_format(checkup->arena, "%s, %s", init, proxy);
    return proxy != NULL;
}

static bool check_user_namespaces(struct checkup *checkup, cordon_error **error)
{
    checkup->detail = "made one, and mounted in it";
    if (run_trial(checkup, TRIAL_NAMESPACES, error))
        return true;
    remedy_suggest(error);
    return false;
}

static bool check_backend(struct checkup *checkup, const char *backend, cordon_error **error)
{
    if (!run_line(checkup, backend, NULL, "true", error))
        return false;
    checkup->detail = "ran a command";
    if (!checkup->backend)
        checkup->backend = backend;
    return true;
}

static bool check_native(struct checkup *checkup, cordon_error **error)
{
    return check_backend(checkup, "native", error);
}

static bool check_docker(struct checkup *checkup, cordon_error **error)
{
    return check_backend(checkup, "docker", error);
}

static bool check_engine(struct checkup *checkup, cordon_error **error)
{
    auto_config cordon_config *config = trial_config(checkup, "docker", NULL, error);
    auto_sandbox struct sandbox sandbox = {0};
    checkup->detail = "it answers";
    return config && sandbox_prepare(&sandbox, config, &no_workspace, error) && sandbox_probe(&sandbox, error);
}

/* In the working directory's workspace, if it has one. */
static bool prepare_here(struct sandbox *sandbox, const cordon_config *config, cordon_error **error)
{
    if (sandbox_prepare(sandbox, config, &(struct call_choices){0}, NULL))
        return true;
    sandbox_free(sandbox);
    return sandbox_prepare(sandbox, config, &no_workspace, error);
}

/* It depends on the file system, so the one tried is the working directory's. Nothing runs, and nothing is written. */
static bool check_idmapped_mounts(struct checkup *checkup, cordon_error **error)
{
    auto_config cordon_config *config = trial_config(checkup, "native", NULL, error);
    auto_sandbox struct sandbox sandbox = {0};
    if (!config || !prepare_here(&sandbox, config, error))
        return false;
    sandbox.policy.access = WORKSPACE_READ_WRITE;
    sandbox.policy.no_cache = true;
    if (geteuid() == 0 && !sandbox_plan(&sandbox, error))
        return false;
    checkup->is_needless = geteuid() != 0 || (sandbox.plan.uid != 0 && sandbox.plan.gid != 0);
    checkup->detail = checkup->is_needless ? "needed only when root runs in a workspace that root owns"
                                           : arena_format(checkup->arena, "mounted %s", sandbox.policy.workspace);
    return true;
}

static bool check_landlock(struct checkup *checkup, cordon_error **error)
{
    auto_config cordon_config *config = trial_config(checkup, checkup->backend, NULL, error);
    auto_sandbox struct sandbox sandbox = {0};
    if (!build_once(&sandbox, config, error))
        return false;
    if (!(sandbox.plan.confinement & CONFINE_LANDLOCK))
        return fail(error, ERROR_UNSUPPORTED, "the sandbox has no usable Landlock, so mounts alone guard files");
    if (!(sandbox.plan.confinement & CONFINE_SOCKETS))
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use a newer kernel, or --hide such sockets",
                              "applied, but before version %d a Unix socket in a mounted folder can be reached",
                              LANDLOCK_SOCKET_VERSION);
    checkup->detail = "applied, and it covers Unix sockets";
    return true;
}

static bool check_seccomp(struct checkup *checkup, cordon_error **error)
{
    checkup->detail = "a command ran under the filter";
    return run_line(checkup, checkup->backend, NULL, "grep -q '^Seccomp:.2' /proc/self/status", error);
}

static bool check_cgroups(struct checkup *checkup, cordon_error **error)
{
    static const char *const limits[] = {"memory", "256M", "pids", "64", "cpus", "1", NULL};
    auto_config cordon_config *config = trial_config(checkup, checkup->backend, limits, error);
    auto_sandbox struct sandbox sandbox = {0};
    if (!build_once(&sandbox, config, error))
        return false;
    const char *weak = NULL;
    list_each (guarantee, &sandbox.plan.guarantees)
        for (const char *const *name = limits; *name; name += 2)
            if (text_equal(guarantee->name, *name) && guarantee->level != LEVEL_ENFORCED)
                weak = weak ? arena_format(checkup->arena, "%s, %s", weak, *name) : *name;
    checkup->detail = "set limits on memory, pids and cpus";
    return !weak || fail(error, ERROR_UNSUPPORTED, "no cgroup for %s: supervised, and refused by --strict", weak);
}

static bool check_id_range(struct checkup *checkup, cordon_error **error)
{
    struct id_map map;
    id_map_find(checkup->arena, &map);
    checkup->detail = arena_format(checkup->arena, "an image's users get the ids from %u", map.first_uid);
    return map.kind != ID_MAP_SINGLE || fail_with_hint(error, ERROR_UNSUPPORTED, map.remedy,
                                                       "%s, so su, sudo and PostgreSQL fail in an image", map.lack);
}

static bool check_overlayfs(struct checkup *checkup, cordon_error **error)
{
    checkup->detail = "mounted one in a user namespace, and wrote through it";
    return run_trial(checkup, TRIAL_OVERLAY, error);
}

/* A rule with a path makes the proxy start, and make its CA, before the command does. No connection is made. */
static bool check_proxy(struct checkup *checkup, cordon_error **error)
{
    checkup->detail = "it started, and gave the sandbox its certificate";
    return run_line(checkup, checkup->backend, (const char *[]){"allow", "GET doctor.test/check", NULL},
                    "test -s " INSIDE_CA, error);
}

/* The sections of a module whose _start does nothing: its type, its function, its export and its code. */
static const char empty_module[] = "\0asm\1\0\0\0"
                                   "\1\4\1\x60\0\0"
                                   "\3\2\1\0"
                                   "\7\12\1\6_start\0\0"
                                   "\12\4\1\2\0\13";

/* It runs in the caller's workspace, read-only, because that decides which copies of Wasmtime are passed over. */
static bool check_wasm(struct checkup *checkup, cordon_error **error)
{
    auto_config cordon_config *config = trial_config(checkup, checkup->backend, NULL, error);
    auto_sandbox struct sandbox sandbox = {0};
    if (!config || !prepare_here(&sandbox, config, error))
        return false;
    if (!(sandbox.wasm = wasm_prepare(&sandbox.arena, &sandbox.policy, config, NULL, 0, error)))
        return false;
    const struct wasm_library *library = &sandbox.wasm->library;
    checkup->detail = arena_format(checkup->arena, "ran a module on Wasmtime %s, %s", library->version, library->path);

    char path[] = "/tmp/cordon-doctor-XXXXXX";
    auto_close int file = mkostemp(path, O_CLOEXEC);
    if (file < 0)
        return fail_errno(error, "cannot make a file in /tmp");
    bool is_written = (write(file, empty_module, sizeof empty_module - 1) > 0 && fchmod(file, 0644) == 0) ||
                      fail_errno(error, "cannot write %s", path);
    bool has_run = is_written && run_request(config, cordon_request_new_wasm((const char *[]){path, NULL}, 0, error),
                                             sandbox.policy.workspace, "a module", error);
    unlink(path);
    return has_run;
}

static bool check_cluster(struct checkup *checkup, cordon_error **error)
{
    auto_sandbox struct sandbox sandbox = {0};
    if (!sandbox_resolve(&sandbox, checkup->config, &(struct call_choices){0}, NULL)) {
        sandbox_free(&sandbox);
        if (!sandbox_resolve(&sandbox, checkup->config, &no_workspace, error))
            return false;
    }
    const struct policy *policy = &sandbox.policy;
    struct kube kube = {&sandbox.arena, -1, .choice = kube_choice_of(policy)};
    /* The trial pod has another workspace, so only here is a template in this one seen to need trust. */
    auto_json json_object *template = NULL;
    bool has_rights = pod_template_read(&sandbox.arena, policy, &template, error) && kube_connect(&kube, error) &&
                      kube_check_rights(&kube, error);
    if (has_rights) {
        checkup->backend = "kubernetes";
        checkup->detail = arena_format(checkup->arena, "you have the Role's rights in the namespace %s of %s",
                                       kube.config.namespace, kube.config.server);
    }
    kube_close(&kube);
    return has_rights;
}

/* The workspace is an empty folder, since it is copied to the pod. */
static bool check_pod(struct checkup *checkup, cordon_error **error)
{
    char folder[] = "/tmp/cordon-doctor-XXXXXX";
    if (!mkdtemp(folder))
        return fail_errno(error, "cannot make a folder in /tmp");
    auto_sandbox struct sandbox sandbox = {0};
    const struct call_choices empty = {.workspace = folder, .directory = folder};
    bool is_sound = sandbox_resolve(&sandbox, checkup->config, &empty, error);
    checkup->is_needless = !sandbox.policy.image;
    checkup->detail = checkup->is_needless ? "pass --image to try one" : "started one, and built its walls";
    sandbox_free(&sandbox);
    if (is_sound && !checkup->is_needless)
        is_sound = sandbox_prepare(&sandbox, checkup->config, &empty, error) && sandbox_open(&sandbox, -1, error);
    sandbox_close(&sandbox);
    rmdir(folder);
    return is_sound;
}

static const struct check cluster_checks[] = {
    {"helpers", NULL, true, check_helpers, "install cordon again, or set CORDON_LIBEXEC"},
    {"rights", NULL, true, check_cluster, "bind the Role in docs/kubernetes.md, or pass --kube-namespace"},
    {"pod", "rights", true, check_pod, "run 'cordon run --backend kubernetes -v' to see where it stops"},
    {0},
};

static const struct check machine_checks[] = {
    {"configuration", NULL, true, check_configuration, "correct the SANDBOX_* variables or cordon's config.json"},
    {"helpers", NULL, true, check_helpers, "install cordon again, or set CORDON_LIBEXEC"},
    {"user_namespaces", "helpers", false, check_user_namespaces, "allow user namespaces"},
    {"native", "helpers", false, check_native, "pass --backend docker"},
    {"idmapped_mounts", "native", false, check_idmapped_mounts, "run as an ordinary user, or pass --backend docker"},
    {"overlayfs", "user_namespaces", false, check_overlayfs, "run modprobe overlay as root"},
    {"id_range", "user_namespaces", false, check_id_range, "add a range to /etc/subuid and /etc/subgid"},
    {"engine", NULL, false, check_engine, "start Docker, or set DOCKER_HOST"},
    {"docker", "engine", false, check_docker, "run 'cordon run --backend docker -v -- true' to see where it stops"},
    {"seccomp", CHECK_ANY_BACKEND, false, check_seccomp, "use a kernel built with CONFIG_SECCOMP_FILTER"},
    {"landlock", CHECK_ANY_BACKEND, false, check_landlock, "use Linux 5.19 or later, with landlock in its lsm= list"},
    {"cgroups", CHECK_ANY_BACKEND, false, check_cgroups,
     "run cordon in a cgroup that is delegated to you, or pass --backend docker"},
    {"proxy", CHECK_ANY_BACKEND, false, check_proxy, "install libmicrohttpd, libcurl and OpenSSL"},
    {"wasm", CHECK_ANY_BACKEND, false, check_wasm, "install the wasmtime package again"},
    {0},
};

const struct check *doctor_checks(struct checkup *checkup)
{
    auto_sandbox struct sandbox sandbox = {0};
    if (!sandbox_resolve(&sandbox, checkup->config, &no_workspace, NULL))
        return machine_checks;
    const char *unused = kube_options_unused(&sandbox.arena, checkup->config, &sandbox.policy);
    if (unused)
        log_warning(&sandbox.log, "%s", unused);
    checkup->is_of_cluster = backend_declared(&sandbox.policy)->uses_kubeconfig;
    return checkup->is_of_cluster ? cluster_checks : machine_checks;
}
