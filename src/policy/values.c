#include "policy/values.h"

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/document.h"
#include "policy/groups.h"
#include "policy/load.h"
#include "policy/reach.h"
#include "policy/secret.h"
#include "policy/variables.h"

#include <inttypes.h>

#define PATH_COUNT_LIMIT 10000
#define IMAGE_LIMIT 512
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define UNUSED __attribute__((unused))

static void *field_of(const struct draft *draft, const struct option *option)
{
    return (char *)draft->policy + option->field;
}

bool value_parse_switch(const char *text, bool *value, cordon_error **error)
{
    *value = strcasecmp(text, "true") == 0 || text_equal(text, "1");
    return *value || strcasecmp(text, "false") == 0 || text_equal(text, "0") ||
           fail_with_hint(error, ERROR_INVALID, "write true, 1, false or 0", "'%s' is not a boolean", text);
}

bool apply_switch(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    return value_parse_switch(value, field_of(draft, option), error);
}

bool apply_opposite_switch(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    bool *field = field_of(draft, option);
    if (!value_parse_switch(value, field, error))
        return false;
    *field = !*field;
    return true;
}

/* choices is "a|b|c", in the order of the enumeration that it stands for. */
static bool parse_choice(const char *choices, const char *value, unsigned *index, cordon_error **error)
{
    const char *at = choices;
    for (unsigned i = 0; *at; i++) {
        size_t length = strcspn(at, "|");
        if (strlen(value) == length && strncasecmp(at, value, length) == 0) {
            *index = i;
            return true;
        }
        at += length + (at[length] == '|');
    }
    error_set(error, ERROR_INVALID, "'%s' is not one of the choices", value);
    error_hint(error, "choose from %s", choices);
    return false;
}

bool apply_choice(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    _Static_assert(sizeof draft->policy->backend == sizeof(unsigned), "enumerations are stored as unsigned");
    return parse_choice(option->flag.argument, value, field_of(draft, option), error);
}

bool apply_access(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    unsigned index = 0;
    if (!parse_choice("read-only|read-write", value, &index, error))
        return false;
    draft->policy->access = (enum workspace_access)index;
    return true;
}

static bool parse_count(const struct option *option, const char *value, uint64_t *count, cordon_error **error)
{
    if (units_parse_number(value, 1, count) && (*count == 0 || (*count >= option->least && *count <= option->most)))
        return true;
    error_set(error, ERROR_INVALID, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, value, option->least,
              option->most);
    error_hint(error, "write one in plain digits%s", option->least ? ", or 0 for no limit" : "");
    return false;
}

bool apply_count(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    return parse_count(option, value, field_of(draft, option), error);
}

bool check_count(UNUSED struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    return parse_count(option, value, &(uint64_t){0}, error);
}

bool apply_retries(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    uint64_t count = 0;
    if (!parse_count(option, value, &count, error))
        return false;
    draft->policy->retries = (unsigned)count;
    return true;
}

bool apply_proxy_port(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    uint64_t port = 0;
    if (!parse_count(option, value, &port, error))
        return false;
    draft->policy->network.proxy_port = port ? (uint16_t)port : DEFAULT_PROXY_PORT;
    return true;
}

bool apply_cpus(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    uint64_t nanocpus = 0;
    /* The kernel's smallest quota is a hundredth of its period. */
    if (units_parse_number(value, 1000000000, &nanocpus) &&
        (nanocpus == 0 || (nanocpus >= 10000000 && nanocpus <= 8192000000000))) {
        draft->policy->limits.millicpus = (nanocpus + 500000) / 1000000;
        return true;
    }
    return fail_with_hint(error, ERROR_INVALID, "write a number from 0.01 to 8192, such as 1.5, or 0 for no limit",
                          "'%s' is not a number of CPUs", value);
}

bool apply_time(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    return units_parse_time(value, field_of(draft, option), error);
}

bool check_time(UNUSED struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    return units_parse_time(value, &(int64_t){0}, error);
}

bool apply_size(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    return units_parse_size(value, false, field_of(draft, option), error);
}

static bool parse_size_or_share(struct arena *arena, const char *value, uint64_t *size, uint64_t *percent,
                                cordon_error **error)
{
    *percent = 0;
    if (!text_ends_with(value, "%"))
        return units_parse_size(value, false, size, error);
    if (units_parse_number(arena_copy_bytes(arena, value, strlen(value) - 1), 1, percent) && *percent >= 1 &&
        *percent <= 100)
        return true;
    return fail_with_hint(error, ERROR_INVALID, "write a whole share from 1% to 100%, or a size such as 512M",
                          "'%s' is not a size", value);
}

