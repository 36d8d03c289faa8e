#include "cli/listing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool print_listing(const struct invocation *invocation, char *json, void (*print_table)(json_object *document),
                   cordon_error **error)
{
    if (!json)
        return false;
    json_object *document = invocation->flags[FLAG_JSON] ? NULL : json_tokener_parse(json);
    bool ok = invocation->flags[FLAG_JSON] || document;
    if (document)
        print_table(document);
    else if (ok)
        puts(json);
    else
        set_usage_error(error, "out of memory");
    json_object_put(document);
    free(json);
    return ok;
}

const char *text_of(json_object *object, const char *key)
{
    const char *text = json_object_get_string(json_object_object_get(object, key));
    return text ? text : "";
}

int name_width(json_object *list)
{
    size_t width = strlen("NAME");
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        size_t length = strlen(text_of(json_object_array_get_idx(list, i), "name"));
        width = length > width ? length : width;
    }
    return (int)width;
}
