#include "http/program/paused_record.h"

#include "base/text.h"
#include "http/program/egress.h"
#include "http/program/records.h"
#include "http/program/settings.h"
#include "http/program/stored.h"

#define RECORD_KIND "paused"

json_object *paused_record_make(const struct guest *guest, const struct stored *files)
{
    const struct guest_spec *spec = &guest->spec;
    bool failed = false;
    auto_json json_object *record = json_object_new_object();
    json_put_text(&failed, record, "owner", guest->owner->id);
    json_put_text(&failed, record, "files", files->id);
    json_put_text(&failed, record, "token", guest->token);
    json_put_text(&failed, record, "traffic_token", guest->traffic_token);
    json_put_number(&failed, record, "started_at", guest->started_at);
    json_put_number(&failed, record, "paused_at", wall_clock_now());
    json_object *template = json_put_object(&failed, record, "template");
    json_put_text(&failed, template, "id", spec->template.id);
    json_put_text(&failed, template, "alias", spec->template.alias);
    json_put_text(&failed, template, "user", spec->template.user);
    json_put_text(&failed, template, "directory", spec->template.directory);
    json_put_text(&failed, template, "start", spec->template.start_command);
    json_put_text(&failed, template, "ready", spec->template.ready_command);
    json_put_strings(&failed, template, "env", &spec->template.env);
    /* A copy, since another thread writes the record out. */
    json_object *metadata = NULL;
    if (spec->metadata) {
        failed |= json_object_deep_copy(spec->metadata, &metadata, NULL) != 0;
        json_put(&failed, record, "metadata", metadata);
    }
    json_put_strings(&failed, record, "env", &spec->env);
    json_put_number(&failed, record, "memory", (int64_t)spec->memory);
    json_put_number(&failed, record, "millicpus", (int64_t)spec->millicpus);
    json_put_strings(&failed, record, "allow", &spec->allow);
    json_put_strings(&failed, record, "deny", &spec->deny);
    json_put_number(&failed, record, "life", spec->life);
    json_put_bool(&failed, record, "pauses_at_expiry", spec->pauses_at_expiry);
    json_put_bool(&failed, record, "drops_memory_at_expiry", spec->drops_memory_at_expiry);
    json_put_bool(&failed, record, "resumes_on_traffic", spec->resumes_on_traffic);
    json_put_bool(&failed, record, "allows_public_traffic", spec->allows_public_traffic);
    if (spec->host_mask)
        json_put_text(&failed, record, "host_mask", spec->host_mask);
    return failed ? NULL : take(record);
}

bool paused_record_save(const char *id, json_object *record, cordon_error **error)
{
    return record_save(RECORD_KIND, id, record, error);
}

bool paused_record_remove(const char *id, cordon_error **error)
{
    return record_remove(RECORD_KIND, id, error);
}

/* The operator may allow less than when the rules were made, so their hosts are asked for again. */
static void read_allowed(struct arena *arena, json_object *record, struct strings *allow)
{
    struct strings earlier_rules = {0};
    record_strings(arena, record, "allow", &earlier_rules);
    list_each (text, &earlier_rules) {
        struct rule rule;
        if (!rule_parse(arena, *text, &rule, NULL))
            continue;
        const char *hosts = rule.methods.count ? strchr(rule.text, ' ') + 1 : rule.text;
        size_t suffix =
            (rule.path ? strlen(rule.path) : 0) + (rule.port ? strlen(arena_format(arena, ":%u", rule.port)) : 0);
        egress_allow(arena, arena_copy_bytes(arena, hosts, strlen(hosts) - suffix), allow, NULL);
    }
}

/* Its memory and CPUs become the template's wishes, which yield to the operator's limits of today. */
static struct guest_spec read_spec(struct arena *arena, json_object *record, const struct stored *files)
{
    json_object *template = json_get(record, "template"), *metadata = json_get(record, "metadata");
    struct guest_spec spec = {
        .template = {.id = json_get_text(template, "id"),
                     .alias = json_get_text(template, "alias"),
                     .image = files->kind == STORED_HOME ? NULL : files->image,
                     .user = json_get_text(template, "user"),
                     .directory = json_get_text(template, "directory"),
                     .start_command = json_get_text(template, "start"),
                     .ready_command = json_get_text(template, "ready"),
                     .memory = (uint64_t)json_get_number(record, "memory"),
                     .millicpus = (uint64_t)json_get_number(record, "millicpus")},
        .metadata = json_object_is_type(metadata, json_type_object) ? metadata : NULL,
        .life = earlier(json_get_number(record, "life"), settings.max_life),
        .pauses_at_expiry = json_get_bool(record, "pauses_at_expiry"),
        .drops_memory_at_expiry = json_get_bool(record, "drops_memory_at_expiry"),
        .resumes_on_traffic = json_get_bool(record, "resumes_on_traffic"),
        .allows_public_traffic = json_get_bool(record, "allows_public_traffic"),
        .host_mask = json_get_text(record, "host_mask"),
    };
    record_strings(arena, template, "env", &spec.template.env);
    record_strings(arena, record, "env", &spec.env);
    record_strings(arena, record, "deny", &spec.deny);
    read_allowed(arena, record, &spec.allow);
    spec.has_rules = spec.deny.count > 0;
    return spec;
}

static bool copy_exactly(char *out, size_t size, const char *text)
{
    return text && strlen(text) == size - 1 && text_format(out, size, "%s", text);
}

static bool restore(const char *id, json_object *record, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct guest before = {.started_at = json_get_number(record, "started_at"),
                           .ends_at = json_get_number(record, "paused_at")};
    struct stored *files = stored_hold(stored_find(json_get_text(record, "files")));
    if (!files || !json_get_text(json_get(record, "template"), "id") ||
        !copy_exactly(before.id, sizeof before.id, id) ||
        !copy_exactly(before.token, sizeof before.token, json_get_text(record, "token")) ||
        !copy_exactly(before.traffic_token, sizeof before.traffic_token, json_get_text(record, "traffic_token")))
        return fail_with_hint(error, ERROR_INVALID, "mend it, or remove it to give up that sandbox",
                              "the record is damaged");
    const struct key *owner = key_with_id(json_get_text(record, "owner"));
    if (!owner)
        return true;
    struct guest_spec spec = read_spec(&arena, record, files);
    spec.predecessor = &before;
    struct guest *guest = arena_check(&arena, error) ? guest_add_at_rest(owner, &spec, error) : NULL;
    if (guest)
        guest->kept = files;
    return guest;
}

bool paused_records_load(cordon_error **error)
{
    return records_each(RECORD_KIND, restore, error);
}
