#include "agent/agent.h"
#include "base/json.h"
#include "base/text.h"

#define URL_HINT "write a URL such as https://gateway.example.com/v1"

struct endpoint {
    const char *url;
    const char *rule; /* HOST:PORT, or HOST on the usual port of HTTPS */
    bool is_plain, is_loopback;
};

/* No error quotes the URL, which may hold a password. */
static bool parse_endpoint(struct arena *arena, const char *url, struct endpoint *endpoint, cordon_error **error)
{
    bool is_plain = strncasecmp(url, "http://", 7) == 0;
    if (!is_plain && strncasecmp(url, "https://", 8) != 0)
        return fail_with_hint(error, ERROR_INVALID, URL_HINT, "the URL does not start with https:// or http://");
    const char *start = strchr(url, '/') + 2;
    const char *authority = arena_copy_bytes(arena, start, strcspn(start, "/?#"));
    if (strchr(authority, '@'))
        return fail_with_hint(error, ERROR_INVALID, "take it out, and put the gateway's key in the key's variable",
                              "the URL holds a user name or password, which the agent would see");
    struct rule rule;
    if (strpbrk(url, " \t\r\n\"\\") || strpbrk(authority, "*,") || !rule_parse(arena, authority, &rule, NULL))
        return fail_with_hint(error, ERROR_INVALID, URL_HINT, "the URL is not well formed");
    bool is_named = rule.kind == RULE_NAME;
    unsigned port = rule.port ? rule.port : is_plain ? 80 : 443;
    *endpoint = (struct endpoint){url, rule.text, is_plain, text_after(authority, "[::1]") != NULL};
    /* Only a rule that names the address leads to the host's loopback, and a request must name the same host. */
    if (is_named && text_equal(rule.host, "localhost")) {
        endpoint->rule = arena_format(arena, "127.0.0.1:%u", port);
        endpoint->url =
            arena_format(arena, "%.*s%s%s", (int)(start - url), url, endpoint->rule, start + strlen(authority));
        endpoint->is_loopback = true;
    } else if (!rule.port && (is_plain || !is_named)) {
        endpoint->rule = arena_format(arena, "%s:%u", rule.text, port);
    }
    endpoint->is_loopback |= !is_named && text_after(authority, "127.");
    return arena_check(arena, error);
}

/* The value as the agent will see it: -e wins over the caller's own variable. NULL if it is empty. */
static const char *value_of(const cordon_agent *agent, const char *variable)
{
    const char *value = variables_get(&agent->policy.env, variable);
    value = value ? value : caller_variable(&agent->policy.caller, variable);
    return value && value[0] ? value : NULL;
}

static bool is_secret(const cordon_agent *agent, const char *variable)
{
    list_each (secret, &agent->policy.network.secrets)
        if (text_equal(secret->variable, variable))
            return true;
    return false;
}

static bool is_subscription(const cordon_agent *agent, const char *value)
{
    list_each (prefix, &agent->profile.subscription_prefixes)
        if (text_after(value + strspn(value, " \t"), *prefix))
            return true;
    return false;
}

static bool add_secret(cordon_agent *agent, const char *variable, const struct endpoint *endpoint, cordon_error **error)
{
    if (endpoint->is_plain && !endpoint->is_loopback)
        log_warning(config_log(agent->config), "%s goes to %s unencrypted, since its URL starts with http://", variable,
                    endpoint->rule);
    auto_json json_object *entry = json_object_new_object();
    bool failed = !entry;
    json_put_text(&failed, entry, "env", variable);
    json_put_text(&failed, entry, "hosts", endpoint->rule);
    json_put_bool(&failed, entry, "allow_http", endpoint->is_plain);
    const char *text = failed ? NULL : json_text(entry);
    return text ? config_set_beneath(agent->config, "secret", text, error) : fail_no_memory(error);
}

/* *key is the first variable that the agent gets, or stays NULL. What the caller declared is left as it is. */
static bool add_keys(cordon_agent *agent, const struct provider *provider, const struct endpoint *endpoint,
                     const char **key, cordon_error **error)
{
    list_each (variable, &provider->keys) {
        const char *value = value_of(agent, *variable);
        bool is_declared = is_secret(agent, *variable) || (value && variables_get(&agent->policy.env, *variable));
        if (!is_declared && !value)
            continue;
        if (!is_declared && is_subscription(agent, value)) {
            log_warning(config_log(agent->config),
                        "%s holds a subscription's token, which cordon does not pass on; let %s log in by itself",
                        *variable, agent->profile.title);
            continue;
        }
        if (!is_declared && !add_secret(agent, *variable, endpoint, error))
            return false;
        *key = *key ? *key : *variable;
    }
    return true;
}

static const char *replace(struct arena *arena, const char *text, const char *mark, const char *value)
{
    const char *at = strstr(text, mark);
    return at ? arena_format(arena, "%.*s%s%s", (int)(at - text), text, value, at + strlen(mark)) : text;
}

static bool add_provider(cordon_agent *agent, const struct provider *provider, cordon_error **error)
{
    struct arena *arena = &agent->arena;
    const char *url_variable = NULL;
    list_each (variable, &provider->url_variables)
        if (!url_variable && value_of(agent, *variable))
            url_variable = *variable;
    struct endpoint endpoint;
    if (!parse_endpoint(arena, url_variable ? value_of(agent, url_variable) : provider->url, &endpoint, error)) {
        error_prefix(error, "%s", url_variable ? url_variable : "providers");
        return false;
    }
    if (url_variable &&
        (!config_set_beneath(agent->config, "allow", endpoint.rule, error) ||
         !config_set_beneath(agent->config, "env", arena_format(arena, "%s=%s", url_variable, endpoint.url), error)))
        return false;

    const char *key = NULL;
    if (!add_keys(agent, provider, &endpoint, &key, error))
        return false;
    agent->has_key |= key != NULL;
    if (key || url_variable)
        list_each (word, key ? &provider->with_key : &provider->with_url)
            strings_add(arena, &agent->argv,
                        replace(arena, replace(arena, *word, "{key}", key ? key : ""), "{url}", endpoint.url));
    return true;
}

bool providers_apply(cordon_agent *agent, cordon_error **error)
{
    list_each (provider, &agent->profile.providers)
        if (!add_provider(agent, provider, error))
            return false;
    return true;
}
