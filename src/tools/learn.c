/* cordon learn: one run with public hosts open, and then the policy that it needed. */
#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/document.h"
#include "policy/groups.h"
#include "report/result.h"
#include "sandbox/manager.h"
#include "sandbox/request.h"
#include "tools/setup_query.h"

#include <sys/param.h>
#include <sys/stat.h>

#define MEMORY_STEP (64 * MEBIBYTE)
#define MEMORY_FLOOR (256 * MEBIBYTE)
#define TIME_STEP (30 * SECOND)
#define WALK_DEPTH_LIMIT 64
#define WALK_ENTRY_LIMIT 1000000
/* A tick of the clock that stamps files, so that what was written just before the run is not taken for its work. */
#define STAMP_MICROSECONDS 20000

struct lesson {
    struct arena *arena;
    struct policy policy; /* without "*" */
    json_object *report;
    bool has_written;
    bool failed;
};

/* When in doubt, it has changed: a policy that is too tight would not let the command pass. */
static bool has_changed(int parent, const char *name, int64_t since, unsigned depth, size_t *budget)
{
    struct stat status;
    if (depth == WALK_DEPTH_LIMIT || --*budget == 0 || fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        status.st_ctim.tv_sec * SECOND + status.st_ctim.tv_nsec >= since)
        return true;
    if (!S_ISDIR(status.st_mode))
        return false;
    auto_dir DIR *dir = folder_open(parent, name);
    if (!dir)
        return true;
    for (const struct dirent *entry; (entry = folder_next(dir));)
        if (has_changed(dirfd(dir), entry->d_name, since, depth + 1, budget))
            return true;
    return false;
}

static void put_list(struct lesson *lesson, json_object *parent, const char *key, const struct strings *list)
{
    if (list->count)
        json_put_strings(&lesson->failed, parent, key, list);
}

static void put_paths(struct lesson *lesson, json_object *parent, const char *key, const struct strings *paths)
{
    struct strings list = {0};
    list_each (path, paths) {
        const char *below = path_below(*path, lesson->policy.workspace);
        strings_add_once(lesson->arena, &list, below && below[0] && !strchr("~!", below[0]) ? below : *path);
    }
    list_each (pattern, &lesson->policy.patterns)
        if (paths == (pattern->hides ? &lesson->policy.hide : &lesson->policy.protect))
            strings_add_once(lesson->arena, &list, pattern->text);
    put_list(lesson, parent, key, &list);
}

static void put_files(struct lesson *lesson, json_object *document)
{
    const struct policy *policy = &lesson->policy;
    json_object *files = json_put_object(&lesson->failed, document, "filesystem");
    if (policy->view != WORKSPACE_ABSENT)
        json_put_text(&lesson->failed, files, "workspace", lesson->has_written ? "read-write" : "read-only");
    if (policy->writable_root)
        json_put_bool(&lesson->failed, files, "writable_root", true);
    if (policy->mount_at)
        json_put_text(&lesson->failed, files, "mount_at", policy->mount_at);
    put_paths(lesson, files, "read", &policy->read);
    put_paths(lesson, files, "write", &policy->write);
    put_paths(lesson, files, "hide", &policy->hide);
    put_paths(lesson, files, "protect", &policy->protect);
}

/* A registry is written as @packages, since the mirror settings and private addresses come with that name. */
static struct strings needed_rules(struct lesson *lesson)
{
    struct arena *arena = lesson->arena;
    struct network_policy packages = {0};
    struct policy scratch = {.caller = lesson->policy.caller};
    auto_draft struct draft draft = {.arena = arena, .policy = &scratch};
    if (lesson->policy.has_packages)
        groups_add_rules(&draft, "@packages", &packages.allow, NULL);

    struct strings rules = {0};
    bool has_name = false;
    json_object *allowed = json_get(json_get(lesson->report, "network"), "allowed");
    for (size_t i = 0; i < json_length(allowed); i++) {
        json_object *entry = json_object_array_get_idx(allowed, i);
        struct destination host;
        struct denial denial;
        const char *rule = query_rule(arena, json_get_text(entry, "host"), json_get_number(entry, "port"), &host);
        if (!rule)
            continue;
        bool is_registry = match_destination(&packages, &host, &denial) == ACCESS_OPEN;
        has_name |= !is_registry && !host.is_address;
        strings_add_once(arena, &rules, is_registry ? "@packages" : rule);
    }
    /* The report does not say what a name resolved to, so the caller's own address rules stay. */
    list_each (rule, &lesson->policy.network.allow) {
        bool is_needed = has_name && rule->kind == RULE_RANGE;
        list_each (registry, &packages.allow)
            is_needed &= !text_equal(registry->text, rule->text);
        if (is_needed)
            strings_add_once(arena, &rules, rule->text);
    }
    return rules;
}

