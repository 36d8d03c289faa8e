#include "base/json.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>

json_object *json_parse(const char *bytes, size_t length)
{
    return json_parse_to_depth(bytes, length, JSON_DEPTH_LIMIT);
}

json_object *json_parse_to_depth(const char *bytes, size_t length, int depth_limit)
{
    json_tokener *tokener = length < INT_MAX ? json_tokener_new_ex(depth_limit + 1) : NULL;
    if (!tokener)
        return NULL;
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *value = json_tokener_parse_ex(tokener, bytes, (int)length);
    /* A bare number ends only where the text is known to end. */
    if (json_tokener_get_error(tokener) == json_tokener_continue)
        value = json_tokener_parse_ex(tokener, "", 1);
    json_tokener_free(tokener);
    return value;
}

json_object *json_get(json_object *object, const char *key)
{
    json_object *member = NULL;
    return json_object_object_get_ex(object, key, &member) ? member : NULL;
}

const char *json_get_text(json_object *object, const char *key)
{
    json_object *member = json_get(object, key);
    return json_object_is_type(member, json_type_string) ? json_object_get_string(member) : NULL;
}

const char *json_copy_text(struct arena *arena, json_object *object, const char *key)
{
    const char *text = json_get_text(object, key);
    return text ? arena_copy(arena, text) : NULL;
}

bool json_is_c_string(json_object *value)
{
    return json_object_is_type(value, json_type_string) &&
           strlen(json_object_get_string(value)) == (size_t)json_object_get_string_len(value);
}

int64_t json_get_number(json_object *object, const char *key)
{
    json_object *member = json_get(object, key);
    bool is_number = json_object_is_type(member, json_type_int) || json_object_is_type(member, json_type_double);
    return is_number ? json_object_get_int64(member) : 0;
}

bool json_get_bool(json_object *object, const char *key)
{
    json_object *member = json_get(object, key);
    return json_object_is_type(member, json_type_boolean) && json_object_get_boolean(member);
}

size_t json_length(json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

const char *json_text(json_object *value)
{
    return json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}

static bool attach(json_object *parent, const char *key, json_object *value)
{
    return parent && (key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value)) == 0;
}

json_object *json_put(bool *failed, json_object *parent, const char *key, json_object *value)
{
    if (value && attach(parent, key, value))
        return value;
    json_object_put(value);
    *failed = true;
    return NULL;
}

json_object *json_put_object(bool *failed, json_object *parent, const char *key)
{
    return json_put(failed, parent, key, json_object_new_object());
}

json_object *json_put_array(bool *failed, json_object *parent, const char *key)
{
    return json_put(failed, parent, key, json_object_new_array());
}

void json_put_bytes(bool *failed, json_object *parent, const char *key, const char *bytes, size_t length)
{
    auto_buffer struct buffer clean = BUFFER_UP_TO(INT_MAX - 1);
    size_t start = 0;
    for (size_t at = 0; at < length;) {
        size_t step = text_character_length(bytes + at, length - at);
        if (step == 0) {
            buffer_append(&clean, bytes + start, at - start);
            buffer_append_text(&clean, "\xef\xbf\xbd");
            start = ++at;
        }
        at += step;
    }
    buffer_append(&clean, bytes + start, length - start);
    json_put(failed, parent, key, clean.failed ? NULL : json_object_new_string_len(clean.bytes, (int)clean.length));
}

void json_put_text(bool *failed, json_object *parent, const char *key, const char *text)
{
    if (text)
        json_put_bytes(failed, parent, key, text, strlen(text));
    else if (!attach(parent, key, NULL))
        *failed = true;
}

void json_put_number(bool *failed, json_object *parent, const char *key, int64_t number)
{
    json_put(failed, parent, key, json_object_new_int64(number));
}

void json_put_bool(bool *failed, json_object *parent, const char *key, bool value)
{
    json_put(failed, parent, key, json_object_new_boolean(value));
}

void json_put_milliseconds(bool *failed, json_object *parent, const char *key, int64_t nanoseconds)
{
    /* Written by hand, since printf's decimal point follows the host program's locale. */
    char text[32];
    int64_t tenths = (nanoseconds + MILLISECOND / 20) / (MILLISECOND / 10);
    text_format(text, sizeof text, "%" PRId64 ".%" PRId64, tenths / 10, tenths % 10);
    json_put(failed, parent, key, json_object_new_double_s((double)tenths / 10, text));
}

void json_put_strings(bool *failed, json_object *parent, const char *key, const struct strings *list)
{
    json_object *array = json_put_array(failed, parent, key);
    list_each (item, list)
        json_put_text(failed, array, NULL, *item);
}

void json_put_texts(bool *failed, json_object *parent, const char *key, const char *const *texts)
{
    json_object *array = json_put_array(failed, parent, key);
    for (; *texts; texts++)
        json_put_text(failed, array, NULL, *texts);
}
