/*
 * json-c parses, in its strict mode. A scan beforehand blanks out comments and trailing commas, which keeps every
 * line in place, and catches what json-c would let pass: repeated keys, NUL in strings, and stray encodings.
 */
#include "policy/document.h"

#include "base/text.h"
#include "policy/embedded.h"
#include "policy/nearest.h"

#include <limits.h>
#include <sys/param.h>

#define KEY_PATH_LIMIT 256
#define LIST_LIMIT 10000

struct container {
    json_object *keys; /* those seen so far; NULL in an array */
    size_t index;
    char key[KEY_PATH_LIMIT];
};

struct scan {
    char *text, *at;
    char *comma;   /* the last token, if it was a comma that followed a value */
    char previous; /* the first character of the last token */
    size_t depth;
    struct container open[JSON_DEPTH_LIMIT];
};

static size_t line_of(const char *text, const char *at)
{
    size_t line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

static bool fail_at(const struct scan *scan, const char *cause, const char *hint, cordon_error **error)
{
    return fail_with_hint(error, ERROR_INVALID, hint, "line %zu: %s", line_of(scan->text, scan->at), cause);
}

static void blank_up_to(struct scan *scan, const char *end)
{
    for (; scan->at < end; scan->at++)
        if (*scan->at != '\n')
            *scan->at = ' ';
}

static bool skip_filler(struct scan *scan, cordon_error **error)
{
    for (;;) {
        scan->at += strspn(scan->at, " \t\n\r");
        if (text_after(scan->at, "//") || *scan->at == '#') {
            blank_up_to(scan, strchrnul(scan->at, '\n'));
        } else if (text_after(scan->at, "\xc2\xa0")) { /* a no-break space, from text pasted off a web page */
            blank_up_to(scan, scan->at + 2);
        } else if (text_after(scan->at, "/*")) {
            const char *end = strstr(scan->at + 2, "*/");
            if (!end)
                return fail_at(scan, "a comment is never closed", "end it with */", error);
            blank_up_to(scan, end + 2);
        } else {
            return true;
        }
    }
}

static bool fail_repeated(const struct scan *scan, cordon_error **error)
{
    auto_buffer struct buffer path = BUFFER_UP_TO((size_t)JSON_DEPTH_LIMIT * (KEY_PATH_LIMIT + 1));
    for (size_t i = 0; i < scan->depth; i++) {
        if (scan->open[i].keys)
            buffer_format(&path, "%s%s", i ? "." : "", scan->open[i].key);
        else
            buffer_format(&path, "[%zu]", scan->open[i].index);
    }
    return fail_with_hint(error, ERROR_INVALID, "merge the two, or remove one", "line %zu: the key '%s' is repeated",
                          line_of(scan->text, scan->at), buffer_text(&path));
}

static bool note_key(struct scan *scan, const char *start, cordon_error **error)
{
    struct container *container = &scan->open[scan->depth - 1];
    auto_json json_object *decoded = json_parse(start, (size_t)(scan->at - start));
    const char *key = json_object_get_string(decoded);
    if (!key)
        return fail_at(scan, "a key holds a malformed escape", "write a backslash as \\\\", error);
    text_format(container->key, sizeof container->key, "%s", key);
    if (json_object_object_get_ex(container->keys, key, NULL))
        return fail_repeated(scan, error);
    return json_object_object_add(container->keys, key, NULL) == 0 || fail_no_memory(error);
}

static bool scan_string(struct scan *scan, cordon_error **error)
{
    const char *start = scan->at++;
    while (*scan->at != '"') {
        size_t step = text_character_length(scan->at, strnlen(scan->at, 4));
        if (!*scan->at || *scan->at == '\n')
            return fail_at(scan, "a string is never closed", "end it with \" on the same line", error);
        if (step == 0)
            return fail_at(scan, "a string is not UTF-8", "save the file as UTF-8", error);
        if (text_after(scan->at, "\\u0000"))
            return fail_at(scan, "a string holds a NUL character", "remove the \\u0000", error);
        scan->at += text_after(scan->at, "\\\\") || text_after(scan->at, "\\\"") ? 2 : step;
    }
    scan->at++;
    bool is_key = scan->depth > 0 && scan->open[scan->depth - 1].keys && strchr("{,", scan->previous);
    return !is_key || note_key(scan, start, error);
}

static bool scan_token(struct scan *scan, cordon_error **error)
{
    char first = *scan->at;
    if (first == '"')
        return scan_string(scan, error);
    if (first == '\'' || text_after(scan->at, "\xe2\x80"))
        return fail_at(scan, "a quote or dash is not one that JSON knows", "use straight double quotes: \"", error);

    if (first == '{' || first == '[') {
        if (scan->depth == JSON_DEPTH_LIMIT)
            return fail_at(scan, "the file is more than 32 levels deep", "check that it is the right file", error);
        struct container *opened = &scan->open[scan->depth++];
        *opened = (struct container){.keys = first == '{' ? json_object_new_object() : NULL};
        if (first == '{' && !opened->keys)
            return fail_no_memory(error);
    } else if ((first == '}' || first == ']') && scan->depth > 0) {
        json_object_put(scan->open[--scan->depth].keys);
        if (scan->comma)
            *scan->comma = ' ';
    } else if (first == ',' && scan->depth > 0) {
        scan->open[scan->depth - 1].index++;
    }
    scan->at++;
    return true;
}

static bool scan_all(struct scan *scan, cordon_error **error)
{
    while (skip_filler(scan, error)) {
        char *token = scan->at;
        if (!*token)
            return true;
        if (!scan_token(scan, error))
            return false;
        scan->comma = *token == ',' && !strchr("{[,:", scan->previous) ? token : NULL;
        scan->previous = *token;
    }
    return false;
}

static json_object *parse_strictly(const char *text, cordon_error **error)
{
    json_tokener *tokener = json_tokener_new_ex(JSON_DEPTH_LIMIT + 1);
    if (!tokener) {
        error_set_no_memory(error);
        return NULL;
    }
    size_t length = strlen(text);
    while (length > 0 && strchr(" \t\n\r", text[length - 1]))
        length--;
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    auto_json json_object *value = json_tokener_parse_ex(tokener, text, (int)length);
    enum json_tokener_error status = json_tokener_get_error(tokener);
    size_t line = line_of(text, text + json_tokener_get_parse_end(tokener));
    json_tokener_free(tokener);

    if (status == json_tokener_success && json_object_is_type(value, json_type_object))
        return take(value);
    if (length == 0) {
        error_set(error, ERROR_INVALID, "the file is empty");
        error_hint(error, "write at least {}");
    } else if (text[strspn(text, " \t\n\r")] != '{') {
        error_set(error, ERROR_INVALID, "line %zu: the file is not a JSON object",
                  line_of(text, text + strspn(text, " \t\n\r")));
        error_hint(error, "start it with {");
    } else {
        error_set(error, ERROR_INVALID, "line %zu: not valid JSON: %s", line,
                  status == json_tokener_continue ? "the file ends too early" : json_tokener_error_desc(status));
        error_hint(error, "look for a missing comma, quote or bracket there or just before");
    }
    return NULL;
}

/* Places on either side of the point. No key tells amounts apart beyond these. */
#define WHOLE_PLACES 19
#define FRACTION_PLACES 9

const char *document_scalar(struct arena *arena, json_object *value)
{
    const char *text = json_object_get_string(value);
    if (!json_object_is_type(value, json_type_double))
        return text;
    /* json-c keeps the number as it was written, so moving the point is exact, and owes nothing to the locale. */
    const char *start = text + (text[0] == '-');
    const char *end = start + strspn(start, "0123456789.");
    long exponent = *end ? strtol(end + 1, NULL, 10) : 0;
    exponent = MAX(MIN(exponent, INT_MAX / 2), INT_MIN / 2);
    long place = WHOLE_PLACES - (long)strspn(start, "0123456789") - exponent;
    char digits[WHOLE_PLACES + FRACTION_PLACES];
    memset(digits, '0', sizeof digits);
    for (const char *at = start; at < end; place += *at++ != '.') {
        if (*at == '.' || *at == '0')
            continue;
        if (place < 0 || start != text)
            return text;
        /* A tiny amount must not become 0, which means no limit. */
        if (place < (long)sizeof digits)
            digits[place] = *at;
        else if (digits[sizeof digits - 1] == '0')
            digits[sizeof digits - 1] = '1';
    }
    int first = 0, fraction = FRACTION_PLACES;
    while (first < WHOLE_PLACES - 1 && digits[first] == '0')
        first++;
    while (fraction > 0 && digits[WHOLE_PLACES + fraction - 1] == '0')
        fraction--;
    return end == start ? text
                        : arena_format(arena, "%.*s%s%.*s", WHOLE_PLACES - first, digits + first, fraction ? "." : "",
                                       fraction, digits + WHOLE_PLACES);
}

static bool check_version(json_object *document, cordon_error **error)
{
    json_object *version = json_get(document, "version");
    auto_arena struct arena arena = {0};
    const char *text = document_scalar(&arena, version);
    if (!text || text_equal(text, "1") || text_equal(text, "1.0"))
        return true;
    return fail_with_hint(error, ERROR_INVALID, "write \"version\": 1, or upgrade cordon if a newer one wrote the file",
                          "version %s is not known", json_text(version));
}

char *document_without_comments(const char *text, cordon_error **error)
{
    auto_free char *copy = strdup(text);
    if (!copy) {
        error_set_no_memory(error);
        return NULL;
    }
    struct scan scan = {.text = copy, .at = copy, .previous = ':'};
    bool is_clean = scan_all(&scan, error);
    while (scan.depth > 0)
        json_object_put(scan.open[--scan.depth].keys);
    return is_clean ? take(copy) : NULL;
}

json_object *document_parse(const char *text, cordon_error **error)
{
    auto_free char *copy = document_without_comments(text, error);
    auto_json json_object *document = copy ? parse_strictly(copy, error) : NULL;
    return document && check_version(document, error) ? take(document) : NULL;
}

json_object *document_built_in(const char *name, cordon_error **error)
{
    for (const struct embedded_file *file = embedded_files; file->name; file++)
        if (text_equal(file->name, name))
            return parse_strictly(file->text, error);
    error_set(error, ERROR_NOT_FOUND, "policies/%s.json was not compiled in", name);
    return NULL;
}

bool document_check_keys(json_object *object, const char *path, const char *const *known, cordon_error **error)
{
    if (!json_object_is_type(object, json_type_object))
        return document_wrong_type(path, "an object", object, error);
    json_object_iter member;
    json_object_object_foreachC(object, member)
    {
        struct nearest nearest = {.typed = member.key};
        for (const char *const *key = known; *key; key++)
            nearest_consider(&nearest, *key);
        if (nearest.distance > 0) {
            error_set(error, ERROR_INVALID, "unknown key '%s%s%s'", path, path[0] ? "." : "", member.key);
            error_hint(error, nearest.is_close ? "did you mean '%s'?" : "leave it out; the keys are such as '%s'",
                       nearest.word);
            return false;
        }
    }
    return true;
}

bool document_wrong_type(const char *path, const char *wanted, json_object *value, cordon_error **error)
{
    static const char *const found[] = {
        [json_type_null] = "null",       [json_type_boolean] = "a boolean", [json_type_double] = "a number",
        [json_type_int] = "a number",    [json_type_object] = "an object",  [json_type_array] = "a list",
        [json_type_string] = "a string",
    };
    error_set(error, ERROR_INVALID, "'%s' cannot be %s", path, found[json_object_get_type(value)]);
    error_hint(error, "make it %s", wanted);
    return false;
}

bool document_strings(struct arena *arena, json_object *value, const char *path, struct strings *list,
                      cordon_error **error)
{
    if (json_object_is_type(value, json_type_string))
        strings_add(arena, list, json_object_get_string(value));
    else if (value && !json_object_is_type(value, json_type_array))
        return document_wrong_type(path, "a list of strings", value, error);
    if (json_length(value) > LIST_LIMIT)
        return fail_with_hint(error, ERROR_INVALID, "shorten the list", "'%s' has more than %d entries", path,
                              LIST_LIMIT);

    for (size_t i = 0; i < json_length(value); i++) {
        json_object *item = json_object_array_get_idx(value, i);
        if (!json_object_is_type(item, json_type_string))
            return document_wrong_type(arena_format(arena, "%s[%zu]", path, i), "a string", item, error);
        strings_add(arena, list, json_object_get_string(item));
    }
    return true;
}
