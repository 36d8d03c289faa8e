/* The plan, written out. Each section fills the JSON and its table together, so that the two cannot drift apart. */
#include "base/text.h"
#include "base/units.h"
#include "facts/facts.h"
#include "report/result.h"
#include "sandbox/sandbox.h"
#include "tools/access.h"
#include "tools/answer.h"
#include "wasm/verdict.h"

#include <inttypes.h>

#define NANOSECONDS_PER_MILLISECOND 1000000

static const char *const kind_names[] = {
    [MOUNT_BIND] = "bind", [MOUNT_SCRATCH] = "scratch", [MOUNT_EMPTY] = "empty",
    [MOUNT_FILE] = "file", [MOUNT_HIDDEN] = "hidden",   [MOUNT_LINK] = "link",
};

/* A variable with one of these in its name is listed without its value. */
static const char *const credential_words[] = {"TOKEN", "SECRET", "PASS", "KEY", "CREDENTIAL", "AUTH_", "_AUTH="};

static void put_fact(struct answer_draft *draft, const char *key, const char *value)
{
    json_put_text(&draft->failed, draft->json, key, value);
    if (value)
        answer_row(draft, key, value, NULL);
}

/* The ids of an account in an engine's image show only once a container stands. */
static void describe_user(struct answer_draft *draft, const struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    if (plan->has_root_inside && !sandbox->facts->image.are_accounts_known) {
        json_put_text(&draft->failed, draft->json, "uid", NULL);
        json_put_text(&draft->failed, draft->json, "gid", NULL);
        answer_row(draft, "user", sandbox->policy.user ? sandbox->policy.user : "the image's own", NULL);
        return;
    }
    uid_t uid = plan->root_shown_as ? plan->root_shown_as : plan->uid;
    json_put_number(&draft->failed, draft->json, "uid", uid);
    json_put_number(&draft->failed, draft->json, "gid", plan->gid);
    answer_row(draft, "user", arena_format(&draft->arena, "%u:%u", uid, plan->gid), NULL);
}

/* Only the keys: the other sections show what became of their values. */
static void describe_defaults(struct answer_draft *draft, const struct policy *policy)
{
    json_object *object = json_put_object(&draft->failed, draft->json, "defaults");
    json_put_text(&draft->failed, object, "file", policy->defaults_file);
    json_put_strings(&draft->failed, object, "keys", &policy->default_keys);
    const char *keys = NULL;
    list_each (key, &policy->default_keys)
        keys = keys ? arena_format(&draft->arena, "%s, %s", keys, *key) : *key;
    if (keys)
        answer_row(draft, "defaults", arena_format(&draft->arena, "%s (%s)", keys, policy->defaults_file), NULL);
}

static void describe_run(struct answer_draft *draft, const struct sandbox *sandbox)
{
    put_fact(draft, "backend", sandbox->instance.backend->name);
    put_fact(draft, "policy", sandbox->policy.name);
    put_fact(draft, "image", sandbox->policy.image);
    put_fact(draft, "image_id", sandbox->facts->image.id);
    json_put_bool(&draft->failed, draft->json, "writable_root", sandbox->policy.writable_root);
    if (sandbox->policy.image)
        answer_row(draft, "root", sandbox->policy.writable_root ? "writable, and private" : "read-only", NULL);
    put_fact(draft, "workspace", sandbox->policy.view == WORKSPACE_ABSENT ? NULL : sandbox->plan.workspace);
    put_fact(draft, "directory", sandbox->plan.directory);
    put_fact(draft, "home", sandbox->policy.home);
    describe_defaults(draft, &sandbox->policy);
    describe_user(draft, sandbox);
    answer_table(draft, NULL);
}

static void describe_mounts(struct answer_draft *draft, const struct plan *plan)
{
    bool *failed = &draft->failed;
    json_object *list = json_put_array(failed, draft->json, "mounts");
    list_each (mount, &plan->mounts) {
        json_object *entry = json_put_object(failed, list, NULL);
        json_put_text(failed, entry, "kind", kind_names[mount->kind]);
        json_put_text(failed, entry, "target", mount->target);
        json_put_text(failed, entry, "source", mount->source);
        json_put_bool(failed, entry, "writable", mount->writable);
        json_put_text(failed, entry, "reason", mount->reason);

        const char *what = mount->kind != MOUNT_BIND ? kind_names[mount->kind]
                           : mount->writable         ? "read-write"
                                                     : "read-only";
        const char *reason = mount->reason;
        if (mount->source && !text_equal(mount->source, mount->target))
            reason = arena_format(&draft->arena, "%s: %s", reason, mount->source);
        answer_row(draft, mount->target, what, reason);
    }
    answer_table(draft, "Mounts");
}

