#include "agent/program.h"
#include "policy/config.h"
#include "tools/answer.h"

/* A faulty profile is listed with its error, so that it hides no other. */
static void add_profile(struct answer_draft *draft, json_object *list, const struct caller *caller, const char *name)
{
    struct profile profile;
    auto_error cordon_error *fault = NULL;
    bool is_loaded = profile_load(&draft->arena, caller, NULL, name, &profile, &fault);
    const char *program = is_loaded ? program_find(&draft->arena, caller, &profile) : NULL;
    answer_row(draft, name, profile.title, fault ? fault->message : program ? program : "not installed");
    json_object *entry = json_put_object(&draft->failed, list, NULL);
    json_put_text(&draft->failed, entry, "name", name);
    json_put_text(&draft->failed, entry, "title", profile.title);
    json_put_text(&draft->failed, entry, "program", program);
    json_put_text(&draft->failed, entry, "file", profile.file);
    json_put_strings(&draft->failed, entry, "hosts", &profile.hosts);
    json_put_text(&draft->failed, entry, "error", fault ? fault->message : NULL);
}

cordon_answer *cordon_agent_list(const cordon_config *config, cordon_error **error)
{
    auto_answer struct answer_draft draft = answer_draft_new();
    const struct caller caller = config ? config_caller(config, &draft.arena) : caller_capture(&draft.arena, NULL);
    struct strings names = {0};
    if (!profile_names(&draft.arena, &caller, &names, error))
        return NULL;
    json_object *list = json_put_array(&draft.failed, draft.json, "agents");
    answer_row(&draft, "PROFILE", "AGENT", "PROGRAM");
    list_each (name, &names)
        add_profile(&draft, list, &caller, *name);
    answer_table(&draft, NULL);
    return answer_finish(&draft, true, error);
}
