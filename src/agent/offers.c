/*
 * Copies the user's instructions and settings to the agent's home. A record, which no command sees, has the fingerprint
 * of each copy. A copy is renewed only while it still has that fingerprint, so what the agent saved stays.
 */
#include "agent/agent.h"
#include "agent/settings.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/reach.h"
#include "storage/home.h"

#include <sys/stat.h>

#define RECORD_NAME "offered.json"
#define RECORD_VERSION 1
#define ENTRY_LIMIT 4096 /* looked at in all of a profile's folders */
#define DEPTH_LIMIT 8

struct offering {
    const cordon_agent *agent;
    struct home home;
    json_object *fingerprints; /* by path in the home */
    bool is_changed, failed;
    size_t entries;
};

static bool put(struct offering *offering, struct arena *arena, const char *to, const char *text, cordon_error **error)
{
    const char *wanted = fingerprint(arena, text);
    const char *last = json_get_text(offering->fingerprints, to);
    if (last ? text_equal(last, wanted) : !text[0])
        return true;
    auto_buffer struct buffer present = DOCUMENT_TEXT;
    bool is_free = home_read(&offering->home, to, &present)
                       ? last && text_equal(last, fingerprint(arena, buffer_text(&present)))
                       : errno == ENOENT;
    if (!is_free) {
        log_debug(config_log(offering->agent->config), "the agent has its own ~/%s, which stays", to);
        return true;
    }
    /* An empty file is no JSON, so settings that have all gone leave an empty object. */
    if (!text[0] && strstr(path_name(to), ".json"))
        wanted = fingerprint(arena, text = "{}\n");
    if (!home_put(&offering->home, to, text, strlen(text), 0600))
        return fail_errno(error, "cannot write ~/%s", to);
    json_put_text(&offering->failed, offering->fingerprints, to, wanted);
    offering->is_changed = true;
    return true;
}

static bool offer_file(struct offering *offering, const struct offer *offer, const char *from, const char *to,
                       cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_buffer struct buffer content = DOCUMENT_TEXT;
    if (!document_read(from, "file", &content, error))
        return false;
    const char *text = buffer_text(&content);
    if (offer->keep.count && !(text = settings_select(&arena, to, text, &offer->keep, error)))
        return false;
    return put(offering, &arena, to, text, error);
}

static bool has_ending(const struct offer *offer, const char *name)
{
    list_each (ending, &offer->endings)
        if (text_ends_with(name, *ending))
            return true;
    return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): depth bounds it. */
static void offer_path(struct offering *offering, const struct offer *offer, const char *from, const char *to,
                       unsigned depth)
{
    auto_arena struct arena arena = {0};
    auto_error cordon_error *error = NULL;
    const char *workspace = offering->agent->policy.workspace;
    struct stat status;
    struct route route;
    if (stat(from, &status) != 0 || (depth > 0 && !S_ISDIR(status.st_mode) && !has_ending(offer, from)))
        return;
    /* Where the user's files are links into the workspace, an agent could point them at any other file. */
    if (!reach_follow(&arena, from, workspace, &route, &error) || !reach_check_route(from, &route, workspace, &error) ||
        (!S_ISDIR(status.st_mode) && !offer_file(offering, offer, route.end, to, &error))) {
        log_warning(config_log(offering->agent->config), "the agent does not get %s: %s", from, error->message);
        return;
    }
    auto_dir DIR *dir = S_ISDIR(status.st_mode) && depth < DEPTH_LIMIT ? opendir(route.end) : NULL;
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        if (entry->d_name[0] == '.' || text_equal(entry->d_name, "node_modules"))
            continue;
        if (offering->entries++ == ENTRY_LIMIT)
            log_warning(config_log(offering->agent->config), "the agent gets only a part of %s: the limit is %d files",
                        from, ENTRY_LIMIT);
        if (offering->entries > ENTRY_LIMIT)
            return;
        offer_path(offering, offer, arena_format(&arena, "%s/%s", from, entry->d_name),
                   arena_format(&arena, "%s/%s", to, entry->d_name), depth + 1);
    }
}

/* A record that cannot be read counts as empty, so that every file in the home counts as the agent's. */
static json_object *read_record(const struct home *home)
{
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    json_object *record = file_read(home->folder, RECORD_NAME, &text) ? json_parse(text.bytes, text.length) : NULL;
    if (json_get_number(record, "version") == RECORD_VERSION &&
        json_object_is_type(json_get(record, "files"), json_type_object))
        return record;
    json_object_put(record);
    bool failed = false;
    record = json_object_new_object();
    json_put_number(&failed, record, "version", RECORD_VERSION);
    json_put_object(&failed, record, "files");
    return record;
}

bool offers_apply(const cordon_agent *agent, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_home struct home home = {0};
    struct policy policy = agent->policy;
    policy.home = policy.home ? policy.home : agent->profile.name;
    if (!home_open(&home, &arena, &policy, error))
        return false;
    auto_json json_object *record = read_record(&home);
    struct offering offering = {agent, home, json_get(record, "files"), .failed = !json_get(record, "files")};
    list_each (offer, &agent->profile.offers) {
        const char *from = NULL;
        list_each (text, &offer->from)
            from = from ? from : profile_path(&arena, &policy.caller, *text);
        if (from)
            offer_path(&offering, offer, from, offer->to, 0);
    }
    if (!offering.is_changed)
        return true;
    const char *text = offering.failed ? NULL : json_text(record);
    if (!text)
        return fail_no_memory(error);
    return file_replace(home.folder, RECORD_NAME, text, strlen(text), 0600) ||
           fail_errno(error, "cannot record what the home %s was given", policy.home);
}