bool apply_memory(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    draft->memory_floor = 0;
    return parse_size_or_share(draft->arena, value, &draft->policy->limits.memory, &draft->memory_percent, error);
}

bool apply_memory_floor(struct draft *draft, UNUSED const struct option *option, const char *value,
                        cordon_error **error)
{
    return units_parse_size(value, false, &draft->memory_floor, error);
}

bool apply_tmp_size(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    return parse_size_or_share(draft->arena, value, &draft->policy->limits.tmp_size, &draft->tmp_percent, error);
}

bool apply_max_output(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    return units_parse_size(value, true, &draft->policy->limits.max_output, error);
}

static bool is_word(const char *text, const char *characters)
{
    return strspn(text, ALPHANUMERIC) > 0 && !text[strspn(text, characters)] && strlen(text) <= IMAGE_LIMIT;
}

/* The engine contacts a registry from the host, where the proxy's checks do not apply. */
static bool names_local_registry(struct arena *arena, const char *image)
{
    const char *first = arena_copy_bytes(arena, image, strcspn(image, "/"));
    if (!strchr(image, '/') || (!strpbrk(first, ".:") && strcasecmp(first, "localhost") != 0))
        return false;
    struct rule rule;
    return !rule_parse(arena, first, &rule, NULL) || reach_is_local(&rule) ||
           (rule.kind == RULE_NAME && !strchr(rule.host, '.'));
}

bool apply_image(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    if (!is_word(value + (value[0] == '['), ALPHANUMERIC "._-/:@]") || strstr(value, "..") || strstr(value, "//"))
        return fail_with_hint(error, ERROR_INVALID, "write one such as example.com/builder:1",
                              "'%s' is not an image reference", value);
    draft->policy->image = arena_copy(draft->arena, value);
    return !names_local_registry(draft->arena, value) ||
           draft_require_trust(draft, "name a registry at a local address", error);
}

static bool check_stored_name(const char *name, const char *kind, cordon_error **error)
{
    return (is_word(name, ALPHANUMERIC "._-") && !strchr(".-", name[0]) && strlen(name) <= 64) ||
           fail_with_hint(error, ERROR_INVALID, "use up to 64 letters, digits, '_', and after the first, '.' or '-'",
                          "'%s' is not the name of a %s", name, kind);
}

bool check_stage_name(const char *name, cordon_error **error)
{
    return check_stored_name(name, "stage", error);
}

bool check_home_name(const char *name, cordon_error **error)
{
    return check_stored_name(name, "home", error);
}

bool apply_home(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    draft->policy->home = arena_copy(draft->arena, value);
    return check_home_name(value, error);
}

bool apply_stage(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    draft->policy->stage = arena_copy(draft->arena, value);
    return check_stage_name(value, error);
}

bool apply_runtime(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    if (!is_word(value, ALPHANUMERIC "._-"))
        return fail_with_hint(error, ERROR_INVALID, "name one that the engine or the cluster lists, such as runsc",
                              "'%s' is not the name of a runtime", value);
    draft->policy->runtime = arena_copy(draft->arena, value);
    return true;
}

bool check_policy(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    struct policy_source source;
    return !draft->only_checks || load_identify(draft, value, &source, error);
}

bool check_folder(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    return draft_path(draft, "/", value, error) != NULL;
}

bool apply_mount_at(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    const char *path = value[0] == '/' ? draft_path(draft, "/", value, error) : "/";
    if (!path || text_equal(path, "/"))
        return fail_with_hint(error, ERROR_INVALID, "give an absolute path below /, such as /workspace",
                              "the workspace cannot be shown at '%s'", value);
    draft->policy->mount_at = path;
    return true;
}

static const char *add_path(struct draft *draft, struct strings *list, const char *start, const char *value,
                            bool grants, cordon_error **error)
{
    if (list->count == PATH_COUNT_LIMIT) {
        error_set(error, ERROR_INVALID, "there are more than %d paths", PATH_COUNT_LIMIT);
        error_hint(error, "name the folders that hold them");
        return NULL;
    }
    const char *path = draft_path(draft, start, value, error);
    if (!path || !reach_check_path(draft, path, grants, error))
        return NULL;
    strings_add_once(draft->arena, list, path);
    return path;
}

bool apply_private(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    struct strings named = {0};
    const char *path = add_path(draft, &named, draft->mount_start, value, false, error);
    if (path)
        strings_add_once(draft->arena, &draft->policy->private_paths,
                         arena_format(draft->arena, "%s%s", path, text_ends_with(value, "/") ? "/" : ""));
    return path != NULL;
}

