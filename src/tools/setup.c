/* cordon setup: asks each installed package manager, shows what they reached, and saves it as @packages. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/config.h"
#include "policy/document.h"
#include "policy/mirrors.h"
#include "policy/nearest.h"
#include "policy/setup_file.h"
#include "tools/answer.h"
#include "tools/setup_query.h"

struct survey {
    struct answer_draft *draft;
    const cordon_config *config;
    const char *workspace;
    json_object *table, *listed;
    cordon_manager *runner;
    bool is_cancelled;
    json_object *found; /* the entries to save */
    struct caller caller;
};

/* Its name, not its path: the sandbox's own PATH decides what runs. */
static const char *installed_program(struct arena *arena, const struct caller *caller, json_object *manager)
{
    struct strings folders = {0};
    struct strings programs = {0};
    const char *path = caller_variable(caller, "PATH");
    strings_split(arena, &folders, path ? path : "/usr/bin:/bin", ":");
    document_strings(arena, json_get(manager, "programs"), "", &programs, NULL);
    list_each (program, &programs)
        list_each (folder, &folders)
            if (**folder == '/' && access(path_join(arena, *folder, *program), X_OK) == 0)
                return *program;
    return NULL;
}

static void show_found(struct answer_draft *draft, const char *name, const struct query *query)
{
    if (!query->hosts.count)
        answer_row(draft, name, "needs no host", NULL);
    list_each (host, &query->hosts)
        answer_row(draft, host == query->hosts.items ? name : "",
                   strings_contain(&query->grants, *host) ? "private address" : "host", *host);
    list_each (file, &query->mirrors.files)
        answer_row(draft, "", "settings from", file->source);
    list_each (variable, &query->mirrors.env)
        if (!strstr(*variable, "=/run/cordon/"))
            answer_row(draft, "", "variable", *variable);
}

static void ask(struct survey *survey, const char *name, json_object *manager)
{
    struct answer_draft *draft = survey->draft;
    struct arena *arena = &draft->arena;
    struct query query = {arena,
                          survey->config,
                          survey->workspace,
                          installed_program(arena, &survey->caller, manager),
                          .line = json_get_text(manager, "query"),
                          .manager = survey->runner,
                          .system_settings = mirrors_read_system(arena, manager)};
    auto_error cordon_error *cause = NULL;
    if (query.program)
        log_notice(config_log(survey->config), "asking %s", query.program);
    bool works = query.program &&
                 mirrors_gather(arena, &survey->caller, survey->table, manager, &query.mirrors, &cause) &&
                 query_run(&query, &cause);
    survey->is_cancelled = cause && cause->code == ERROR_CANCELLED;
    bool has_failed = !works && cause && !query.is_missing;

    json_object *entry = json_put_object(&draft->failed, survey->listed, NULL);
    json_put_text(&draft->failed, entry, "name", name);
    json_put_text(&draft->failed, entry, "status", works ? "ok" : has_failed ? "failed" : "missing");
    json_put_text(&draft->failed, entry, "detail", has_failed ? cause->message : NULL);
    json_put_strings(&draft->failed, entry, "hosts", &query.hosts);
    json_put_strings(&draft->failed, entry, "private", works ? &query.grants : &(struct strings){0});
    if (!works) {
        answer_row(draft, name, has_failed ? "failed" : "not installed",
                   has_failed ? arena_copy(arena, cause->message) : NULL);
        return;
    }
    show_found(draft, name, &query);
    json_object *saved = json_put_object(&draft->failed, survey->found, name);
    json_put_strings(&draft->failed, saved, "hosts", &query.hosts);
    mirrors_write(&query.mirrors, &draft->failed, saved);
}

static bool check_names(json_object *managers, const struct strings *names, cordon_error **error)
{
    list_each (name, names) {
        if (json_get(managers, *name))
            continue;
        struct nearest nearest = {.typed = *name};
        json_object_iter manager;
        json_object_object_foreachC(managers, manager)
        {
            nearest_consider(&nearest, manager.key);
        }
        error_set(error, ERROR_INVALID, "unknown package manager '%s'", *name);
        error_hint(error, nearest.is_close ? "did you mean %s?" : "name one that cordon knows, such as %s",
                   nearest.word);
        return false;
    }
    return true;
}

static bool ask_all(struct survey *survey, const struct strings *names, cordon_error **error)
{
    char workspace[] = "/tmp/cordon-setup-XXXXXX";
    if (!mkdtemp(workspace))
        return fail_errno(error, "cannot make an empty folder in /tmp");
    survey->workspace = arena_copy(&survey->draft->arena, workspace);
    json_object_iter manager;
    json_object_object_foreachC(json_get(survey->table, "managers"), manager)
    {
        if (!survey->is_cancelled && (!names->count || strings_contain(names, manager.key)))
            ask(survey, manager.key, manager.val);
    }
    tree_remove(AT_FDCWD, workspace);
    return !survey->is_cancelled || fail(error, ERROR_CANCELLED, "the manager was shut down");
}

/* A broken config, or an option that would put the queries on the host, is refused before any of them runs. */
static bool check_config(struct arena *arena, const cordon_config *config, cordon_error **error)
{
    struct policy policy;
    struct call_choices call = {.workspace = "/usr", .directory = "/usr", .is_build = true};
    if (!config_resolve(config, &call, arena, &policy, error))
        return false;
    if (policy.full_access)
        return fail_with_hint(error, ERROR_INVALID, "leave out --policy full-access", "setup runs only in a sandbox");
    return policy.network.enabled ||
           fail_with_hint(error, ERROR_INVALID, "leave out --no-network", "setup needs the network");
}

cordon_answer *cordon_setup(cordon_manager *manager, const char *const *names, cordon_setup_callback *confirm,
                            void *context, cordon_error **error)
{
    auto_answer struct answer_draft draft = answer_draft_new();
    auto_arena struct arena arena = {0};
    auto_json json_object *table = document_built_in("packages", error);
    auto_json json_object *found = json_object_new_object();
    struct survey survey = {&draft,
                            cordon_manager_config(manager),
                            .runner = manager,
                            .table = table,
                            .found = found,
                            .listed = json_put_array(&draft.failed, draft.json, "managers")};
    survey.caller = config_caller(survey.config, &arena);
    struct strings chosen = {0};
    for (; names && *names; names++)
        strings_add(&arena, &chosen, *names);
    if (!table || !(found || fail_no_memory(error)) || !check_names(json_get(table, "managers"), &chosen, error) ||
        !check_config(&arena, survey.config, error) || !ask_all(&survey, &chosen, error))
        return NULL;
    answer_table(&draft, NULL);

    bool has_any = json_object_object_length(found) > 0;
    cordon_answer *answer = answer_finish(&draft, has_any, error);
    if (!answer || !has_any)
        return answer;
    if (confirm && !confirm(context, answer))
        error_set(error, ERROR_CANCELLED, "nothing was saved");
    else if (setup_file_save(&arena, &survey.caller, found, error))
        return answer;
    cordon_answer_free(answer);
    return NULL;
}