static void put_network(struct lesson *lesson, json_object *document)
{
    const struct network_policy *policy = &lesson->policy.network;
    struct strings allow = needed_rules(lesson);
    json_object *network = json_put_object(&lesson->failed, document, "network");
    json_put_strings(&lesson->failed, network, "allow", &allow);
    if (!allow.count)
        return;
    struct strings deny = {0};
    struct strings pins = {0};
    list_each (rule, &policy->deny)
        strings_add(lesson->arena, &deny, rule->text);
    list_each (pin, &policy->resolve) {
        char address[ADDRESS_TEXT_SIZE];
        address_format(&pin->address, address);
        list_add(lesson->arena, &pins, arena_format(lesson->arena, "%s=%s", pin->name, address));
    }
    put_list(lesson, network, "deny", &deny);
    put_list(lesson, network, "resolve", &pins);
    put_list(lesson, network, "upstream_ca", &policy->upstream_ca);
    if (policy->allow_private)
        json_put_bool(&lesson->failed, network, "allow_private", true);
}

/* Twice the memory and four times the time. The other limits are not measured, and stay as they were. */
static void put_limits(struct lesson *lesson, json_object *document)
{
    const struct limits *had = &lesson->policy.limits;
    uint64_t peak = (uint64_t)json_get_number(json_get(lesson->report, "usage"), "peak_memory_bytes");
    uint64_t memory = MAX(MEMORY_FLOOR, roundup(2 * peak, MEMORY_STEP));
    int64_t time = roundup(4 * MILLISECOND * (json_get_number(lesson->report, "duration_ms") + 1), TIME_STEP);
    char text[UNITS_TEXT_SIZE];
    json_object *limits = json_put_object(&lesson->failed, document, "limits");
    json_put_text(&lesson->failed, limits, "memory", units_format_size(text, memory));
    json_put_text(&lesson->failed, limits, "timeout", units_format_time(text, time));
    json_put_number(&lesson->failed, limits, "pids", (int64_t)had->pids);
    json_put_text(&lesson->failed, limits, "tmp_size",
                  units_format_size(text, had->tmp_size ? MIN(had->tmp_size, memory) : memory));
    if (had->millicpus)
        json_put_text(&lesson->failed, limits, "cpus",
                      arena_format(lesson->arena, "%u.%03u", (unsigned)(had->millicpus / 1000),
                                   (unsigned)(had->millicpus % 1000)));
    if (had->cpu_time)
        json_put_text(&lesson->failed, limits, "cpu_time", units_format_time(text, had->cpu_time));
    if (had->disk)
        json_put_text(&lesson->failed, limits, "disk", units_format_size(text, had->disk));
}

static bool write_policy(struct lesson *lesson, int folder, const char *path, mode_t mode, cordon_error **error)
{
    const struct policy *policy = &lesson->policy;
    if (json_get_number(json_get(lesson->report, "network"), "omitted") > 0)
        return fail(error, ERROR_EXCEEDED, "the command reached more hosts than a report holds, so %s was not written",
                    path);
    auto_json json_object *document = json_object_new_object();
    json_put_number(&lesson->failed, document, "version", DOCUMENT_VERSION);
    json_put_text(&lesson->failed, document, "extends", policy->is_container ? "container" : "readonly");
    if (policy->image)
        json_put_text(&lesson->failed, document, "image", policy->image);
    if (policy->user)
        json_put_text(&lesson->failed, document, "user", policy->user);
    if (policy->network.ssh_agent)
        json_put_bool(&lesson->failed, document, "ssh_agent", true);
    if (policy->allow_namespaces)
        json_put_bool(&lesson->failed, document, "allow_namespaces", true);
    if (policy->allow_nested)
        json_put_bool(&lesson->failed, document, "allow_nested", true);
    struct strings devices = {0};
    for (cordon_permissions bit = CORDON_PERMIT_GPU; bit <= CORDON_PERMIT_VIDEO; bit <<= 1)
        if (policy->permissions & bit)
            strings_add(lesson->arena, &devices, cordon_permission_name(bit));
    put_list(lesson, document, "permissions", &devices);
    put_files(lesson, document);
    put_network(lesson, document);
    put_limits(lesson, document);
    put_list(lesson, document, "pass_env", &policy->pass_env);
    const char *text = json_object_to_json_string_ext(document, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                                    JSON_C_TO_STRING_NOSLASHESCAPE);
    if (lesson->failed || !text)
        return fail_no_memory(error);
    text = arena_format(lesson->arena, "%s\n", text);
    return arena_check(lesson->arena, error) && (file_replace(folder, path_name(path), text, strlen(text), mode) ||
                                                 fail_errno(error, "cannot write %s", path));
}

