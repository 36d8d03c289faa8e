#include "mcp/substitution.h"

#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "policy/document.h"

#include <ctype.h>

/* The variables that editors define. NULL for any other name. */
static const char *predefined(struct arena *arena, const struct mcp_scope *scope, const char *name)
{
    const char *const table[][2] = {
        {"workspaceFolder", scope->project},
        {"workspaceRoot", scope->project},
        {"cwd", scope->project},
        {"workspaceFolderBasename", path_name(scope->project)},
        {"userHome", place_home(arena, scope->caller)},
        {"pathSeparator", "/"},
        {"/", "/"},
    };
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (text_equal(table[i][0], name))
            return table[i][1];
    return NULL;
}

/* VS Code asks the user for an input. cordon has nobody to ask, so "api-key" comes from MCP_INPUT_API_KEY. */
static const char *input_variable(struct arena *arena, const char *id)
{
    char *upper = arena_alloc(arena, strlen(id) + 1);
    if (!upper)
        return "";
    char *out = upper;
    for (; *id; id++)
        *out++ = isalnum((unsigned char)*id) ? (char)toupper((unsigned char)*id) : '_';
    *out = '\0';
    return arena_format(arena, "MCP_INPUT_%s", upper);
}

static const char *input_default(const struct mcp_scope *scope, const char *id)
{
    for (size_t i = 0; i < json_length(scope->inputs); i++) {
        json_object *input = json_object_array_get_idx(scope->inputs, i);
        const char *found = json_get_text(input, "id");
        if (found && text_equal(found, id))
            return json_get_text(input, "default");
    }
    return NULL;
}

/* form is what stands between the braces. */
static const char *look_up(struct arena *arena, const struct mcp_scope *scope, const char *key, const char *form,
                           struct strings *filled, cordon_error **error)
{
    const char *separator = strstr(form, ":-");
    const char *written = separator ? arena_copy_bytes(arena, form, (size_t)(separator - form)) : form;
    const char *fallback = separator ? separator + 2 : NULL;
    const char *input = text_after(written, "input:");
    const char *name = text_after(written, "env:") ? text_after(written, "env:") : written;
    if (input) {
        name = input_variable(arena, input);
        fallback = fallback ? fallback : input_default(scope, input);
    }
    const char *found = caller_variable(scope->caller, name);
    if (found)
        strings_add(arena, filled, found);
    else
        found = predefined(arena, scope, written);
    if (found || fallback)
        return fallback && (!found || !found[0]) ? fallback : found;

    error_set(error, ERROR_INVALID, "'%s' needs the variable %s, which is not set", key, name);
    if (input)
        error_hint(error, "set it to what VS Code would ask for as the input '%s'", input);
    else
        error_hint(error, "set it, or write ${%s:-default}", name);
    return NULL;
}

const char *mcp_substitute(struct arena *arena, const struct mcp_scope *scope, const char *key, const char *text,
                           struct strings *filled, cordon_error **error)
{
    auto_buffer struct buffer out = DOCUMENT_TEXT;
    for (const char *start, *end; (start = strstr(text, "${")) && (end = strchr(start, '}')); text = end + 1) {
        const char *form = arena_copy_bytes(arena, start + 2, (size_t)(end - start - 2));
        const char *value = look_up(arena, scope, key, form, filled, error);
        if (!value)
            return NULL;
        buffer_append(&out, text, (size_t)(start - text));
        buffer_append_text(&out, value);
    }
    if (buffer_append_text(&out, text))
        return arena_copy(arena, buffer_text(&out));
    error_set(error, ERROR_INVALID, "'%s' is longer than 2 MiB", key);
    return NULL;
}