static bool is_passed(const struct policy *policy, const char *variable)
{
    list_each (pattern, &policy->pass_env) {
        size_t length = strcspn(*pattern, "*");
        if (strncmp(variable, *pattern, length) == 0 && ((*pattern)[length] || variable[length] == '='))
            return true;
    }
    return false;
}

/* Why the value is left out, or NULL. Plans get pasted into bug reports and logs. */
static const char *why_withheld(struct arena *arena, const struct sandbox *sandbox, const char *variable,
                                const char *name, const char *value)
{
    list_each (placeholder, &sandbox->plan.placeholders)
        if (strstr(value, *placeholder))
            return "(a secret's placeholder)";
    if (!strings_contain(&sandbox->policy.env, variable) &&
        (!sandbox->plan.is_isolated || is_passed(&sandbox->policy, variable)))
        return "(the caller's value)";
    list_each (secret, &sandbox->policy.network.secrets) {
        const char *real = secret->variable ? variables_get(&sandbox->facts->environment, secret->variable) : NULL;
        if (real && real[0] && strstr(value, real))
            return "(not shown)";
    }
    for (size_t i = 0; i < COUNT_OF(credential_words); i++)
        if (strcasestr(arena_format(arena, "%s=", name), credential_words[i]))
            return "(not shown)";
    const char *authority = strstr(value, "://");
    return authority && strchr(authority, '@') ? "(not shown)" : NULL;
}

static void describe_environment(struct answer_draft *draft, const struct sandbox *sandbox)
{
    json_object *object = json_put_object(&draft->failed, draft->json, "environment");
    list_each (variable, &sandbox->plan.env) {
        size_t length = strcspn(*variable, "=");
        const char *name = arena_copy_bytes(&draft->arena, *variable, length);
        const char *value = *variable + length + 1;
        const char *instead = why_withheld(&draft->arena, sandbox, *variable, name, value);
        char key[1024];
        text_printable(key, sizeof key, name);
        json_put_text(&draft->failed, object, key, instead ? NULL : value);
        answer_row(draft, name, instead ? instead : value, NULL);
    }
    answer_table(draft, sandbox->plan.inherits_environment ? "Environment, on top of the image's" : "Environment");
}

static void describe_limits(struct answer_draft *draft, const struct limits *limits)
{
    enum unit {
        BYTES,
        NANOSECONDS,
        THOUSANDTHS,
        COUNT
    };
    const struct {
        const char *key, *flag;
        enum unit unit;
        uint64_t value;
    } rows[] = {
        {"memory_bytes", "--memory", BYTES, limits->memory},
        {"millicpus", "--cpus", THOUSANDTHS, limits->millicpus},
        {"cpu_shares", "--cpu-shares", COUNT, limits->cpu_shares},
        {"cpu_time_ms", "--cpu-time", NANOSECONDS, (uint64_t)limits->cpu_time},
        {"timeout_ms", "--timeout", NANOSECONDS, (uint64_t)limits->timeout},
        {"pids", "--pids", COUNT, limits->pids},
        {"tmp_size_bytes", "--tmp-size", BYTES, limits->tmp_size},
        {"disk_bytes", "--disk", BYTES, limits->disk},
        {"max_output_bytes", "--max-output", BYTES, limits->max_output},
    };
    json_object *object = json_put_object(&draft->failed, draft->json, "limits");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        uint64_t value = rows[i].value;
        char text[UNITS_TEXT_SIZE];
        if (rows[i].unit == BYTES)
            units_format_size(text, value);
        else if (rows[i].unit == NANOSECONDS)
            units_format_time(text, (int64_t)value);
        else if (rows[i].unit == THOUSANDTHS)
            text_format(text, sizeof text, "%" PRIu64 ".%03" PRIu64, value / 1000, value % 1000);
        else
            text_format(text, sizeof text, "%" PRIu64, value);
        /* A sandbox with no weight of its own has the kernel's usual one. */
        const char *unset = text_equal(rows[i].key, "cpu_shares") ? "1024" : "none";
        answer_row(draft, rows[i].flag, value ? text : unset, NULL);

        if (rows[i].unit == NANOSECONDS)
            value = (value + NANOSECONDS_PER_MILLISECOND - 1) / NANOSECONDS_PER_MILLISECOND;
        if (value)
            json_put_number(&draft->failed, object, rows[i].key, (int64_t)value);
        else
            json_put_text(&draft->failed, object, rows[i].key, NULL);
    }
    answer_table(draft, "Limits");
}