static bool check_policy_fits(const struct policy *policy, cordon_error **error)
{
    if (policy->network.secrets.count)
        return fail_with_hint(error, ERROR_DENIED,
                              policy->defaults_file ? "learn without it; --no-defaults leaves out those of your config"
                                                    : "learn without it, and add it to the policy afterwards",
                              "learning opens every public host, so it takes no secret");
    if (policy->full_access)
        return fail_with_hint(error, ERROR_INVALID, "leave out --policy full-access",
                              "on the host there is nothing to learn from");
    return true;
}

/* The folder is opened before the run, so that no link that the command plants can send the policy elsewhere. */
static int open_output_folder(struct arena *arena, const char *path, cordon_error **error)
{
    struct stat status;
    auto_close int folder = open(path_parent(arena, path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || faccessat(folder, ".", W_OK, AT_EACCESS) != 0)
        error_set_errno(error, "cannot write %s", path);
    else if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        error_set(error, ERROR_INVALID, "%s is not a regular file", path);
    else
        return take_fd(&folder);
    return -1;
}

/* With a warm cache, a command would not show the hosts that it needs. */
static cordon_result *run_open(cordon_manager *manager, const struct policy *policy, cordon_request *request,
                               cordon_error **error)
{
    cordon_config *config = cordon_config_copy(cordon_manager_config(manager));
    bool is_ready = (config || fail_no_memory(error)) && cordon_config_set(config, "no-cache", NULL, error) &&
                    (!policy->network.enabled || cordon_config_set(config, "allow", "*", error));
    cordon_result *result = is_ready ? manager_run(manager, config, request, error) : NULL;
    cordon_config_free(config);
    return result;
}

cordon_result *cordon_learn(cordon_manager *manager, cordon_request *request, const char *output, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct lesson lesson = {.arena = &arena};
    const cordon_config *config = cordon_manager_config(manager);
    const struct log *log = config_log(config);
    if (!output || !output[0]) {
        error_set(error, ERROR_INVALID, "no file is named for the policy");
        return NULL;
    }
    cordon_request_set_build(request, true);
    const struct caller caller = config_caller(config, &arena);
    const char *current = output[0] == '/' ? "/" : caller_directory(&caller, error);
    if (!current || !config_resolve(config, &request->choices, &arena, &lesson.policy, error) ||
        !check_policy_fits(&lesson.policy, error))
        return NULL;
    const char *path = path_join(&arena, current, output);
    auto_close int folder = open_output_folder(&arena, path, error);
    if (folder < 0)
        return NULL;
    struct stat old = {.st_mode = 0644};
    if (fstatat(folder, path_name(path), &old, AT_SYMLINK_NOFOLLOW) == 0)
        log_warning(log, "%s exists, and is replaced if the command passes; nothing of it is kept", path);

    if (lesson.policy.network.enabled)
        log_warning(log, "every public host is open while learning: the command can send out whatever it can read");
    struct timespec start;
    usleep(STAMP_MICROSECONDS);
    clock_gettime(CLOCK_REALTIME_COARSE, &start);
    cordon_result *result = run_open(manager, &lesson.policy, request, error);
    if (!result || cordon_result_exit_code(result) != 0) {
        if (result)
            log_warning(log, "the command did not pass, so %s was not written", path);
        return result;
    }
    size_t budget = WALK_ENTRY_LIMIT;
    lesson.has_written =
        lesson.policy.access == WORKSPACE_READ_WRITE &&
        has_changed(AT_FDCWD, lesson.policy.workspace, start.tv_sec * SECOND + start.tv_nsec, 0, &budget);
    auto_json json_object *report = json_parse(cordon_result_json(result), strlen(cordon_result_json(result)));
    lesson.report = report;
    lesson.failed = !report;
    auto_error cordon_error *cause = NULL;
    if (!write_policy(&lesson, folder, path, old.st_mode & 0777, &cause)) {
        result_fail(result, &cause);
        return result;
    }
    log_notice(log, "wrote %s; read it, then pass it to --policy%s", path,
               lesson.policy.env.count ? ". It leaves out the variables that you set" : "");
    return result;
}
