#include "policy/load.h"

#include "base/path.h"
#include "policy/defaults.h"
#include "policy/document.h"
#include "policy/keys.h"
#include "policy/nearest.h"
#include "policy/reach.h"
#include "policy/trust.h"

#include <sys/stat.h>

#define CHAIN_LIMIT 8
#define WORKSPACE_POLICY "cordon.json"
#define POLICY_HINT                                                                                                    \
    "the policies are readonly, workspace-write, container, full-access and plugin, or the path of a file"

static const struct {
    const char *name;
    const char *spellings[2]; /* lower case, with nothing between words */
} built_ins[] = {
    {"readonly", {"readonly", "ro"}},           {"workspace-write", {"workspacewrite", "rw"}},
    {"container", {"container", "containers"}}, {"full-access", {"fullaccess", "full"}},
    {"plugin", {"plugin", "plugins"}},
};

struct policy_file {
    const char *path; /* with links followed */
    const char *text;
    enum origin origin;
    bool is_pinned;
};

static bool is_spelling_of(const char *text, const char *spelling)
{
    for (;; text++, spelling++) {
        text += strspn(text, "-_ ");
        if ((*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text) != *spelling)
            return false;
        if (!*text)
            return true;
    }
}

bool load_identify(const struct draft *draft, const char *text, struct policy_source *source, cordon_error **error)
{
    *source = (struct policy_source){0};
    for (size_t i = 0; i < COUNT_OF(built_ins); i++)
        if (is_spelling_of(text, built_ins[i].spellings[0]) || is_spelling_of(text, built_ins[i].spellings[1]))
            source->built_in = built_ins[i].name;
    if (source->built_in)
        return true;
    if (is_spelling_of(text, "none"))
        return fail_with_hint(error, ERROR_INVALID,
                              "choose readonly for the least access, or full-access for no sandbox",
                              "the policy 'none' is ambiguous");
    if (!text[0])
        return fail_with_hint(error, ERROR_INVALID, POLICY_HINT, "the policy's name is empty");

    source->path = draft_path(draft, draft->file_start, text, error);
    struct stat status;
    if (!source->path || strpbrk(text, "/.") || (stat(source->path, &status) == 0 && S_ISREG(status.st_mode)))
        return source->path != NULL;
    struct nearest nearest = {.typed = text};
    for (size_t i = 0; i < COUNT_OF(built_ins); i++)
        nearest_consider(&nearest, built_ins[i].name);
    error_set(error, ERROR_INVALID, "unknown policy '%s'", text);
    if (nearest.is_close)
        error_hint(error, "did you mean %s? (" POLICY_HINT ")", nearest.word);
    else
        error_hint(error, POLICY_HINT);
    return false;
}

static void enter(struct draft *draft, enum origin origin, const char *file)
{
    draft->origin = origin;
    draft->file = file;
    draft->file_start = draft->mount_start = draft->policy->workspace;
}

static bool apply_built_in(struct draft *draft, const char *name, cordon_error **error)
{
    auto_json json_object *document = document_built_in(name, error);
    const char *base = json_get_text(document, "extends");
    if (!document || (base && !apply_built_in(draft, base, error)))
        return false;
    enter(draft, ORIGIN_BUILT_IN, NULL);
    return keys_apply(draft, document, error);
}

/* The text that is compared with the trust store is the text that gets parsed: the file is read once. */
static bool read_file(const struct draft *draft, const char *path, struct policy_file *file, cordon_error **error)
{
    const char *workspace = draft->policy->workspace;
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    struct route route;
    if (!reach_follow(draft->arena, path, workspace, &route, error) ||
        !reach_check_route(path, &route, workspace, error) || !document_read(route.end, "policy file", &text, error))
        return false;
    *file = (struct policy_file){route.end, arena_copy(draft->arena, buffer_text(&text)), ORIGIN_FILE, false};
    if (!route.touches_workspace || draft->trusts_every_file)
        return arena_check(draft->arena, error);

    const char *pinned = NULL;
    if (!trust_find(draft->arena, &draft->policy->caller, file->path, &pinned, error))
        return false;
    file->is_pinned = pinned && text_equal(pinned, file->text);
    file->origin = file->is_pinned ? ORIGIN_FILE : ORIGIN_UNTRUSTED_FILE;
    return true;
}

static bool check_built_in_base(const struct draft *draft, const char *name, cordon_error **error)
{
    if (text_equal(name, "container"))
        return draft_require_trust(draft, "run as root in a writable image", error);
    return !text_equal(name, "full-access") || draft_require_trust(draft, "run on the host", error);
}

static bool find_base(const struct draft *draft, json_object *document, struct policy_source *base,
                      cordon_error **error)
{
    json_object *extends = json_get(document, "extends");
    if (!extends)
        return true;
    if (!json_object_is_type(extends, json_type_string))
        return document_wrong_type("extends", "the name or path of one policy", extends, error);
    if (load_identify(draft, json_object_get_string(extends), base, error) &&
        (base->path ? reach_check_path(draft, base->path, true, error)
                    : check_built_in_base(draft, base->built_in, error)))
        return true;
    error_prefix(error, "extends");
    return false;
}

static bool apply_file(struct draft *draft, const struct policy_file *file, const char *default_base,
                       cordon_error **error);

