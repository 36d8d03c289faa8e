/* Conveniences over json-c. Readers accept NULL and values of the wrong type, since peers are not trusted. */
#pragma once

#include "base/arena.h"

#include <json-c/json.h>

#define JSON_DEPTH_LIMIT 32

static inline void json_release(json_object **value)
{
    json_object_put(*value);
}

#define auto_json __attribute__((cleanup(json_release)))

/* One whole value, or NULL. */
json_object *json_parse(const char *bytes, size_t length);
json_object *json_parse_to_depth(const char *bytes, size_t length, int depth_limit);
json_object *json_get(json_object *object, const char *key);
/* NULL unless the member is a string. */
const char *json_get_text(json_object *object, const char *key);
const char *json_copy_text(struct arena *arena, json_object *object, const char *key);
/* Whether it is a string that holds no NUL. */
bool json_is_c_string(json_object *value);
/* 0 unless the member is a number. */
int64_t json_get_number(json_object *object, const char *key);
bool json_get_bool(json_object *object, const char *key);
/* 0 unless it is an array. */
size_t json_length(json_object *array);
/* Compact text that lasts as long as the value, or NULL. */
const char *json_text(json_object *value);

/*
 * Writers take over the value, and do nothing when the parent is NULL. They set *failed when memory runs out, so
 * a document is built first and checked once. Bytes that are not UTF-8 become U+FFFD.
 * A NULL key appends to an array.
 */
json_object *json_put(bool *failed, json_object *parent, const char *key, json_object *value);
json_object *json_put_object(bool *failed, json_object *parent, const char *key);
json_object *json_put_array(bool *failed, json_object *parent, const char *key);
/* NULL text gives null. */
void json_put_text(bool *failed, json_object *parent, const char *key, const char *text);
void json_put_bytes(bool *failed, json_object *parent, const char *key, const char *bytes, size_t length);
void json_put_number(bool *failed, json_object *parent, const char *key, int64_t number);
void json_put_bool(bool *failed, json_object *parent, const char *key, bool value);
/* With one decimal. */
void json_put_milliseconds(bool *failed, json_object *parent, const char *key, int64_t nanoseconds);
void json_put_strings(bool *failed, json_object *parent, const char *key, const struct strings *list);
/* texts ends with NULL. */
void json_put_texts(bool *failed, json_object *parent, const char *key, const char *const *texts);
