/* A change is checked whole, then audited, and only then made. So one that is refused leaves no trace in the rules. */
#include "base/text.h"
#include "policy/amendments.h"
#include "policy/publish.h"
#include "sandbox/exec.h"
#include "sandbox/long_lived.h"
#include "sandbox/network_change.h"

#define NOTE_LIMIT 20

static const char *const action_names[] = {
    [NETWORK_ALLOW] = "allow", [NETWORK_DENY] = "deny", [NETWORK_SET_RULES] = "set", [NETWORK_PUBLISH] = "publish"};

static void note(struct network_change *change, const char *text)
{
    if (change->notes.count < NOTE_LIMIT)
        list_add(&change->arena, &change->notes, text);
    else if (change->notes.count == NOTE_LIMIT)
        list_add(&change->arena, &change->notes, "there is more of the kind");
}

/* A word of which nothing could take effect is refused, except in a whole set, which has the rest to say. */
static bool check_overrides(const struct network_policy *policy, struct network_change *change, const char *word,
                            const struct rules *rules, cordon_error **error)
{
    size_t lost = 0;
    const struct rule *deny = NULL;
    list_each (rule, rules) {
        bool is_whole = false;
        deny = amendments_find_override(policy, rule, &is_whole);
        lost += is_whole;
        if (deny)
            note(change, arena_format(&change->arena, "the policy's deny rule '%s' still wins over %s'%s'", deny->text,
                                      is_whole ? "" : "a part of ", rule->text));
    }
    return !deny || lost < rules->count || change->action == NETWORK_SET_RULES ||
           fail_with_hint(error, ERROR_DENIED, "start a sandbox whose policy lacks that rule",
                          "'%s' cannot be allowed, because the policy's deny rule '%s' wins", word, deny->text);
}

static bool expand(const struct policy *policy, struct network_change *change, bool is_deny, struct strings *texts,
                   cordon_error **error)
{
    list_each (word, is_deny ? &change->deny : &change->allow) {
        struct rules rules = {0};
        if (!amendments_expand(&change->arena, policy, *word, &rules, error) ||
            (!is_deny && !check_overrides(&policy->network, change, *word, &rules, error)))
            return false;
        list_each (rule, &rules)
            list_add(&change->arena, texts, rule->text);
    }
    return arena_check(&change->arena, error);
}

static bool add_all(struct rule_set *set, const struct strings *texts, bool is_deny, cordon_error **error)
{
    list_each (text, texts)
        if (!amendments_add(&set->arena, &set->amendments, *text, is_deny, error))
            return false;
    return true;
}

/* In one set deny wins, but "*" comes first, where it takes away only the policy's hosts. */
static bool compose(struct rule_set *next, const struct amendments *kept, const struct strings *allow,
                    const struct strings *deny, cordon_error **error)
{
    list_each (each, kept)
        if (!amendments_add(&next->arena, &next->amendments, each->rule.text, each->is_deny, error))
            return false;
    if (!add_all(next, deny, true, error) || !add_all(next, allow, false, error))
        return false;
    list_each (text, deny)
        if ((!text_equal(*text, "*") || strings_contain(allow, "*")) &&
            !amendments_add(&next->arena, &next->amendments, *text, true, error))
            return false;
    return true;
}

static void put_texts(struct audit_event *event, const char *key, const struct strings *texts)
{
    json_object *array = json_put_array(&event->failed, event->fields, key);
    list_each (text, texts)
        json_put_text(&event->failed, array, NULL, *text);
}

/* The event is the sandbox's own, whichever command is running. */
static struct audit_event begin_event(struct sandbox *sandbox, const char *kind)
{
    char run[AUDIT_ID_SIZE];
    audit_get_run(sandbox->audit, run);
    audit_set_run(sandbox->audit, sandbox->audit_id);
    struct audit_event event = audit_begin(sandbox->audit, kind);
    audit_set_run(sandbox->audit, run);
    json_put_text(&event.failed, event.fields, "sandbox", sandbox->instance.id);
    return event;
}

static bool record_rules(struct sandbox *sandbox, enum network_action action, const struct strings *allow,
                         const struct strings *deny, cordon_error **error)
{
    if (!sandbox->audit)
        return true;
    struct audit_event event = begin_event(sandbox, "rules");
    json_put_text(&event.failed, event.fields, "action", action_names[action]);
    put_texts(&event, "allow", allow);
    put_texts(&event, "deny", deny);
    return audit_record(sandbox->audit, &event, error);
}

