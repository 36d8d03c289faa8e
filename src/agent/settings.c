#include "agent/settings.h"

#include "base/text.h"
#include "policy/document.h"

#define DIGITS "0123456789"
#define ALPHANUMERIC DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
/* Keys have a run of letters and digits this long, and names of models and commands do not. */
#define RANDOM_RUN 20

/* Saved permissions quote whole commands, with whatever token was in them. */
static bool looks_like_credential(const char *text)
{
    static const char *const marks[] = {
        "bearer ", "authorization:", "api-key:", "key=", "token=", "secret=", "password=", "passwd=", "sk-ant-"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strcasestr(text, marks[i]))
            return true;
    for (const char *url = text; (url = strstr(url, "://"));) {
        url += 3;
        size_t user = strcspn(url, "@/ ");
        if (url[user] == '@' && memchr(url, ':', user))
            return true;
    }
    while (*text) {
        size_t run = strspn(text, ALPHANUMERIC);
        bool has_digit = false;
        for (size_t i = 0; i < run; i++)
            has_digit |= text[i] >= '0' && text[i] <= '9';
        if (run >= RANDOM_RUN && has_digit)
            return true;
        text += run ? run : 1;
    }
    return false;
}

/* Removes what looks like a credential; false if the value itself does. NOLINTNEXTLINE(misc-no-recursion) */
static bool scrub(json_object *value)
{
    if (json_object_is_type(value, json_type_string))
        return !looks_like_credential(json_object_get_string(value));
    for (size_t i = json_length(value); i-- > 0;)
        if (!scrub(json_object_array_get_idx(value, i)))
            json_object_array_del_idx(value, i, 1);
    if (!json_object_is_type(value, json_type_object))
        return true;
    struct lh_entry *next = NULL;
    for (struct lh_entry *entry = lh_table_head(json_object_get_object(value)); entry; entry = next) {
        next = lh_entry_next(entry);
        if (looks_like_credential(lh_entry_k(entry)) || !scrub(lh_entry_v(entry)))
            json_object_object_del(value, lh_entry_k(entry));
    }
    return true;
}

static const char *select_json(struct arena *arena, const char *text, const struct strings *keep, cordon_error **error)
{
    auto_free char *plain = document_without_comments(text, error);
    auto_json json_object *all = plain ? json_parse(plain, strlen(plain)) : NULL;
    if (!json_object_is_type(all, json_type_object)) {
        error_set(error, ERROR_INVALID, "it is not a JSON object");
        return NULL;
    }
    auto_json json_object *kept = json_object_new_object();
    bool failed = !kept;
    list_each (name, keep) {
        const char *dot = strchr(*name, '.');
        const char *section = dot ? arena_copy_bytes(arena, *name, (size_t)(dot - *name)) : NULL;
        const char *key = dot ? dot + 1 : *name;
        json_object *value = json_get(section ? json_get(all, section) : all, key);
        json_object *parent = section ? json_get(kept, section) : kept;
        if (value && scrub(value) && !json_get(parent, key))
            json_put(&failed, parent ? parent : json_put_object(&failed, kept, section), key, json_object_get(value));
    }
    int layout = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *selected = failed ? NULL : json_object_to_json_string_ext(kept, layout);
    if (!selected) {
        error_set_no_memory(error);
        return NULL;
    }
    return json_object_object_length(kept) ? arena_format(arena, "%s\n", selected) : "";
}

static bool is_whole_value(const char *value)
{
    return value[0] && !strchr("#|>&*{", value[0]) && (value[0] != '[' || strchr(value, ']'));
}

/* The quotes of a TOML string that is still open at the end of the line, or NULL. */
static const char *open_quotes(const char *line, const char *quotes)
{
    for (const char *at = line; *at && (quotes || *at != '#'); at++) {
        const char *found = text_after(at, "\"\"\"") ? "\"\"\"" : text_after(at, "'''") ? "'''" : NULL;
        if (found && (!quotes || text_equal(found, quotes))) {
            quotes = quotes ? NULL : found;
            at += 2;
        }
    }
    return quotes;
}

static const char *select_lines(struct arena *arena, const char *text, bool is_toml, const struct strings *keep)
{
    struct strings lines = {0};
    struct strings taken = {0};
    strings_split(arena, &lines, text, "\n");
    const char *selected = "";
    const char *quotes = NULL;
    list_each (each, &lines) {
        const char *line = *each + (is_toml ? strspn(*each, " \t") : 0);
        bool is_in_string = quotes != NULL;
        quotes = is_toml ? open_quotes(line, quotes) : NULL;
        if (is_in_string || quotes)
            continue;
        if (is_toml && line[0] == '[')
            break;
        const char *name = arena_copy_bytes(arena, line, strspn(line, ALPHANUMERIC "-_"));
        const char *rest = line + strlen(name) + strspn(line + strlen(name), " \t");
        if (*rest != (is_toml ? '=' : ':') || !strings_contain(keep, name) || strings_contain(&taken, name) ||
            !is_whole_value(rest + 1 + strspn(rest + 1, " \t")) || looks_like_credential(line))
            continue;
        list_add(arena, &taken, name);
        selected = arena_format(arena, "%s%s\n", selected, line);
    }
    return selected;
}

const char *settings_select(struct arena *arena, const char *file_name, const char *text, const struct strings *keep,
                            cordon_error **error)
{
    bool is_toml = text_ends_with(file_name, ".toml");
    const char *selected = !text[strspn(text, " \t\n")] ? ""
                           : is_toml || text_ends_with(file_name, ".yml") || text_ends_with(file_name, ".yaml")
                               ? select_lines(arena, text, is_toml, keep)
                               : select_json(arena, text, keep, error);
    return arena_check(arena, error) ? selected : NULL;
}
