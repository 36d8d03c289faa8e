#include "mcp/tool.h"

#include "base/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#define SHORTEST_SECONDS 0.001

static const struct {
    const char *schema, *words;
} types[] = {
    [MCP_NAME] = {"string", "a string that is not empty and holds no NUL"},
    [MCP_TEXT] = {"string", "a string"},
    [MCP_SECONDS] = {"number", "a number of seconds, 0.001 or more"},
    [MCP_WAIT] = {"number", "a number of seconds, 0 or more"},
    [MCP_COUNT] = {"integer", "an integer, 1 or more"},
    [MCP_SWITCH] = {"boolean", "true or false"},
};

static size_t parameter_count(const struct mcp_tool *tool)
{
    size_t count = 0;
    while (count < MCP_PARAMETER_LIMIT && tool->parameters[count].name)
        count++;
    return count;
}

void mcp_tool_describe(bool *failed, json_object *list, const struct mcp_tool *tool)
{
    json_object *entry = json_put_object(failed, list, NULL);
    json_put_text(failed, entry, "name", tool->name);
    json_put_text(failed, entry, "description", tool->description);
    json_object *schema = json_put_object(failed, entry, "inputSchema");
    json_put_text(failed, schema, "type", "object");
    json_object *properties = json_put_object(failed, schema, "properties");
    json_object *required = json_put_array(failed, schema, "required");
    json_put_bool(failed, schema, "additionalProperties", false);
    for (size_t i = 0; i < parameter_count(tool); i++) {
        const struct mcp_parameter *parameter = &tool->parameters[i];
        json_object *property = json_put_object(failed, properties, parameter->name);
        json_put_text(failed, property, "type", types[parameter->type].schema);
        json_put_text(failed, property, "description", parameter->description);
        if (parameter->is_required)
            json_put_text(failed, required, NULL, parameter->name);
    }
    json_object *annotations = json_put_object(failed, entry, "annotations");
    json_put_bool(failed, annotations, "readOnlyHint", tool->is_read_only);
    json_put_bool(failed, annotations, "openWorldHint", tool->uses_network);
}

static bool has_type(json_object *arguments, const struct mcp_parameter *parameter)
{
    json_object *value = json_get(arguments, parameter->name);
    bool is_number = json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    double number = is_number ? json_object_get_double(value) : 0;
    const char *name = mcp_get_name(arguments, parameter->name);
    switch (parameter->type) {
    case MCP_NAME:
        return name && name[0];
    case MCP_TEXT:
        return json_object_is_type(value, json_type_string);
    case MCP_SECONDS:
        return isfinite(number) && number >= SHORTEST_SECONDS;
    case MCP_WAIT:
        return is_number && isfinite(number) && number >= 0;
    case MCP_COUNT:
        return number >= 1 && number == (double)json_object_get_int64(value);
    case MCP_SWITCH:
        return json_object_is_type(value, json_type_boolean);
    }
    return false;
}

static bool check_is_known(struct mcp_call *call, const char *name)
{
    const struct mcp_tool *tool = call->tool;
    for (size_t i = 0; i < parameter_count(tool); i++)
        if (text_equal(tool->parameters[i].name, name))
            return true;
    mcp_call_fail(call, "%s has no argument '%.64s'; it takes", tool->name, name);
    for (size_t i = 0; i < parameter_count(tool); i++)
        mcp_call_fail(call, "%s %s", i ? "," : "", tool->parameters[i].name);
    return false;
}

bool mcp_call_check(struct mcp_call *call)
{
    if (call->arguments)
        for (struct lh_entry *entry = lh_table_head(json_object_get_object(call->arguments)); entry;
             entry = lh_entry_next(entry))
            if (!check_is_known(call, lh_entry_k(entry)))
                return false;
    for (size_t i = 0; i < parameter_count(call->tool); i++) {
        const struct mcp_parameter *parameter = &call->tool->parameters[i];
        /* Models often write null for what they mean to leave out. */
        bool is_given = json_get(call->arguments, parameter->name) != NULL;
        if (is_given ? has_type(call->arguments, parameter) : !parameter->is_required)
            continue;
        mcp_call_fail(call, "'%s' %s %s", parameter->name, is_given ? "must be" : "is missing; it is",
                      types[parameter->type].words);
        return false;
    }
    return true;
}

void mcp_call_fail(struct mcp_call *call, const char *format, ...)
{
    char text[4 * ERROR_TEXT_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    buffer_append_text(&call->text, text);
    call->is_error = true;
}

void mcp_call_on_cancel(struct mcp_call *call, void (*on_cancel)(void *subject), void *subject)
{
    pthread_mutex_lock(&call->lock);
    call->on_cancel = on_cancel;
    call->subject = subject;
    if (on_cancel && call->is_cancelled)
        on_cancel(subject);
    pthread_mutex_unlock(&call->lock);
}

void mcp_call_cancel(struct mcp_call *call)
{
    pthread_mutex_lock(&call->lock);
    call->is_cancelled = true;
    if (call->on_cancel)
        call->on_cancel(call->subject);
    pthread_mutex_unlock(&call->lock);
}

void mcp_call_set_status(struct mcp_call *call, const char *bytes, size_t length)
{
    char line[MCP_STATUS_SIZE] = "";
    memcpy(line, bytes, length < sizeof line ? length : sizeof line - 1);
    pthread_mutex_lock(&call->lock);
    text_printable(call->status, sizeof call->status, line);
    pthread_mutex_unlock(&call->lock);
}
