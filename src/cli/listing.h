/* What the subcommands that list things share. The library gives each list as JSON. */
#pragma once

#include "cli/cli.h"

#include <json-c/json.h>

/* Prints json under --json, and otherwise a table of it. Frees json, which is NULL if the call for it has failed. */
bool print_listing(const struct invocation *invocation, char *json, void (*print_table)(json_object *document),
                   cordon_error **error);
/* A member as text, or "". */
const char *text_of(json_object *object, const char *key);
/* The width of the column NAME for an array of objects. */
int name_width(json_object *list);