static void put_rules(struct answer_draft *draft, json_object *parent, const char *key, const char *label,
                      const struct rules *rules)
{
    json_object *list = json_put_array(&draft->failed, parent, key);
    list_each (rule, rules) {
        json_put_text(&draft->failed, list, NULL, rule->text);
        answer_row(draft, label, rule->text, NULL);
    }
}

static void put_command(struct answer_draft *draft, json_object *entry, const struct secret *secret)
{
    json_object *list = json_put_array(&draft->failed, entry, "command");
    const char *line = "the output of";
    list_each (word, &secret->command) {
        json_put_text(&draft->failed, list, NULL, *word);
        line = arena_format(&draft->arena, "%s %s", line, shell_quote(&draft->arena, *word));
    }
    answer_row(draft, arena_format(&draft->arena, "secret %s", secret->variable), line, NULL);
}

static void put_cap(struct answer_draft *draft, json_object *object, const char *key, const char *label, uint64_t cap)
{
    char size[UNITS_TEXT_SIZE];
    json_put_number(&draft->failed, object, key, (int64_t)cap);
    if (cap)
        answer_row(draft, label, arena_copy(&draft->arena, units_format_size(size, cap)), NULL);
}

static void describe_network(struct answer_draft *draft, const struct plan *plan)
{
    bool *failed = &draft->failed;
    const struct network_policy *network = plan->has_proxy ? &plan->policy->network : &(struct network_policy){0};
    const char *mode = !plan->is_isolated ? "host" : plan->has_proxy ? "proxy" : "none";
    json_object *object = json_put_object(failed, draft->json, "network");
    json_put_text(failed, object, "mode", mode);
    answer_row(draft, "mode", plan->has_proxy && !network->allow.count ? "proxy, with no host allowed" : mode, NULL);
    json_put_bool(failed, object, "allow_private", network->allow_private);
    if (network->allow_private)
        answer_row(draft, "private addresses", "allowed", NULL);
    json_put_bool(failed, object, "ask", network->asks);
    if (network->asks)
        answer_row(draft, "other hosts", "wait a minute for cordon allow", NULL);
    json_put_bool(failed, object, "ssh_agent", network->ssh_agent);
    if (network->ssh_agent)
        answer_row(draft, "SSH agent", "lists keys and signs", NULL);
    put_cap(draft, object, "max_sent", "most sent", network->max_sent);
    put_cap(draft, object, "max_received", "most received", network->max_received);
    put_rules(draft, object, "allow", "allow", &network->allow);
    put_rules(draft, object, "deny", "deny", &network->deny);
    json_object *published = json_put_array(failed, object, "publish");
    list_each (port, &network->publish) {
        json_put_text(failed, published, NULL, arena_format(&draft->arena, "%u:%u", port->outside, port->inside));
        const char *place = port->outside ? arena_format(&draft->arena, "127.0.0.1:%u", port->outside) : "a free port";
        answer_row(draft, "publish", arena_format(&draft->arena, "port %u, at %s on the host", port->inside, place),
                   NULL);
    }
    json_object *secrets = json_put_array(failed, object, "secrets");
    list_each (secret, &network->secrets) {
        json_object *entry = json_put_object(failed, secrets, NULL);
        json_put_text(failed, entry, "env", secret->variable);
        json_put_text(failed, entry, "file", secret->file);
        put_rules(draft, entry, "hosts",
                  arena_format(&draft->arena, "secret %s", secret->variable ? secret->variable : secret->file),
                  &secret->hosts);
        if (secret->command.count)
            put_command(draft, entry, secret);
    }
    answer_table(draft, "Network");
}

static void describe_promises(struct answer_draft *draft, const struct plan *plan)
{
    report_guarantees(&draft->failed, draft->json, &plan->guarantees);
    list_each (guarantee, &plan->guarantees)
        answer_row(draft, guarantee->name, level_name(guarantee->level), guarantee->mechanism);
    answer_table(draft, "Guarantees");

    json_put_strings(&draft->failed, draft->json, "warnings", &plan->warnings);
    list_each (warning, &plan->warnings)
        answer_row(draft, *warning, NULL, NULL);
    answer_table(draft, "Warnings");
}

