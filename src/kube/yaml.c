#include "kube/yaml.h"

#include "base/library.h"
#include "base/text.h"
#include "policy/document.h"

#include <yaml.h>

#define VALUE_LIMIT 200000
#define LIBYAML_FUNCTIONS(each)                                                                                        \
    each(parser_initialize) each(parser_set_input_string) each(parser_parse) each(parser_delete) each(event_delete)
#define LIBYAML_MEMBER(name) __typeof__(yaml_##name) *(name);

struct reader {
    struct {
        LIBYAML_FUNCTIONS(LIBYAML_MEMBER)
    } yaml;
    yaml_parser_t parser;
    yaml_event_t event;
    json_object *anchors;
    size_t values, bytes; /* made so far, with what aliases repeat */
    cordon_error **error;
};

static bool refuse(struct reader *reader, const char *problem)
{
    return fail(reader->error, ERROR_INVALID, "line %zu: %s", reader->event.start_mark.line + 1, problem);
}

static bool advance(struct reader *reader)
{
    reader->yaml.event_delete(&reader->event);
    if (reader->yaml.parser_parse(&reader->parser, &reader->event))
        return true;
    const yaml_parser_t *parser = &reader->parser;
    if (!parser->problem)
        return fail_no_memory(reader->error);
    if (parser->error == YAML_READER_ERROR)
        return fail(reader->error, ERROR_INVALID, "byte %zu: %s", parser->problem_offset + 1, parser->problem);
    bool may_be_tab = strstr(parser->problem, "cannot start any token") != NULL;
    return fail(reader->error, ERROR_INVALID, "line %zu, column %zu: %s%s", parser->problem_mark.line + 1,
                parser->problem_mark.column + 1, parser->problem,
                may_be_tab ? ", such as a tab; indent with spaces" : "");
}

static bool charge(struct reader *reader, size_t bytes, int depth)
{
    reader->bytes += bytes;
    if (depth > JSON_DEPTH_LIMIT)
        return refuse(reader, "it is nested too deeply");
    return (++reader->values <= VALUE_LIMIT && reader->bytes <= 2 * YAML_SIZE_LIMIT) ||
           refuse(reader, "it is too large, with its aliases written out");
}

/* Takes over the value, which is NULL for null. A NULL key appends. */
static bool put(struct reader *reader, json_object *parent, const char *key, json_object *value)
{
    if ((key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value)) == 0)
        return true;
    json_object_put(value);
    return fail_no_memory(reader->error);
}

/* Charges for a copy before it is made. The depth is bounded. */
static bool charge_tree(struct reader *reader, json_object *value, int depth) // NOLINT(misc-no-recursion)
{
    if (!charge(reader, (size_t)json_object_get_string_len(value), depth))
        return false;
    for (size_t i = 0; i < json_length(value); i++)
        if (!charge_tree(reader, json_object_array_get_idx(value, i), depth + 1))
            return false;
    if (json_object_is_type(value, json_type_object)) {
        json_object_object_foreach (value, key, member) {
            reader->bytes += strlen(key);
            if (!charge_tree(reader, member, depth + 1))
                return false;
        }
    }
    return true;
}

static bool read_alias(struct reader *reader, int depth, json_object **value)
{
    json_object *original = NULL;
    if (!json_object_object_get_ex(reader->anchors, (const char *)reader->event.data.alias.anchor, &original))
        return refuse(reader, "an alias names no anchor before it");
    return charge_tree(reader, original, depth) &&
           (!original || json_object_deep_copy(original, value, NULL) == 0 || fail_no_memory(reader->error));
}

static bool is_among(const char *text, const char *words)
{
    char padded[sizeof " false "];
    return !strchr(text, ' ') && text_format(padded, sizeof padded, " %s ", text) && strstr(words, padded);
}

/* Plain scalars have the types of YAML 1.1, as in kubectl: yes is true, and 0644 is octal. */
static json_object *typed_scalar(const char *text, size_t length)
{
    if (is_among(text, " true True TRUE yes Yes YES y Y on On ON "))
        return json_object_new_boolean(true);
    if (is_among(text, " false False FALSE no No NO n N off Off OFF "))
        return json_object_new_boolean(false);
    if (length > 32 || !strchr("+-0123456789", text[0]))
        return NULL;
    char *end;
    errno = 0;
    long long number = text_after(text, "0o") ? strtoll(text + 2, &end, 8) : strtoll(text, &end, 0);
    if (!*end && !errno)
        return json_object_new_int64(number);
    bool is_fraction = strspn(text, "+-.0123456789eE") == length && strchr(text, '.') && text[length - 1] != '.';
    return is_fraction ? json_parse(text, length) : NULL;
}

static bool read_scalar(struct reader *reader, json_object **value)
{
    const char *text = (const char *)reader->event.data.scalar.value;
    const char *tag = (const char *)reader->event.data.scalar.tag;
    size_t length = reader->event.data.scalar.length;
    if (strlen(text) != length)
        return refuse(reader, "a value holds a NUL");
    bool is_typed = tag ? !text_equal(tag, YAML_STR_TAG) && !text_equal(tag, "!")
                        : reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (is_typed && (length == 0 || is_among(text, " ~ null Null NULL ")))
        return true;
    *value = is_typed ? typed_scalar(text, length) : NULL;
    *value = *value ? *value : json_object_new_string(text);
    reader->bytes += length;
    return *value || fail_no_memory(reader->error);
}

