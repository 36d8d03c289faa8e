#include "report/obstacles.h"

#include "base/text.h"
#include "policy/groups.h"
#include "policy/match.h"

#include <ctype.h>

static const struct secret *secret_of_host(const struct policy *policy, const struct destination *destination)
{
    list_each (secret, &policy->network.secrets)
        if (secret->variable && match_secret(secret, destination, NULL, NULL))
            return secret;
    return NULL;
}

static bool parse_destination(struct arena *arena, const char *host, uint16_t port, struct destination *destination,
                              char authority[AUTHORITY_SIZE])
{
    const char *text = strchr(host, ':') ? arena_format(arena, "[%s]", host) : host;
    if (!destination_parse(text, strlen(text), port, destination))
        return false;
    destination_format(destination, 0, authority);
    return true;
}

static const char *as_word(struct arena *arena, const char *text)
{
    return strchr(text, '[') ? arena_format(arena, "'%s'", text) : text;
}

/* The command chose the host, so the user is asked to judge it. */
static const char *offer_host(struct arena *arena, const struct policy *policy, const struct secret *secret,
                              const char *authority)
{
    const char *rule = as_word(arena, arena_format(arena, "%s=%s", secret->variable, authority));
    bool is_from_flag =
        secret->injection == INJECT_NONE && !secret->allow_http && !secret->swap && !secret->command.count;
    return arena_format(arena, "only if that host should have the real value, add %s%s",
                        is_from_flag ? arena_format(arena, "--secret %s", rule) : "it to the secret's \"hosts\"",
                        where_flags_go(policy));
}

static void log_http2(struct arena *arena, const struct policy *policy, const struct destination *destination,
                      const char *authority, const struct log *log)
{
    const struct secret *secret = secret_of_host(policy, destination);
    log_notice(log,
               "a client spoke only HTTP/2 to %s, as gRPC does, and cordon inspects that host in HTTP/1.1; "
               "make the client use HTTP/1.1, or replace %s with --allow %s%s%s",
               authority, secret ? "the secret, which the command can then read," : "its rules for methods and paths",
               as_word(arena, authority), secret ? arena_format(arena, " -e %s", secret->variable) : "",
               where_flags_go(policy));
}

static void log_unswapped(enum obstacle_kind kind, const struct secret *secret, const char *authority,
                          const struct policy *policy, const struct log *log)
{
    const char *place = kind == OBSTACLE_IN_QUERY ? "query" : kind == OBSTACLE_IN_PATH ? "path" : "body";
    log_notice(log,
               "%s got the placeholder of %s in a %s %s, where it is not swapped; "
               "send it in a header, or give the secret \"swap\": [\"%s\"] in a policy file%s",
               authority, secret->variable, kind == OBSTACLE_IN_BODY ? "request's" : "URL's", place, place,
               where_flags_go(policy));
}

static void obstacle_log(const struct obstacle *obstacle, const struct policy *policy, const struct log *log)
{
    auto_arena struct arena arena = {0};
    struct destination destination;
    char authority[AUTHORITY_SIZE];
    if (!parse_destination(&arena, obstacle->host, obstacle->port, &destination, authority))
        return;
    const struct secrets *secrets = &policy->network.secrets;
    const struct secret *secret = obstacle->secret < secrets->count ? &secrets->items[obstacle->secret] : NULL;
    if (obstacle->kind == OBSTACLE_HTTP2)
        log_http2(&arena, policy, &destination, authority, log);
    else if (obstacle->kind == OBSTACLE_HANDSHAKE)
        log_notice(log,
                   "a client broke off its TLS handshake with %s, which cordon inspects; "
                   "if it does not trust the sandbox's CA, give it the file " INSIDE_CA_BUNDLE,
                   authority);
    else if (!secret || !secret->variable)
        return;
    else if (obstacle->kind == OBSTACLE_OTHER_HOST)
        log_notice(log, "%s got the placeholder of %s, since the secret's hosts do not cover the request; %s",
                   authority, secret->variable, offer_host(&arena, policy, secret, authority));
    else if (obstacle->kind == OBSTACLE_PLAIN_HTTP)
        log_notice(log,
                   "%s got the placeholder of %s, since a secret is not sent over plain HTTP; "
                   "use https, or give the secret \"allow_http\": true in a policy file%s",
                   authority, secret->variable, where_flags_go(policy));
    else if (obstacle->kind == OBSTACLE_UNSIGNABLE)
        log_notice(log,
                   "a request to %s could not be signed again with %s, and got a 400 that says why; "
                   "cordon signs AWS4-HMAC-SHA256 in a header, but no presigned URL or signed chunks",
                   authority, secret->variable);
    else
        log_unswapped(obstacle->kind, secret, authority, policy, log);
}