static void describe_wasm(struct answer_draft *draft, const struct wasm *wasm, const struct plan *plan)
{
    json_put(&draft->failed, draft->json, "wasm", wasm_describe(wasm, plan, &draft->failed));
    answer_row(draft, "Wasmtime", wasm->library.version, wasm->library.path);
    answer_row(draft, "--fuel", wasm->fuel ? arena_format(&draft->arena, "%" PRIu64, wasm->fuel) : "none", NULL);
    list_each (folder, &plan->preopens)
        answer_row(draft, "preopened", folder->writable ? "read-write" : "read-only", folder->path);
    answer_table(draft, "WebAssembly");
}

/* Refuses what a run would refuse. The sandbox is closed again before anything is described. */
static bool plan_like_a_run(struct sandbox *sandbox, cordon_manager *manager, const char *workspace,
                            const uint64_t *wasm_fuel, cordon_error **error)
{
    const cordon_config *config = cordon_manager_config(manager);
    if (!sandbox_prepare(sandbox, config, &(struct call_choices){.workspace = workspace}, error) ||
        (wasm_fuel &&
         !(sandbox->wasm = wasm_prepare(&sandbox->arena, &sandbox->policy, config, NULL, *wasm_fuel, error))))
        return false;
    bool uses_proxy = !sandbox->policy.full_access && sandbox->policy.network.enabled;
    bool is_planned = (!uses_proxy || network_check(&sandbox->policy, error)) && sandbox_plan(sandbox, error);
    sandbox_close(sandbox);
    return is_planned;
}

static cordon_answer *explain_plan(cordon_manager *manager, const char *workspace, const uint64_t *wasm_fuel,
                                   cordon_error **error)
{
    auto_sandbox struct sandbox sandbox = {0};
    if (!plan_like_a_run(&sandbox, manager, workspace, wasm_fuel, error))
        return NULL;
    auto_answer struct answer_draft draft = answer_draft_new();
    describe_run(&draft, &sandbox);
    describe_mounts(&draft, &sandbox.plan);
    describe_environment(&draft, &sandbox);
    describe_limits(&draft, &sandbox.plan.limits);
    describe_network(&draft, &sandbox.plan);
    if (sandbox.wasm)
        describe_wasm(&draft, sandbox.wasm, &sandbox.plan);
    describe_promises(&draft, &sandbox.plan);
    return answer_finish(&draft, true, error);
}

cordon_answer *cordon_explain(cordon_manager *manager, const char *workspace, cordon_error **error)
{
    return explain_plan(manager, workspace, NULL, error);
}

cordon_answer *cordon_explain_wasm(cordon_manager *manager, const char *workspace, uint64_t fuel, cordon_error **error)
{
    return explain_plan(manager, workspace, &fuel, error);
}

static void put_ability(struct answer_draft *draft, const char *key, bool is_able, const char *flag_key,
                        const char *flag)
{
    json_put_bool(&draft->failed, draft->json, key, is_able);
    json_put_text(&draft->failed, draft->json, flag_key, flag);
    answer_row(draft, key,
               is_able ? "yes"
               : flag  ? arena_format(&draft->arena, "no; it would be with %s", flag)
                       : "no",
               NULL);
}

cordon_answer *cordon_explain_path(cordon_manager *manager, const char *workspace, const char *path,
                                   cordon_error **error)
{
    if (!path || !path[0]) {
        error_set(error, ERROR_INVALID, "the path to explain is empty");
        return NULL;
    }
    auto_sandbox struct sandbox sandbox = {0};
    struct access access;
    if (!plan_like_a_run(&sandbox, manager, workspace, NULL, error) ||
        !access_explain(&sandbox.arena, &sandbox.plan, sandbox.facts, path, &access, error))
        return NULL;

    auto_answer struct answer_draft draft = answer_draft_new();
    put_fact(&draft, "path", access.path);
    json_put_text(&draft.failed, draft.json, "inside", access.inside);
    if (!text_equal(access.inside, access.path))
        answer_row(&draft, "inside", access.inside, NULL);
    put_ability(&draft, "visible", access.is_visible, "to_read", access.to_read);
    put_ability(&draft, "writable", access.is_writable, "to_write", access.to_write);
    json_put_bool(&draft.failed, draft.json, "private", access.is_private);
    put_fact(&draft, "reason", access.reason);
    answer_table(&draft, NULL);
    return answer_finish(&draft, access.is_visible, error);
}
