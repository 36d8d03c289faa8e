/* It checks keys and types. What a size, a rule or a path may be, only cordon checks. */
#include "scripts/describe/describe.h"

#include "base/text.h"
#include "policy/options.h"

#define STRINGS "\"type\":[\"array\",\"string\",\"null\"],\"items\":{\"type\":"

static const char *const shapes[] = {
    [SHAPE_TEXT] = "{\"type\":[\"string\",\"null\"]}",
    [SHAPE_NUMBER] = "{\"type\":[\"number\",\"string\",\"null\"]}",
    [SHAPE_SWITCH] = "{\"type\":[\"boolean\",\"string\",\"integer\",\"null\"]}",
    [SHAPE_LIST] = "{" STRINGS "\"string\"}}",
    [SHAPE_VARIABLES] = "{\"type\":[\"object\",\"null\"],"
                        "\"additionalProperties\":{\"type\":[\"string\",\"number\",\"boolean\"]}}",
    [SHAPE_SECRETS] = "{\"type\":[\"array\",\"null\"],\"items\":{\"type\":[\"string\",\"object\"],"
                      "\"additionalProperties\":false,\"properties\":{\"env\":{\"type\":\"string\"},"
                      "\"file\":{\"type\":[\"string\",\"null\"]},\"inject\":{\"type\":[\"string\",\"null\"]},"
                      "\"command\":{\"type\":[\"array\",\"null\"],\"minItems\":1,\"items\":{\"type\":\"string\"}},"
                      "\"refresh\":{\"type\":[\"number\",\"string\",\"null\"]},"
                      "\"swap\":{" STRINGS "\"string\"}},"
                      "\"allow_http\":{\"type\":[\"boolean\",\"null\"]},\"hosts\":{" STRINGS "\"string\"}}}}}",
};
static const char numbers[] = "{" STRINGS "[\"string\",\"integer\"]}}";
static const char section[] = "{\"type\":[\"object\",\"null\"],\"additionalProperties\":false,\"properties\":{}}";
static const char top[] = "{\"$schema\":\"http://json-schema.org/draft-07/schema#\",\"title\":\"cordon policy\","
                          "\"type\":\"object\",\"additionalProperties\":false,\"allowTrailingCommas\":true,"
                          "\"properties\":{\"$schema\":{\"type\":\"string\"},\"version\":{\"enum\":[1,\"1\",null]},"
                          "\"extends\":{\"type\":[\"string\",\"null\"],\"description\":\"the policy to start from\"}}}";

static void add_option(bool *failed, json_object *properties, const struct option *option)
{
    const char *dot = strchr(option->key, '.');
    if (dot) {
        char name[32];
        text_format(name, sizeof name, "%.*s", (int)(dot - option->key), option->key);
        if (!json_get(properties, name))
            json_put(failed, properties, name, json_tokener_parse(section));
        properties = json_get(json_get(properties, name), "properties");
    }
    json_object *entry =
        json_tokener_parse(option->shape == SHAPE_LIST && option->most ? numbers : shapes[option->shape]);
    if (option->flag.help)
        json_put_text(failed, entry, "description", describe_option(NULL, &option->flag).summary);
    json_put(failed, properties, dot ? dot + 1 : option->key, entry);
}

bool print_schema(void)
{
    bool failed = false;
    auto_json json_object *schema = json_tokener_parse(top);
    for (size_t i = 0; option_at(i); i++)
        if (option_at(i)->key && !option_at(i)->is_built_in_only)
            add_option(&failed, json_get(schema, "properties"), option_at(i));
    return !failed && puts(json_object_to_json_string_ext(schema, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                                      JSON_C_TO_STRING_NOSLASHESCAPE)) >= 0;
}