void obstacles_log(struct traffic *traffic, const struct policy *policy, const struct log *log)
{
    while (traffic->logged_obstacles < traffic->obstacles.count)
        obstacle_log(&traffic->obstacles.items[traffic->logged_obstacles++], policy, log);
}

static bool has_word(const char *text, const char *word)
{
    for (const char *found = text; (found = strstr(found, word)); found++)
        if ((found == text || !isalnum((unsigned char)found[-1])) && !isalnum((unsigned char)found[strlen(word)]))
            return true;
    return false;
}

static bool mentions_package_manager(const struct clues *clues, const struct strings *argv)
{
    static const char *const managers[] = {"pip",  "pip3",   "uv",  "uvx",     "poetry", "pipx",  "npm",       "npx",
                                           "pnpm", "yarn",   "bun", "cargo",   "go",     "mvn",   "mvnw",      "gradle",
                                           "gem",  "bundle", "apt", "gradlew", "conda",  "mamba", "micromamba"};
    for (size_t i = 0; i < COUNT_OF(managers); i++) {
        /* In output, a name is taken only where a line starts with it, as make and the managers print it. */
        for (const char *line = clues->text; *line; line += strcspn(line, "\n"), line += *line != '\0') {
            const char *rest = text_after(line, managers[i]);
            if (rest && !isalnum((unsigned char)*rest))
                return true;
        }
        list_each (word, argv)
            if (has_word(*word, managers[i]) && !strstr(*word, "://"))
                return true;
    }
    return false;
}

/* The proxy does not look into TLS to other hosts, so a placeholder that goes there is known only by the refusal. */
static void guess_other_host(struct report *report, const struct clues *clues)
{
    const struct policy *policy = report->policy;
    const struct secrets *secrets = &policy->network.secrets;
    if (!secrets->count || report->traffic.obstacles.count ||
        !(has_word(clues->text, "401") || has_word(clues->text, "403")))
        return;
    const struct secret *secret = secrets->count == 1 && secrets->items[0].variable ? secrets->items : NULL;
    for (size_t i = report->traffic.allowed.count; i-- > 0;) {
        const struct traffic_entry *entry = &report->traffic.allowed.items[i];
        struct destination destination;
        char authority[AUTHORITY_SIZE];
        if (!parse_destination(&report->arena, entry->host, entry->port, &destination, authority) ||
            match_any_secret(&policy->network, &destination))
            continue;
        log_notice(report->log, "%s is not a secret's host, so it gets only placeholders%s%s", authority,
                   secret ? "; " : "", secret ? offer_host(&report->arena, policy, secret, authority) : "");
        return;
    }
}

void obstacles_guess(struct report *report, const struct clues *clues, const struct strings *argv)
{
    const struct policy *policy = report->policy;
    if (!report->traffic.denied.count)
        guess_other_host(report, clues);
    else if (mentions_package_manager(clues, argv) && !groups_setup_has_run(&policy->caller))
        log_notice(report->log, "to let builds reach your package registries, run 'cordon setup' once%s%s",
                   policy->has_packages ? "" : ", and add --allow @packages",
                   policy->is_named ? ", then start the sandbox again" : "");
}
