/* Reading files that people edit: any line ending, a byte-order mark, UTF-16; in JSON, comments and trailing commas. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#define DOCUMENT_LIMIT ((size_t)1 << 20)
#define DOCUMENT_VERSION 1
/* UTF-16 grows by at most half as UTF-8. */
#define DOCUMENT_TEXT BUFFER_UP_TO(2 * DOCUMENT_LIMIT)

/* Gives UTF-8 with "\n" line ends and no NUL. text starts as DOCUMENT_TEXT. */
bool document_decode(const char *bytes, size_t length, struct buffer *text, cordon_error **error);
/* Reads and decodes. kind is such as "policy file". A missing file gives ERROR_NOT_FOUND. */
bool document_read(const char *path, const char *kind, struct buffer *text, cordon_error **error);
/* A JSON object with no repeated key, whose "version", if any, this cordon knows. */
json_object *document_parse(const char *text, cordon_error **error);
/* A copy to free, with comments and trailing commas turned into spaces, so that every offset stays. */
char *document_without_comments(const char *text, cordon_error **error);
/* One of the files of policies/. */
json_object *document_built_in(const char *name, cordon_error **error);

/* known is NULL-terminated. path is the object's own, such as "secrets[0]", or "" at the top. */
bool document_check_keys(json_object *object, const char *path, const char *const *known, cordon_error **error);
/* Says that the value at path should have been what wanted describes, and returns false. */
bool document_wrong_type(const char *path, const char *wanted, json_object *value, cordon_error **error);
/* Adds a list of strings, or one string. */
bool document_strings(struct arena *arena, json_object *value, const char *path, struct strings *list,
                      cordon_error **error);
/* A value as text, with a number in plain digits: 1.5E+00 gives "1.5". NULL for null. */
const char *document_scalar(struct arena *arena, json_object *value);