bool apply_read(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    return add_path(draft, &draft->policy->read, draft->mount_start, value, true, error) != NULL;
}

static bool is_in_git_folder(struct arena *arena, const char *path, const char *workspace)
{
    const char *below = path_below(path, workspace);
    return !below || strcasestr(arena_format(arena, "/%s/", below), "/.git/");
}

static void remove_path(struct strings *list, const char *path)
{
    list_each (item, list) {
        if (text_equal(*item, path)) {
            *item = list->items[--list->count];
            list->items[list->count] = NULL;
            return;
        }
    }
}

bool apply_write(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    struct policy *policy = draft->policy;
    size_t known = policy->write.count;
    const char *path = add_path(draft, &policy->write, draft->mount_start, value, true, error);
    if (!path)
        return false;
    if (draft->origin != ORIGIN_UNTRUSTED_FILE) {
        remove_path(&policy->untrusted_write, path);
        return true;
    }
    /* Only the planner knows where else a repository keeps hooks and config. */
    if (policy->write.count > known)
        strings_add(draft->arena, &policy->untrusted_write, path);
    struct route route;
    if (!reach_follow(draft->arena, path, policy->workspace, &route, error))
        return false;
    if (is_in_git_folder(draft->arena, path, policy->workspace) ||
        is_in_git_folder(draft->arena, route.end, policy->workspace))
        return draft_require_trust(draft, "make git's own files writable", error);
    return true;
}

static bool looks_mistyped(const char *path)
{
    static const char *const starts[] = {"$", " ", "\"", "'", "\u2018", "\u201c"};
    static const char *const parts[] = {"\u00a0", "\u200b", "\ufeff", ",*", ", *", ",."};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (text_after(path, starts[i]))
            return true;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (strstr(path, parts[i]))
            return true;
    return strpbrk(path, "\\\r\n\t") || text_ends_with(path, " ");
}

static bool resembles_secrets_group(const char *value)
{
    return strcasecmp(value, SECRETS_GROUP) == 0 || (value[0] == '@' && text_distance(value, SECRETS_GROUP) <= 2);
}

/* Whoever writes "**.pem" expects every depth, and would not notice that the deeper files stay open. */
static void warn_of_joined_stars(struct draft *draft, const struct path_pattern *pattern)
{
    list_each (part, &pattern->parts) {
        if (!strstr(*part, "**") || text_equal(*part, "**"))
            continue;
        strings_add(draft->arena, &draft->policy->warnings,
                    arena_format(draft->arena,
                                 "in the pattern '%s', ** is joined to a name, so it enters no folder; "
                                 "give it a place of its own, as in '**/*.pem'",
                                 pattern->text));
        return;
    }
}

static bool add_pattern(struct draft *draft, bool hides, const char *value, cordon_error **error)
{
    struct path_pattern pattern = {arena_copy(draft->arena, value), .hides = hides,
                                   .is_exception = hides && value[0] == '!',
                                   .is_callers = draft->origin == ORIGIN_CALLER};
    if (draft->origin == ORIGIN_UNTRUSTED_FILE)
        pattern.untrusted_file = arena_copy(draft->arena, draft->file ? draft->file : "");
    if (hides && text_equal(value, SECRETS_GROUP)) {
        pattern.is_secrets = true;
        list_add(draft->arena, &draft->policy->patterns, pattern);
        return true;
    }
    value += pattern.is_exception;
    size_t length = strcspn(value, "*?[");
    while (length && value[length - 1] != '/')
        length--;
    strings_split(draft->arena, &pattern.parts, value + length, "/");
    if (looks_mistyped(value) || strchr(value + length, '{') || value[0] == '!' || !value[0] ||
        strings_contain(&pattern.parts, "..") || strings_contain(&pattern.parts, "."))
        return fail_with_hint(error, ERROR_INVALID,
                              "give one pattern at a time, with *, ?, [a-z] and **, and no braces, quotes, $VARIABLE, "
                              "backslash or stray blank, ! only at the start of a --hide, "
                              "and no . or .. after a wildcard",
                              "cannot use the pattern '%s'", pattern.text);
    if (pattern.parts.count > PATTERN_PART_LIMIT || draft->policy->patterns.count == PATH_COUNT_LIMIT)
        return fail_with_hint(error, ERROR_INVALID, "let ** stand for the folders between",
                              "a policy may have %d patterns of %d parts each", PATH_COUNT_LIMIT, PATTERN_PART_LIMIT);
    const char *base = length ? arena_copy_bytes(draft->arena, value, length) : ".";
    pattern.base = draft_path(draft, draft->mount_start, base, error);
    if (!pattern.base || !reach_check_path(draft, pattern.base, false, error))
        return false;
    warn_of_joined_stars(draft, &pattern);
    list_add(draft->arena, &draft->policy->patterns, pattern);
    return true;
}