static const char *join_words(struct arena *arena, const struct strings *words)
{
    const char *line = words->count ? "" : " nothing";
    for (size_t i = 0; i < words->count && strlen(line) < LOG_LINE_LIMIT; i++)
        line = arena_format(arena, "%s %s", line, shell_quote(arena, words->items[i]));
    return line;
}

/* For the owner's log alone: a command's report has the rules, and needs no notice. */
static void log_change(const struct sandbox *sandbox, struct network_change *change)
{
    const char *allowed = join_words(&change->arena, &change->allow);
    const char *denied = join_words(&change->arena, &change->deny);
    if (change->action == NETWORK_SET_RULES)
        log_notice(sandbox->caller_log, "the owner replaced the added rules: allowed%s; denied%s", allowed, denied);
    else
        log_notice(sandbox->caller_log, "the owner %s%s", change->action == NETWORK_ALLOW ? "allowed" : "denied",
                   change->action == NETWORK_ALLOW ? allowed : denied);
}

static bool change_rules(struct sandbox *sandbox, struct network_change *change, cordon_error **fatal,
                         cordon_error **error)
{
    const struct rule_set *current = network_rules(sandbox->network);
    const struct amendments *kept =
        change->action == NETWORK_SET_RULES ? &(struct amendments){0} : &current->amendments;
    struct strings allow = {0}, deny = {0};
    auto_rule_set struct rule_set next = {.policy = current->policy};
    if (!expand(&sandbox->policy, change, false, &allow, error) ||
        !expand(&sandbox->policy, change, true, &deny, error) || !compose(&next, kept, &allow, &deny, error))
        return false;
    amendments_install(&next.arena, &next.amendments, &next.policy);
    bool has_hosts = next.policy.later_allow.count > 0;
    struct plan plan = sandbox->plan;
    if (!arena_check(&next.arena, error) || !publish_check(&next.policy, error) ||
        !listeners_check_rules(&next.policy, error) || (has_hosts && !plan_open_network(&sandbox->arena, &plan, error)))
        return false;

    if (!network_intercepts(sandbox->network) &&
        (rules_need_inspection(&next.policy.later_allow) || rules_need_inspection(&next.policy.later_deny))) {
        if (!network_start_intercepting(sandbox->network, fatal, error))
            return false;
        if (sandbox->execs || sandbox->has_background)
            note(change, "a method or path rule needs the proxy's certificate, which only commands that start from now "
                         "on trust; one that is running already cannot reach that host over HTTPS");
    }
    if (!record_rules(sandbox, change->action, &allow, &deny, error))
        return false;
    sandbox->plan.guarantees = plan.guarantees;
    for (struct exec *exec = sandbox->execs; exec && has_hosts; exec = exec->next)
        plan_open_network(&sandbox->arena, &exec->plan, NULL);
    if (!network_set_rules(sandbox->network, &next, fatal))
        return false;
    log_change(sandbox, change);
    return true;
}

static bool record_port(struct sandbox *sandbox, struct published_port port, cordon_error **error)
{
    if (!sandbox->audit)
        return true;
    struct audit_event event = begin_event(sandbox, "publish");
    json_put_number(&event.failed, event.fields, "host_port", port.outside);
    json_put_number(&event.failed, event.fields, "port", port.inside);
    return audit_record(sandbox->audit, &event, error);
}

static bool publish(struct sandbox *sandbox, struct network_change *change, cordon_error **fatal, cordon_error **error)
{
    const struct network_policy *policy = &network_rules(sandbox->network)->policy;
    struct published_port port;
    if (!publish_parse(change->ports, &port, error))
        return false;
    list_each (known, &policy->publish) {
        if (known->inside == port.inside && (!port.outside || known->outside == port.outside)) {
            change->host_port = known->outside;
            return true;
        }
    }
    if (!publish_has_room(&policy->publish, error) || !publish_check_port(policy, port, error))
        return false;
    auto_close int fd = listeners_bind(&port, "", error);
    if (fd < 0 || !record_port(sandbox, port, error) || !network_publish(sandbox->network, fd, port, fatal, error))
        return false;
    change->host_port = port.outside;
    log_notice(sandbox->caller_log, "the owner published port %u at 127.0.0.1:%u", port.inside, port.outside);
    return true;
}

static bool has_network(const struct sandbox *sandbox, cordon_error **error)
{
    if (sandbox->network)
        return true;
    if (!sandbox->plan.is_isolated)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use --policy workspace-write",
                              "full-access runs on the host, whose network cordon does not control");
    return fail_with_hint(error, ERROR_DENIED,
                          "start one without --no-network and with the permission network; it allows no host unless "
                          "one is named",
                          "the sandbox was started with no network, and stays closed");
}

