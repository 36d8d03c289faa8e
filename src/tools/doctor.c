/* Goes through the table in checks.c, and writes down what each check found. */
#include "base/text.h"
#include "policy/config.h"
#include "policy/kube_options.h"
#include "tools/answer.h"
#include "tools/checks.h"

static void record(struct answer_draft *draft, json_object *list, const char *name, const char *status,
                   const char *detail, const char *remedy)
{
    json_object *entry = json_put_object(&draft->failed, list, NULL);
    json_put_text(&draft->failed, entry, "name", name);
    json_put_text(&draft->failed, entry, "status", status);
    json_put_text(&draft->failed, entry, "detail", detail);
    json_put_text(&draft->failed, entry, "remedy", remedy);
    answer_row(draft, name, status, detail);
    if (remedy)
        answer_row(draft, "", "remedy", remedy);
}

cordon_answer *cordon_doctor(cordon_manager *manager, cordon_error **error)
{
    auto_answer struct answer_draft draft = answer_draft_new();
    struct arena *arena = &draft.arena;
    auto_config cordon_config *config = kube_options_adopt(cordon_manager_config(manager));
    if (!config) {
        error_set_no_memory(error);
        return NULL;
    }
    struct checkup checkup = {arena, .config = config};
    struct strings passed = {0};
    bool lacks_vital = false;
    json_object *list = json_put_array(&draft.failed, draft.json, "checks");
    for (const struct check *check = doctor_checks(&checkup); check->name; check++) {
        auto_error cordon_error *cause = NULL;
        checkup.is_needless = false;
        if (check->needs && !strings_contain(&passed, check->needs)) {
            record(&draft, list, check->name, "skipped", arena_format(arena, "needs %s", check->needs), NULL);
        } else if (check->attempt(&checkup, &cause)) {
            record(&draft, list, check->name, checkup.is_needless ? "skipped" : "ok", checkup.detail, NULL);
            strings_add(arena, &passed, check->name);
        } else {
            error_set(&cause, ERROR_SYSTEM, "the check could not be made");
            record(&draft, list, check->name, "failed", cause->message, cause->hint[0] ? cause->hint : check->remedy);
            lacks_vital |= check->is_vital;
        }
        if (checkup.backend)
            strings_add_once(arena, &passed, CHECK_ANY_BACKEND);
    }
    answer_table(&draft, NULL);

    bool is_usable = checkup.backend && !lacks_vital;
    json_put_bool(&draft.failed, draft.json, "usable", is_usable);
    json_put_text(&draft.failed, draft.json, "backend", is_usable ? checkup.backend : NULL);
    const char *summary = "No command can run in a sandbox here.";
    if (checkup.is_of_cluster)
        summary = is_usable ? "Commands can run in this cluster." : "This cluster is not ready for cordon.";
    else if (is_usable)
        summary = arena_format(arena, "Commands can run. --backend auto picks %s.", checkup.backend);
    answer_row(&draft, summary, NULL, NULL);
    answer_table(&draft, NULL);
    return answer_finish(&draft, is_usable, error);
}