static bool apply_base(struct draft *draft, const struct policy_file *file, const struct policy_source *base,
                       const char *default_base, cordon_error **error)
{
    if (base->built_in)
        return apply_built_in(draft, base->built_in, error) && defaults_apply(draft, error);
    struct policy_file extended;
    if (!read_file(draft, base->path, &extended, error))
        return false;
    if (strings_contain(&draft->policy->files, extended.path))
        return fail_with_hint(error, ERROR_INVALID, "let one of the files extend a built-in policy",
                              "extends: %s ends up extending itself", extended.path);
    if (draft->policy->files.count == CHAIN_LIMIT)
        return fail_with_hint(error, ERROR_INVALID, "merge some of them",
                              "extends: more than %d files extend one another", CHAIN_LIMIT);
    /* Otherwise a change to the base would change what a trusted file means. */
    if (file->is_pinned && extended.origin == ORIGIN_UNTRUSTED_FILE) {
        error_set(error, ERROR_DENIED, "this trusted file extends %s, which is not trusted", extended.path);
        trust_hint(draft->arena, extended.path, error);
        return false;
    }
    return apply_file(draft, &extended, default_base, error);
}

static bool apply_file(struct draft *draft, const struct policy_file *file, const char *default_base,
                       cordon_error **error)
{
    struct policy_source base = {.built_in = default_base};
    auto_json json_object *document = document_parse(file->text, error);
    strings_add(draft->arena, &draft->policy->files, file->path);
    enter(draft, file->origin, file->path);
    if (document && find_base(draft, document, &base, error) &&
        (draft->only_checks || apply_base(draft, file, &base, default_base, error))) {
        enter(draft, file->origin, file->path);
        if (keys_apply(draft, document, error))
            return arena_check(draft->arena, error);
    }
    /* Only the first file is named in full, so that a long chain cannot push the cause out of the message. */
    error_prefix(error, "%s", text_equal(file->path, draft->policy->name) ? file->path : path_name(file->path));
    return false;
}

bool load_named(struct draft *draft, const char *text, cordon_error **error)
{
    struct policy_source source;
    struct policy_file file;
    if (!load_identify(draft, text, &source, error))
        return false;
    if (source.built_in) {
        draft->policy->name = source.built_in;
        return apply_built_in(draft, source.built_in, error) && defaults_apply(draft, error);
    }
    if (!read_file(draft, source.path, &file, error))
        return false;
    draft->policy->name = file.path;
    return apply_file(draft, &file, "readonly", error);
}

bool load_default(struct draft *draft, const char *built_in, cordon_error **error)
{
    const char *path = path_join(draft->arena, draft->policy->workspace, WORKSPACE_POLICY);
    const char *pinned = NULL;
    bool exists = access(path, F_OK) == 0;
    if (exists && !draft->trusts_every_file && !trust_find(draft->arena, &draft->policy->caller, path, &pinned, error))
        return false;
    if (exists && !pinned && !draft->trusts_every_file) {
        auto_error cordon_error *advice = NULL;
        error_set(&advice, ERROR_DENIED, "%s is not trusted, so it is not used", path);
        trust_hint(draft->arena, path, &advice);
        strings_add(draft->arena, &draft->policy->warnings,
                    arena_format(draft->arena, "%s; %s", cordon_error_message(advice), cordon_error_hint(advice)));
    }
    if (!exists || (!pinned && !draft->trusts_every_file))
        return load_named(draft, built_in, error);

    struct policy_file file;
    if (!read_file(draft, path, &file, error))
        return false;
    /* Going on without the file would drop its hide and deny rules unnoticed. */
    if (pinned && !text_equal(pinned, file.text)) {
        error_set(error, ERROR_DENIED, "%s has changed since it was trusted, and no --policy is given", path);
        trust_hint(draft->arena, path, error);
        return false;
    }
    draft->policy->name = file.path;
    return apply_file(draft, &file, built_in, error);
}

/* A kubeconfig or a pod template, in JSON or YAML. No policy has these keys. */
static bool is_for_kubernetes(struct arena *arena, const char *text, json_object *document)
{
    static const char *const keys[] = {"apiVersion", "clusters", "contexts", "current-context",
                                       "metadata",   "spec",     "users"};
    const char *lines = arena_format(arena, "\n%s", text);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (document ? json_get(document, keys[i]) != NULL
                     : strstr(lines, arena_format(arena, "\n%s:", keys[i])) != NULL)
            return true;
    return false;
}

bool load_check_file(struct arena *arena, const struct caller *caller, const char *path, const char **text,
                     cordon_error **error)
{
    auto_buffer struct buffer content = DOCUMENT_TEXT;
    if (!document_read(path, "policy file", &content, error))
        return false;
    *text = arena_copy(arena, buffer_text(&content));
    /* A servers file is checked when it is used, since that needs the variables that it names. So are a cluster's. */
    auto_json json_object *document = document_parse(*text, NULL);
    if (json_get(document, "mcpServers") || json_get(document, "servers") ||
        json_get(json_get(document, "mcp"), "servers") || is_for_kubernetes(arena, *text, document))
        return arena_check(arena, error);
    struct policy policy = {*caller, .name = path, .workspace = path_parent(arena, path)};
    auto_draft struct draft draft = {.arena = arena, .policy = &policy, .only_checks = true};
    return apply_file(&draft, &(struct policy_file){path, *text, ORIGIN_FILE, false}, "readonly", error);
}