bool long_lived_change_network(cordon_sandbox *handle, struct network_change *change, cordon_error **error)
{
    struct sandbox *sandbox = sandbox_of(handle);
    auto_error cordon_error *fatal = NULL;
    pthread_mutex_lock(&sandbox->lock);
    sandbox_await_snapshot(sandbox);
    bool is_done = sandbox_check(sandbox, 0, error) && has_network(sandbox, error);
    if (is_done) {
        poller_disarm(&sandbox->poller);
        is_done = change->action == NETWORK_PUBLISH ? publish(sandbox, change, &fatal, error)
                                                    : change_rules(sandbox, change, &fatal, error);
        sandbox_watch_again(sandbox, &fatal);
        is_done &= sandbox_check(sandbox, 0, error);
    }
    pthread_mutex_unlock(&sandbox->lock);
    return is_done;
}

/* Through a port where cordon itself listens, a visitor would get the sandbox's network and secrets. */
static bool may_connect(const struct sandbox *sandbox, uint16_t port, cordon_error **error)
{
    if (!sandbox->plan.is_isolated)
        return has_network(sandbox, error);
    if (sandbox->state == SANDBOX_PAUSED)
        return fail(error, ERROR_UNAVAILABLE, "the sandbox is paused");
    return !sandbox->network ||
           publish_check_port(&network_rules(sandbox->network)->policy, (struct published_port){.inside = port},
                              NULL) ||
           fail(error, ERROR_DENIED, "it is cordon's own, and leads out of the sandbox");
}

int long_lived_connect(cordon_sandbox *handle, uint16_t port, cordon_error **error)
{
    struct sandbox *sandbox = sandbox_of(handle);
    pthread_mutex_lock(&sandbox->lock);
    sandbox_await_snapshot(sandbox);
    bool is_allowed = sandbox_check(sandbox, 0, error) && may_connect(sandbox, port, error);
    int fd = is_allowed ? link_connect(&sandbox->instance.link, "", port, error) : -1;
    pthread_mutex_unlock(&sandbox->lock);
    return fd;
}

static char *join_notes(const struct strings *notes)
{
    struct buffer text = BUFFER_UP_TO((NOTE_LIMIT + 1) * (size_t)4 * LOG_LINE_LIMIT);
    list_each (line, notes)
        buffer_format(&text, "%s\n", *line);
    return text.bytes;
}

static bool ask_for_rules(cordon_sandbox *sandbox, enum network_action action, const char *const *allow,
                          const char *const *deny, char **notes, cordon_error **error)
{
    struct network_change change = {.action = action, .ports = ""};
    for (; allow && *allow; allow++)
        list_add(&change.arena, &change.allow, *allow);
    for (; deny && *deny; deny++)
        list_add(&change.arena, &change.deny, *deny);
    bool is_done = arena_check(&change.arena, error) &&
                   (action == NETWORK_SET_RULES || change.allow.count || change.deny.count ||
                    fail_with_hint(error, ERROR_INVALID, "give one, such as example.com", "no rule was given")) &&
                   sandbox->calls->change_network(sandbox, &change, error);
    if (notes)
        *notes = is_done ? join_notes(&change.notes) : NULL;
    arena_free(&change.arena);
    return is_done;
}

bool cordon_sandbox_allow(cordon_sandbox *sandbox, const char *const *rules, char **notes, cordon_error **error)
{
    return ask_for_rules(sandbox, NETWORK_ALLOW, rules, NULL, notes, error);
}

bool cordon_sandbox_deny(cordon_sandbox *sandbox, const char *const *rules, char **notes, cordon_error **error)
{
    return ask_for_rules(sandbox, NETWORK_DENY, NULL, rules, notes, error);
}

bool cordon_sandbox_set_rules(cordon_sandbox *sandbox, const char *const *allow, const char *const *deny, char **notes,
                              cordon_error **error)
{
    return ask_for_rules(sandbox, NETWORK_SET_RULES, allow, deny, notes, error);
}

uint16_t cordon_sandbox_publish(cordon_sandbox *sandbox, const char *ports, cordon_error **error)
{
    struct network_change change = {.action = NETWORK_PUBLISH, .ports = ports ? ports : ""};
    bool is_done = sandbox->calls->change_network(sandbox, &change, error);
    arena_free(&change.arena);
    return is_done ? change.host_port : 0;
}