/* The value of "<<" is a mapping or a list of them. Keys that are there already stay. */
static bool merge(struct reader *reader, json_object *mapping, json_object *value)
{
    bool is_list = json_object_is_type(value, json_type_array);
    for (size_t i = 0; i < (is_list ? json_length(value) : 1); i++) {
        json_object *source = is_list ? json_object_array_get_idx(value, i) : value;
        if (!json_object_is_type(source, json_type_object))
            return refuse(reader, "only mappings can be merged with <<");
        json_object_object_foreach (source, key, member) {
            if (!json_object_object_get_ex(mapping, key, NULL) && !put(reader, mapping, key, json_object_get(member)))
                return false;
        }
    }
    return true;
}

static bool read_value(struct reader *reader, int depth, json_object **value);

static bool read_member(struct reader *reader, int depth, json_object *parent) // NOLINT(misc-no-recursion)
{
    auto_json json_object *value = NULL;
    if (json_object_is_type(parent, json_type_array))
        return read_value(reader, depth, &value) && put(reader, parent, NULL, take(value));
    if (reader->event.type != YAML_SCALAR_EVENT)
        return refuse(reader, "a key must be text");
    auto_free char *key = strdup((const char *)reader->event.data.scalar.value);
    if (!key)
        return fail_no_memory(reader->error);
    bool merges = text_equal(key, "<<") && reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    return advance(reader) && read_value(reader, depth, &value) &&
           (merges ? merge(reader, parent, value) : put(reader, parent, key, take(value)));
}

static bool read_members(struct reader *reader, int depth, json_object *parent) // NOLINT(misc-no-recursion)
{
    if (!parent)
        return fail_no_memory(reader->error);
    while (advance(reader)) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT || reader->event.type == YAML_MAPPING_END_EVENT)
            return true;
        if (!read_member(reader, depth + 1, parent))
            break;
    }
    return false;
}

/* Reads the value that starts at the current event. The caller releases it, even after a failure. */
static bool read_value(struct reader *reader, int depth, json_object **value) // NOLINT(misc-no-recursion)
{
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, depth, value);
    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    bool is_mapping = event->type == YAML_MAPPING_START_EVENT;
    const yaml_char_t *name = is_scalar    ? event->data.scalar.anchor
                              : is_mapping ? event->data.mapping_start.anchor
                                           : event->data.sequence_start.anchor;
    auto_free char *anchor = name ? strdup((const char *)name) : NULL;
    if (name && !anchor)
        return fail_no_memory(reader->error);
    if (!is_scalar)
        *value = is_mapping ? json_object_new_object() : json_object_new_array();
    return charge(reader, 0, depth) && (is_scalar ? read_scalar(reader, value) : read_members(reader, depth, *value)) &&
           (!anchor || put(reader, reader->anchors, anchor, json_object_get(*value)));
}

static bool read_documents(struct reader *reader, json_object **top)
{
    while (advance(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        auto_json json_object *value = NULL;
        if (!advance(reader) || !read_value(reader, 1, &value))
            return false;
        if (value && *top)
            return refuse(reader, "it holds more than one document");
        if (value)
            *top = take(value);
    }
    return false;
}

static bool read_yaml(const struct buffer *text, json_object **top, cordon_error **error)
{
    auto_json json_object *anchors = json_object_new_object();
    struct reader reader = {.anchors = anchors, .error = error};
    if (!library_load("libyaml-0.so.2", "yaml_", LIBYAML_FUNCTIONS(LIBRARY_NAME), &reader.yaml))
        return fail_with_hint(error, ERROR_UNAVAILABLE,
                              "install it (the package libyaml-0-2 on Debian and Ubuntu), or write the file as JSON",
                              "cannot load libyaml");
    if (!anchors || !reader.yaml.parser_initialize(&reader.parser))
        return fail_no_memory(error);
    reader.yaml.parser_set_input_string(&reader.parser, (const unsigned char *)buffer_text(text), text->length);
    bool ok = read_documents(&reader, top);
    reader.yaml.event_delete(&reader.event);
    reader.yaml.parser_delete(&reader.parser);
    return ok;
}

static bool read_top(const char *bytes, size_t length, json_object **top, cordon_error **error)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(2 * YAML_SIZE_LIMIT);
    if (length > YAML_SIZE_LIMIT)
        return fail(error, ERROR_INVALID, "it is over %zu MiB", YAML_SIZE_LIMIT >> 20);
    if (!document_decode(bytes, length, &text, error))
        return false;
    *top = json_parse(buffer_text(&text), text.length);
    if (!*top && !read_yaml(&text, top, error))
        return false;
    if (!*top && !(*top = json_object_new_object()))
        return fail_no_memory(error);
    return json_object_is_type(*top, json_type_object) ||
           fail(error, ERROR_INVALID, "it must be a mapping, with lines such as \"kind: ...\"");
}

json_object *yaml_parse(const char *name, const char *bytes, size_t length, cordon_error **error)
{
    auto_json json_object *top = NULL;
    if (read_top(bytes, length, &top, error))
        return take(top);
    error_prefix(error, "%s", name);
    return NULL;
}