bool apply_restriction(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    /* Whether it is a pattern never depends on the disk, where a command could plant a file of that very name. */
    bool hides = field_of(draft, option) == &draft->policy->hide;
    if (strpbrk(value, "*?") || (hides && (value[0] == '!' || text_equal(value, SECRETS_GROUP))))
        return add_pattern(draft, hides, value, error);
    if (strchr(value, '[') && !looks_mistyped(value) && !add_pattern(draft, hides, value, error))
        return false;
    const char *path = add_path(draft, field_of(draft, option), draft->mount_start, value, false, error);
    /* A missing path is no error here, so a mistyped one would leave the real file open unnoticed. */
    bool is_group = resembles_secrets_group(value);
    bool is_suspect = is_group || looks_mistyped(value) || strchr(value, ',');
    if (!path || draft->only_checks || !is_suspect || access(path, F_OK) == 0)
        return path != NULL;
    return fail_with_hint(error, ERROR_INVALID,
                          is_group ? "for the usual credential files, write --hide " SECRETS_GROUP
                                   : "name one path at a time, with no quotes, $VARIABLE, backslash or stray blank",
                          "nothing is named '%s', so there is nothing to %s", value, option->flag.name);
}

bool apply_upstream_ca(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    const char *path = add_path(draft, &draft->policy->network.upstream_ca, draft->file_start, value, true, error);
    if (!path || draft->only_checks || access(path, R_OK) == 0)
        return path != NULL;
    error_set_errno(error, "cannot read %s", path);
    error_hint(error, "name a file of PEM certificates");
    return false;
}

bool apply_allow(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    struct rules *allow = &draft->policy->network.allow;
    size_t first = allow->count;
    if (!groups_add_rules(draft, value, allow, error))
        return false;
    /* Any file gets @packages by extending workspace-write, so the user's local mirrors there need no trust. */
    if (draft->origin != ORIGIN_UNTRUSTED_FILE || strcasecmp(value, "@packages") == 0)
        return true;
    for (size_t i = first; i < allow->count; i++)
        if (reach_is_local(&allow->items[i]))
            return draft_require_trust(
                draft, arena_format(draft->arena, "allow the local address %s", allow->items[i].text), error);
    return true;
}

bool apply_deny(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    return groups_add_rules(draft, value, &draft->policy->network.deny, error);
}

bool apply_secret(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    if (value[0] != '{')
        return secret_add_text(draft, value, error);
    auto_json json_object *entry = document_parse(value, error);
    return entry && secret_add_entry(draft, entry, "secret", error);
}

bool apply_secret_file(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    return secret_add_file(draft, value, error);
}

bool apply_resolve(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    struct pinned_names *pins = &draft->policy->network.resolve;
    const char *name = arena_copy_bytes(draft->arena, value, strcspn(value, "="));
    const char *equals = strchr(value, '=');
    struct rule rule;
    struct address address;
    if (!equals || !address_parse(equals + 1, &address) || !rule_parse(draft->arena, name, &rule, NULL) ||
        rule.kind != RULE_NAME || !text_equal(rule.text, rule.host))
        return fail_with_hint(error, ERROR_INVALID,
                              "write NAME=ADDRESS with no port, such as api.example.com=127.0.0.1",
                              "'%s' does not pin a name to an address", value);
    list_each (pin, pins) {
        if (text_equal(pin->name, rule.host)) {
            pin->address = address;
            return true;
        }
    }
    list_add(draft->arena, pins, {rule.host, address});
    return true;
}

bool apply_env(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    return strchr(value, '=') ? variable_assign(draft, value, error) : variable_pass(draft, value, error);
}

bool apply_pass_env(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    return variable_pass(draft, value, error);
}

bool apply_env_file(struct draft *draft, UNUSED const struct option *option, const char *value, cordon_error **error)
{
    const char *workspace = draft->policy->workspace;
    const char *path = draft_path(draft, draft->file_start, value, error);
    if (!path || draft->only_checks)
        return path != NULL;
    struct route route;
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    if (!reach_follow(draft->arena, path, workspace, &route, error) ||
        !reach_check_route(path, &route, workspace, error) || !document_read(path, "env file", &text, error))
        return false;
    if (variables_parse_file(draft, buffer_text(&text), error))
        return true;
    error_prefix(error, "%s", path);
    return false;
}
