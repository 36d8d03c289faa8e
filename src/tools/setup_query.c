/*
 * The query starts with public hosts open on the web's ports. What it is denied (another port, a private address) is
 * opened one destination at a time, and it runs again.
 */
#include "tools/setup_query.h"

#include "base/json.h"
#include "base/text.h"
#include "sandbox/manager.h"
#include "sandbox/request.h"

#define ROUND_LIMIT 8
#define HOST_LIMIT 64
#define EXIT_NOT_FOUND 127
#define CAUSE_LIMIT 300

const char *query_rule(struct arena *arena, const char *host, int64_t port, struct destination *destination)
{
    if (!host)
        return NULL;
    const char *text = strchr(host, ':') ? arena_format(arena, "[%s]", host) : host;
    if (!destination_parse(text, strlen(text), (uint16_t)port, destination))
        return NULL;
    char rule[AUTHORITY_SIZE];
    bool is_web = !destination->is_address && (port == 80 || port == 443);
    destination_format(destination, is_web ? destination->port : 0, rule);
    return arena_copy(arena, rule);
}

static bool is_loopback(const struct address *address)
{
    static const struct address ipv6 = {{[15] = 1}};
    return address_is_ipv4(address) ? address->bytes[12] == 127 : address_in_range(address, &ipv6, 128);
}

bool query_may_grant(const struct destination *host, const struct address *address, bool is_configured)
{
    if (address_classify(address) == ADDRESS_PRIVATE)
        return is_configured || !host->is_address;
    return is_configured && is_loopback(address);
}

static void add_urls(struct arena *arena, const char *text, struct strings *hosts)
{
    for (const char *at = text; (at = strstr(at, "://"));) {
        uint16_t port = at > text && at[-1] == 's' ? 443 : 80;
        struct destination destination;
        char rule[AUTHORITY_SIZE];
        at += 3;
        if (!destination_parse(at, strcspn(at, "/ \t\n<,|\"'"), port, &destination))
            continue;
        destination_format(&destination, 0, rule);
        strings_add_once(arena, hosts, rule);
    }
}

/* As HOST:PORT. */
static struct strings configured_hosts(const struct query *query)
{
    struct strings hosts = {0};
    list_each (variable, &query->mirrors.env)
        add_urls(query->arena, *variable, &hosts);
    list_each (file, &query->mirrors.files)
        add_urls(query->arena, file->content, &hosts);
    add_urls(query->arena, query->system_settings, &hosts);
    return hosts;
}

static json_object *attempt(struct query *query, const struct strings *opened, cordon_error **error)
{
    const char *line = arena_format(query->arena, "mkdir /tmp/query && cd /tmp/query && { %s; }", query->line);
    const char *const argv[] = {"sh", "-c", line, query->program, NULL};
    cordon_config *config = cordon_config_copy(query->config);
    bool is_ready = config ? cordon_config_set(config, "allow", "*", error) : fail_no_memory(error);
    list_each (rule, opened)
        is_ready = is_ready && cordon_config_set(config, "allow", *rule, error);
    is_ready = is_ready && cordon_config_set(config, "no-cache", NULL, error);
    if (is_ready && !cordon_config_get(config, "tmp-size"))
        is_ready = cordon_config_set(config, "tmp-size", "2G", error);
    if (is_ready)
        cordon_config_set_log(config, NULL, NULL);
    cordon_request *request = is_ready ? cordon_request_new(argv, error) : NULL;
    const char *policy = cordon_config_get(query->config, "policy");
    if (request)
        request->choices = (struct call_choices){.workspace = query->workspace,
                                                 .directory = query->workspace,
                                                 .policy = policy ? policy : "readonly",
                                                 .mirrors = &query->mirrors};
    cordon_result *result = request ? manager_run(query->manager, config, request, error) : NULL;
    if (result && text_equal(cordon_result_outcome(result), "cancelled")) {
        error_set(error, ERROR_CANCELLED, "cancelled");
        cordon_result_free(take(result));
    }
    json_object *report = result ? json_parse(cordon_result_json(result), strlen(cordon_result_json(result))) : NULL;
    if (!report)
        error_set_no_memory(error);
    cordon_result_free(result);
    cordon_request_free(request);
    cordon_config_free(config);
    return report;
}

/* The proxy's hint names what stood in the way: the host itself, or the address that it resolved to. */
static bool find_obstacle(struct arena *arena, const char *hint, uint16_t port, struct destination *obstacle)
{
    if (text_after(hint, "--resolve "))
        return query_rule(arena, strchr(hint, '=') + 1, port, obstacle) != NULL;
    const char *named = text_after(hint, "--allow ");
    if (!named)
        return false;
    named += named[0] == '\'';
    return destination_parse(named, strcspn(named, "'"), port, obstacle);
}

