/* The code interpreter's calls: run_code and its contexts. */
#include "base/text.h"
#include "http/e2b/context.h"
#include "http/e2b/routes.h"

#define CONTEXT_LIMIT 64
#define HOME "/home/user"

struct contexts {
    struct context *items[CONTEXT_LIMIT]; /* newest first */
    size_t count;
    size_t ending_count;
};

static struct contexts contexts_of(struct guest *guest)
{
    struct contexts contexts = {0};
    struct tenant *tenant;
    LIST_FOREACH(tenant, &guest->tenants, others)
    {
        struct context *context = context_of(tenant);
        if (context && context->is_removed)
            contexts.ending_count++;
        else if (context)
            contexts.items[contexts.count++] = context;
    }
    return contexts;
}

/* These reply with the cause when they return NULL. */

static struct context *add_context(struct http_request *request, const struct language *language, const char *directory)
{
    struct contexts contexts = contexts_of(request->guest);
    if (contexts.count + contexts.ending_count >= CONTEXT_LIMIT) {
        reply_error(request, 429, "a sandbox has at most %d contexts; remove one", CONTEXT_LIMIT);
        return NULL;
    }
    if (!directory)
        directory = request->guest->spec.template.directory;
    struct context *context = context_new(request->guest, language, directory ? directory : "");
    if (!context)
        reply_error(request, 500, "cannot make a context");
    return context;
}

static struct context *find_default(struct http_request *request, const struct language *language)
{
    struct contexts contexts = contexts_of(request->guest);
    for (size_t i = 0; i < contexts.count; i++)
        if (contexts.items[i]->is_default && contexts.items[i]->language == language)
            return contexts.items[i];
    struct context *context = add_context(request, language, NULL);
    if (context)
        context->is_default = true;
    return context;
}

static struct context *find_context(struct http_request *request, const char *id)
{
    if (text_equal(id, "default"))
        return find_default(request, language_find("python"));
    struct contexts contexts = contexts_of(request->guest);
    for (size_t i = 0; i < contexts.count; i++)
        if (text_equal(contexts.items[i]->id, id))
            return contexts.items[i];
    reply_error(request, 404, "context %s not found", id);
    return NULL;
}

static const struct language *find_language(struct http_request *request)
{
    const char *name = json_get_text(request->json, "language");
    const struct language *language = language_find(name && *name ? name : "python");
    if (!language)
        reply_error(request, 400, "cordon runs python, javascript and bash, and not %s", name);
    return language;
}

/* As E2B's, a sandbox has these two from the start. They cost no process until they are used. */
static bool add_defaults(struct http_request *request)
{
    return find_default(request, language_find("python")) && find_default(request, language_find("javascript"));
}

static bool check_text(struct http_request *request, const char *name)
{
    json_object *value = json_get(request->json, name);
    if (!value || json_is_c_string(value))
        return true;
    reply_error(request, 400, "%s must be a string with no NUL", name);
    return false;
}

static bool are_variables(json_object *variables)
{
    if (!json_object_is_type(variables, json_type_object))
        return !variables;
    struct json_object_iter entry;
    json_object_object_foreachC(variables, entry)
    {
        if (!*entry.key || strchr(entry.key, '=') || !json_is_c_string(entry.val))
            return false;
    }
    return true;
}

/* The traffic token is for a port's visitors. It opens the calls on contexts only because the SDK sends no other there.
 */
static bool may_execute(struct http_request *request)
{
    return token_matches(request_header(request, "X-Access-Token"), request->guest->token) ||
           key_find(request_header(request, "X-API-Key")) == request->guest->owner;
}

static void execute(struct http_request *request)
{
    const char *id = json_get_text(request->json, "context_id");
    const struct language *language;
    struct context *context = NULL;
    if (!check_text(request, "context_id") || !check_text(request, "language"))
        return;
    if (!may_execute(request))
        reply_error(request, 401, "the sandbox's access token is missing or wrong");
    else if (!json_get_text(request->json, "code"))
        reply_error(request, 400, "code must be a string");
    else if (!are_variables(json_get(request->json, "env_vars")))
        reply_error(request, 400, "env_vars must map names with no = to strings with no NUL");
    else if (id && json_get(request->json, "language"))
        reply_error(request, 400, "give context_id or language, and not both");
    else if (id)
        context = find_context(request, id);
    else if ((language = find_language(request)))
        context = find_default(request, language);
    if (context)
        context_run(context, request);
}

static json_object *describe(bool *failed, const struct context *context)
{
    json_object *entry = json_object_new_object();
    json_put_text(failed, entry, "id", context->id);
    json_put_text(failed, entry, "language", context->language->name);
    json_put_text(failed, entry, "cwd", *context->directory ? context->directory : HOME);
    return entry;
}

static void reply_context(struct context *context, struct http_request *request)
{
    bool failed = false;
    json_object *entry = describe(&failed, context);
    reply_json(request, 200, entry, failed);
}

static void create_context(struct http_request *request)
{
    if (!check_text(request, "language") || !check_text(request, "cwd") || !add_defaults(request))
        return;
    const char *directory = json_get_text(request->json, "cwd");
    if (directory && strlen(directory) >= PATH_MAX) {
        reply_error(request, 400, "cwd is longer than a path can be");
        return;
    }
    const struct language *language = find_language(request);
    struct context *context = language ? add_context(request, language, directory) : NULL;
    if (context)
        context_await(context, request, reply_context);
}

static void list_contexts(struct http_request *request)
{
    if (!add_defaults(request))
        return;
    struct contexts contexts = contexts_of(request->guest);
    bool failed = false;
    json_object *list = json_object_new_array();
    while (contexts.count > 0)
        json_put(&failed, list, NULL, describe(&failed, contexts.items[--contexts.count]));
    reply_json(request, 200, list, failed);
}

static void restart_context(struct http_request *request)
{
    struct context *context = find_context(request, request->arguments[0]);
    if (context) {
        context_restart(context);
        context_await(context, request, reply_context);
    }
}

static void remove_context(struct http_request *request)
{
    struct context *context = find_context(request, request->arguments[0]);
    if (context) {
        context_remove(context);
        reply_empty(request, 200);
    }
}

static void check_health(struct http_request *request)
{
    reply_empty(request, 200);
}

const struct http_route interpreter_routes[] = {
    {INTERPRETER_PORT, "POST", "/execute", ACCESS_TOKEN, BODY_JSON, execute},
    {INTERPRETER_PORT, "POST", "/contexts", ACCESS_TOKEN, BODY_JSON, create_context},
    {INTERPRETER_PORT, "GET", "/contexts", ACCESS_TOKEN, BODY_WHOLE, list_contexts},
    {INTERPRETER_PORT, "POST", "/contexts/*/restart", ACCESS_TOKEN, BODY_WHOLE, restart_context},
    {INTERPRETER_PORT, "DELETE", "/contexts/*", ACCESS_TOKEN, BODY_WHOLE, remove_context},
    {INTERPRETER_PORT, "GET", "/health", ACCESS_TOKEN, BODY_WHOLE, check_health},
    {0},
};
