/*
 * Files are cut into statements, not parsed: one is copied only if its key is listed, so whatever is not understood
 * stays behind. Comments stay behind too, since old passwords live on in them.
 */
#include "policy/mirror_filter.h"

#include "base/path.h"
#include "base/text.h"
#include "policy/document.h"

#include <regex.h>

#define BLANKS " \t"
#define CA_KEYS                                                                                                        \
    "cert|cafile|(http\\.)?cainfo|ssl_verify|:?ssl_ca_cert|p?npm_config_cafile|"                                       \
    "[A-Z_]+_(CERT|CERT_FILE|CA_CERTS|CA_BUNDLE|CAFILE|CAINFO|SSL_VERIFY)"
#define INNER_CREDENTIAL ".*[[:space:]{,\"'](password|token|secret|_auth[A-Za-z]*|authToken)[\"']?[ \t]*[=:].*"

bool mirror_matches(const char *pattern, const char *text)
{
    char whole[512];
    regex_t compiled;
    if (!pattern || !text_format(whole, sizeof whole, "^(%s)$", pattern) ||
        regcomp(&compiled, whole, REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool matches = regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return matches;
}

static const char *finish(struct arena *arena, const struct buffer *text)
{
    arena->failed |= text->failed;
    return arena_copy(arena, buffer_text(text));
}

/* at follows "://". A password may hold any character, so all up to the last '@' goes, unless that opens a path. */
static const char *copy_url(const char *at, struct buffer *out)
{
    const char *end = at + strcspn(at, " \t\n<");
    const char *next = memmem(at, (size_t)(end - at), "://", 3);
    if (next) {
        while (next > at && !strchr(",|\"'", *next))
            next--;
        end = next > at ? next : end;
    }
    for (const char *each = at; each < end; each++)
        if (*each == '@' && (each[-1] != '/' || !memchr(at, '/', (size_t)(each - at))))
            at = each + 1;
    while (at < end && !strchr(",|\"'", *at)) {
        if (*at == '?')
            at += strcspn(at, " \t\n<,|\"'");
        else if (text_after(at, "/t/"))
            at += 3 + strcspn(at + 3, "/ \t\n<,|\"'");
        else
            buffer_append(out, at++, 1);
    }
    return at;
}

static const char *without_credentials(struct arena *arena, const char *text)
{
    auto_buffer struct buffer out = DOCUMENT_TEXT;
    for (const char *mark; (mark = strstr(text, "://")); text = copy_url(mark + 3, &out))
        buffer_append(&out, text, (size_t)(mark + 3 - text));
    buffer_append_text(&out, text);
    return finish(arena, &out);
}

const char *mirror_filter_value(const struct mirror_filter *filter, const char *key, const char *value)
{
    struct arena *arena = filter->arena;
    if (!mirror_matches(CA_KEYS, key))
        return without_credentials(arena, value);
    const char *start = value + strspn(value, BLANKS "\"'");
    size_t length = strcspn(start, "\"'\n");
    const char *path = arena_copy_bytes(arena, start, length);
    if (filter->home && text_after(path, "~/"))
        path = path_join(arena, filter->home, path + 2);
    if (path[0] == '/')
        strings_add_once(arena, filter->certificates, path_join(arena, "/", path));
    return arena_format(arena, "%.*s%s%s", (int)(start - value), value, path, start + length);
}

static const char *trimmed(struct arena *arena, const char *text, size_t length, const char *unwanted)
{
    while (length > 0 && strchr(unwanted, text[length - 1]))
        length--;
    size_t skipped = length ? strspn(text, unwanted) : 0;
    return arena_copy_bytes(arena, text + skipped, length - skipped);
}

/* One that touches a quote or a bracket may be part of a password, which must stay whole to be recognised. */
static bool starts_comment(const char *line, size_t at)
{
    if (line[at] != '#' && line[at] != ';')
        return false;
    if (at == 0 || strchr(BLANKS, line[at - 1]))
        return true;
    return strchr("\"']", line[at - 1]) && line[at + strcspn(line + at, BLANKS "@")] != '@';
}

static struct strings lines_without_comments(struct arena *arena, const char *text)
{
    struct strings all = {0};
    struct strings kept = {0};
    strings_split(arena, &all, text, "\n");
    list_each (each, &all) {
        const char *line = *each;
        size_t length = 0;
        while (line[length] && !starts_comment(line, length))
            length++;
        while (length > 0 && strchr(BLANKS, line[length - 1]))
            length--;
        if (length > 0)
            list_add(arena, &kept, arena_copy_bytes(arena, line, length));
    }
    return kept;
}

const char *mirror_filter_text(struct arena *arena, const char *text)
{
    struct strings lines = lines_without_comments(arena, text);
    auto_buffer struct buffer out = DOCUMENT_TEXT;
    list_each (line, &lines)
        buffer_format(&out, "%s\n", *line);
    return without_credentials(arena, finish(arena, &out));
}

static int open_brackets(const char *line)
{
    int depth = 0;
    for (; *line; line++)
        depth += (*line == '[' || *line == '{') - (*line == ']' || *line == '}');
    return depth;
}

/* Joins the line at *index with those that continue it. */
static const char *next_statement(struct arena *arena, const char *format, const struct strings *lines, size_t *index)
{
    auto_buffer struct buffer out = DOCUMENT_TEXT;
    const char *first = lines->items[(*index)++];
    int depth = open_brackets(first);
    buffer_append_text(&out, first);
    for (; *index < lines->count; ++*index) {
        const char *line = lines->items[*index];
        bool is_deeper = strspn(line, BLANKS) > strspn(first, BLANKS);
        if (!((text_equal(format, "toml") && depth > 0) ||
              (text_equal(format, "ini") && is_deeper && first[0] != '[') ||
              (text_equal(format, "yaml") && (is_deeper || depth > 0 || text_after(line, "- ")))))
            break;
        depth += open_brackets(line);
        buffer_format(&out, "\n%s", line);
    }
    return finish(arena, &out);
}

static const char *filter_statements(const struct mirror_filter *filter, json_object *manager, const char *text)
{
    struct arena *arena = filter->arena;
    const char *format = json_get_text(manager, "format");
    const char *sections = json_get_text(manager, "sections");
    const char *separators = text_equal(format, "yaml") ? ":" : text_equal(format, "ini") ? "=:" : "=";
    struct strings lines = lines_without_comments(arena, text);
    auto_buffer struct buffer out = DOCUMENT_TEXT;
    const char *heading = NULL;
    bool is_wanted = !sections || mirror_matches(sections, "");
    for (size_t index = 0; index < lines.count;) {
        const char *statement = next_statement(arena, format, &lines, &index);
        if (statement[strspn(statement, BLANKS)] == '[') {
            heading = statement;
            is_wanted = mirror_matches(sections, trimmed(arena, statement, strlen(statement), BLANKS "[]"));
            continue;
        }
        size_t length = statement[0] ? 1 + strcspn(statement + 1, separators) : 0;
        const char *key = trimmed(arena, statement, length, BLANKS "\"'");
        if (!is_wanted || !statement[length] || !mirror_matches(json_get_text(manager, "keys"), key))
            continue;
        const char *value = mirror_filter_value(filter, key, statement + length + 1);
        if (mirror_matches(INNER_CREDENTIAL, value))
            continue;
        if (heading)
            buffer_format(&out, "%s\n", take(heading));
        buffer_format(&out, "%.*s%s\n", (int)length + 1, statement, value);
    }
    return out.length || out.failed ? finish(arena, &out) : NULL;
}

/* What is never closed is dropped to the end. */
static const char *without_spans(struct arena *arena, const char *text, const char *opening, const char *closing)
{
    auto_buffer struct buffer out = DOCUMENT_TEXT;
    for (const char *start; (start = strstr(text, opening));) {
        const char *end = strstr(start, closing);
        buffer_append(&out, text, (size_t)(start - text));
        text = end ? end + strlen(closing) : "";
    }
    buffer_append_text(&out, text);
    return finish(arena, &out);
}

/* Passwords are in <servers> and <proxies>, and often among a profile's properties. */
static const char *filter_maven(struct arena *arena, const char *text)
{
    static const char *const elements[] = {"mirrors", "profiles", "activeProfiles"};
    text = without_spans(arena, without_spans(arena, text, "<!--", "-->"), "<properties/", ">");
    text = without_spans(arena, text, "<properties", "</properties>");
    const char *kept = "";
    for (size_t i = 0; i < COUNT_OF(elements); i++) {
        const char *start = strstr(text, arena_format(arena, "<%s>", elements[i]));
        const char *end = start ? strstr(start, arena_format(arena, "</%s>", elements[i])) : NULL;
        if (end)
            kept = arena_format(arena, "%s%.*s</%s>\n", kept, (int)(end - start), start, elements[i]);
    }
    return kept[0] ? arena_format(arena, "<settings>\n%s</settings>\n", without_credentials(arena, kept)) : NULL;
}

const char *mirror_filter_file(const struct mirror_filter *filter, json_object *manager, const char *text)
{
    return text_equal(json_get_text(manager, "format"), "maven") ? filter_maven(filter->arena, text)
                                                                 : filter_statements(filter, manager, text);
}