static void open_denied(struct query *query, json_object *denial, const struct strings *configured,
                        struct strings *opened)
{
    struct destination host;
    struct destination obstacle;
    int64_t port = json_get_number(denial, "port");
    const char *hint = json_get_text(denial, "hint");
    if (!hint || !query_rule(query->arena, json_get_text(denial, "host"), port, &host) ||
        !find_obstacle(query->arena, hint, host.port, &obstacle))
        return;
    char rule[AUTHORITY_SIZE];
    destination_format(&host, 0, rule);
    bool is_configured = strings_contain(configured, rule);
    destination_format(&obstacle, 0, rule);
    if (obstacle.is_address && address_classify(&obstacle.address) != ADDRESS_PUBLIC) {
        if (!query_may_grant(&host, &obstacle.address, is_configured))
            return;
        strings_add_once(query->arena, &query->grants, rule);
    }
    strings_add_once(query->arena, opened, rule);
}

/* Clients reach the host's own loopback without asking the proxy, so no denial would tell of it. */
static void open_configured(struct query *query, const struct strings *configured, struct strings *opened)
{
    list_each (each, configured) {
        const char *port = text_after(*each, "localhost:");
        const char *rule = port ? arena_format(query->arena, "127.0.0.1:%s", port) : *each;
        struct destination host;
        if (!destination_parse(rule, strlen(rule), 0, &host))
            continue;
        if (host.is_address && address_classify(&host.address) != ADDRESS_PUBLIC) {
            if (!query_may_grant(&host, &host.address, true))
                continue;
            strings_add_once(query->arena, &query->grants, rule);
        }
        strings_add_once(query->arena, opened, rule);
    }
}

/* Tools often begin with a banner, and npm ends with the name of its log. */
static const char *telling_line(struct arena *arena, const char *output)
{
    struct strings lines = {0};
    strings_split(arena, &lines, output, "\r\n");
    list_each (line, &lines)
        if (strcasestr(*line, "error") || strstr(*line, "ERR") || text_after(*line, "E: "))
            return *line;
    return lines.count ? lines.items[lines.count - 1] : "it printed nothing";
}

static bool fail_query(struct query *query, json_object *report, cordon_error **error)
{
    json_object *denied = json_get(json_get(report, "network"), "denied");
    query->is_missing = json_get_number(report, "exit_code") == EXIT_NOT_FOUND;
    if (json_length(denied) > 0) {
        json_object *first = json_object_array_get_idx(denied, 0);
        return fail(error, ERROR_DENIED, "it was denied %s: %s", json_get_text(first, "host"),
                    json_get_text(first, "reason"));
    }
    if (!text_equal(json_get_text(report, "outcome"), "exited"))
        return fail(error, ERROR_SYSTEM, "its query ended with the outcome %s", json_get_text(report, "outcome"));
    return fail(error, ERROR_SYSTEM, "its query ended with status %d: %.*s", (int)json_get_number(report, "exit_code"),
                CAUSE_LIMIT, telling_line(query->arena, json_get_text(report, "output")));
}

static bool conclude(struct query *query, json_object *report, const struct strings *configured, cordon_error **error)
{
    if (json_get_number(report, "exit_code") != 0)
        return fail_query(query, report, error);
    json_object *allowed = json_get(json_get(report, "network"), "allowed");
    struct destination host;
    if (json_length(allowed) > HOST_LIMIT)
        return fail(error, ERROR_INVALID, "its query reached more than %d hosts", HOST_LIMIT);
    for (size_t i = 0; i < json_length(allowed); i++) {
        json_object *entry = json_object_array_get_idx(allowed, i);
        const char *rule =
            query_rule(query->arena, json_get_text(entry, "host"), json_get_number(entry, "port"), &host);
        if (rule)
            strings_add_once(query->arena, &query->hosts, rule);
    }
    /* One query does not visit a scoped or a second registry. */
    list_each (each, configured)
        if (destination_parse(*each, strlen(*each), 0, &host) && !host.is_address &&
            !text_equal(host.host, "localhost"))
            strings_add_once(query->arena, &query->hosts,
                             query_rule(query->arena, arena_copy(query->arena, host.host), host.port, &host));
    list_each (grant, &query->grants)
        strings_add_once(query->arena, &query->hosts, *grant);
    return arena_check(query->arena, error);
}

bool query_run(struct query *query, cordon_error **error)
{
    struct strings configured = configured_hosts(query);
    struct strings opened = {0};
    open_configured(query, &configured, &opened);
    for (int round = 1;; round++) {
        auto_json json_object *report = attempt(query, &opened, error);
        if (!report)
            return false;
        size_t before = opened.count;
        json_object *denied = json_get(json_get(report, "network"), "denied");
        for (size_t i = 0; round < ROUND_LIMIT && i < json_length(denied) && i < HOST_LIMIT; i++)
            open_denied(query, json_object_array_get_idx(denied, i), &configured, &opened);
        if (opened.count == before)
            return conclude(query, report, &configured, error);
    }
}
