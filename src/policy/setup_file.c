#include "policy/setup_file.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/groups.h"

#include <sys/stat.h>

#define SPACES " \t\n\r"
#define LOCK_TIMEOUT (5 * SECOND)

/* bare is text with its comments and trailing commas blanked, so an offset means the same in both. */
struct edit {
    struct arena *arena;
    const char *text, *bare;
};

static void splice_text(struct edit *edit, size_t start, size_t end, const char *put)
{
    if (edit->arena->failed)
        return;
    const char *text = arena_format(edit->arena, "%.*s%s%s", (int)start, edit->text, put, edit->text + end);
    const char *bare = arena_format(edit->arena, "%.*s%s%s", (int)start, edit->bare, put, edit->bare + end);
    if (!edit->arena->failed)
        *edit = (struct edit){edit->arena, text, bare};
}

static size_t skip(const struct edit *edit, size_t at, const char *characters)
{
    return at + strspn(edit->bare + at, characters);
}

/* The text has been parsed, so it is well formed. */
static size_t value_end(const struct edit *edit, size_t at)
{
    const char *bare = edit->bare;
    if (!strchr("\"[{", bare[at]))
        return at + strcspn(bare + at, SPACES ",]}");
    int depth = 0;
    bool is_quoted = false;
    for (; bare[at]; at++) {
        if (is_quoted && bare[at] == '\\')
            at++;
        else if (bare[at] == '"')
            is_quoted = !is_quoted;
        else if (!is_quoted)
            depth += (bare[at] == '[' || bare[at] == '{') - (bare[at] == ']' || bare[at] == '}');
        if (!is_quoted && depth == 0)
            return at + 1;
    }
    return at;
}

/* Where a string stands as an item of an array or a key of an object, or 0. */
static size_t find(const struct edit *edit, size_t container, const char *wanted)
{
    for (size_t at = skip(edit, container + 1, SPACES); edit->bare[at] == '"';) {
        size_t end = value_end(edit, at);
        auto_json json_object *word = json_parse(edit->bare + at, end - at);
        if (word && text_equal(json_object_get_string(word), wanted))
            return at;
        if (edit->bare[container] == '{')
            end = value_end(edit, skip(edit, end, SPACES ":"));
        at = skip(edit, end, SPACES ",");
    }
    return 0;
}

static void prepend(struct edit *edit, size_t container, const char *item, int depth)
{
    bool is_empty = strchr("]}", edit->bare[skip(edit, container + 1, SPACES)]) != NULL;
    const char *after = is_empty ? arena_format(edit->arena, "\n%*s", 2 * depth - 2, "") : ",";
    splice_text(edit, container + 1, container + 1, arena_format(edit->arena, "\n%*s%s%s", 2 * depth, "", item, after));
}

/* Where the member's value starts. One that is missing or null is made. */
static size_t member(struct edit *edit, size_t object, const char *key, const char *empty, int depth)
{
    if (!find(edit, object, key))
        prepend(edit, object, arena_format(edit->arena, "\"%s\": %s", key, empty), depth);
    size_t at = skip(edit, value_end(edit, find(edit, object, key)), SPACES ":");
    if (edit->bare[at] == 'n')
        splice_text(edit, at, value_end(edit, at), empty);
    return at;
}

static size_t host_list(struct edit *edit)
{
    size_t groups = member(edit, skip(edit, 0, SPACES), "groups", "{}", 1);
    size_t list = member(edit, groups, "packages", "[]", 2);
    if (edit->bare[list] == '{')
        list = member(edit, list, "hosts", "[]", 3);
    if (edit->bare[list] == '"') {
        splice_text(edit, value_end(edit, list), value_end(edit, list), "]");
        splice_text(edit, list, list, "[");
    }
    return list;
}

static void remove_item(struct edit *edit, size_t list, size_t start)
{
    size_t end = value_end(edit, start);
    size_t next = skip(edit, end, SPACES);
    size_t comma = edit->bare[next] == ',' ? next : end + strspn(edit->text + end, SPACES);
    bool is_followed = edit->text[comma] == ',';
    if (is_followed)
        splice_text(edit, comma, comma + 1, "");
    /* The line break before it stays if it ends a comment. */
    size_t line = start;
    while (line > list + 1 && strchr(" \t", edit->text[line - 1]))
        line--;
    bool is_alone = edit->text[line - 1] == '\n' && edit->text[end] == '\n';
    splice_text(edit, is_alone ? line : start, end + is_alone, "");
    for (comma = line - 1; comma > list && strchr(SPACES, edit->bare[comma]);)
        comma--;
    if (!is_followed && edit->bare[comma] == ',')
        splice_text(edit, comma, comma + 1, "");
}

