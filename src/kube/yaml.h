/* YAML or JSON as json-c values. libyaml is loaded only for text that is not JSON. */
#pragma once

#include "base/json.h"

#define YAML_SIZE_LIMIT ((size_t)8 << 20)

/*
 * Reads one document, whose top is a mapping; an empty document is an empty mapping. name is for messages. Aliases
 * and merge keys are expanded, to a bounded size and depth, so the result is a tree. The caller owns it.
 */
json_object *yaml_parse(const char *name, const char *bytes, size_t length, cordon_error **error);