/* Only a host that setup itself added is ever taken away again. */
static struct strings update_hosts(struct edit *edit, json_object *managers, json_object *added_before)
{
    struct arena *arena = edit->arena;
    struct strings wanted = {0};
    struct strings before = {0};
    struct strings added = {0};
    json_object_iter manager;
    json_object_object_foreachC(managers, manager)
    {
        document_strings(arena, json_get(manager.val, "hosts"), "", &wanted, NULL);
    }
    document_strings(arena, added_before, "", &before, NULL);
    size_t list = host_list(edit);
    list_each (host, &before) {
        size_t at = find(edit, list, *host);
        if (strings_contain(&wanted, *host))
            strings_add_once(arena, &added, *host);
        else if (at > list)
            remove_item(edit, list, at);
    }
    list_each (host, &wanted) {
        if (find(edit, list, *host))
            continue;
        auto_json json_object *quoted = json_object_new_string(*host);
        arena->failed |= !quoted;
        prepend(edit, list, json_text(quoted), 3);
        strings_add_once(arena, &added, *host);
    }
    return added;
}

static const char *indented(struct arena *arena, json_object *value)
{
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                                 JSON_C_TO_STRING_NOSLASHESCAPE);
    auto_buffer struct buffer out = DOCUMENT_TEXT;
    for (const char *at = text; at && *at; at++)
        buffer_append(&out, *at == '\n' ? "\n  " : at, *at == '\n' ? 3 : 1);
    arena->failed |= !text || out.failed;
    return arena_copy(arena, buffer_text(&out));
}

static const char *rewrite(struct arena *arena, const char *text, json_object *found, cordon_error **error)
{
    auto_json json_object *config = groups_parse_config(arena, text, error);
    auto_free char *bare = config ? document_without_comments(text, error) : NULL;
    if (!bare)
        return NULL;
    bool failed = false;
    auto_json json_object *setup = json_object_new_object();
    json_object *managers = json_put_object(&failed, setup, "managers");
    json_object *sources[] = {json_get(json_get(config, "setup"), "managers"), found};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        json_object_iter manager;
        if (!sources[i])
            continue;
        json_object_object_foreachC(sources[i], manager)
        {
            json_put(&failed, managers, manager.key, json_object_get(manager.val));
        }
    }
    if (failed) {
        error_set_no_memory(error);
        return NULL;
    }

    struct edit edit = {arena, text, bare};
    size_t top = skip(&edit, 0, SPACES);
    member(&edit, top, "setup", "{}", 1);
    struct strings added = update_hosts(&edit, managers, json_get(json_get(config, "setup"), "added"));
    json_put_strings(&arena->failed, setup, "added", &added);
    size_t start = member(&edit, top, "setup", "{}", 1);
    splice_text(&edit, start, value_end(&edit, start), indented(arena, setup));
    member(&edit, top, "version", "1", 1);
    auto_json json_object *reread = arena_check(arena, error) ? groups_parse_config(arena, edit.text, error) : NULL;
    return reread ? edit.text : NULL;
}

bool setup_file_save(struct arena *arena, const struct caller *caller, json_object *found, cordon_error **error)
{
    const char *folder = place_config(arena, caller);
    if (!folder)
        return fail_with_hint(error, ERROR_NOT_FOUND, "set XDG_CONFIG_HOME", "there is no home folder for the config");
    auto_close int held = folder_make(AT_FDCWD, folder, 0700) ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (held < 0 || !fd_lock(held, -1, deadline_in(LOCK_TIMEOUT)))
        return fail_errno(error, "cannot write in %s", folder);

    /* A link into the user's dotfiles stays a link. */
    const char *path = path_join(arena, folder, "config.json");
    const char *real = path_resolve(arena, path);
    struct stat status = {.st_mode = 0600};
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    if (lstat(path, &status) == 0 && (!document_read(path, "config file", &text, error) || stat(path, &status) != 0))
        return fail_errno(error, "cannot look at %s", path);
    const char *content = rewrite(arena, real ? buffer_text(&text) : "{}\n", found, error);
    if (!content) {
        error_prefix(error, "%s", path);
        return false;
    }
    if (strlen(content) > DOCUMENT_LIMIT)
        return fail(error, ERROR_INVALID, "%s would grow past %zu MiB", path, DOCUMENT_LIMIT >> 20);
    return file_replace(AT_FDCWD, real ? real : path, content, strlen(content), status.st_mode & 0777) ||
           fail_errno(error, "cannot write %s", path);
}
