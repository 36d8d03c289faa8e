#include "policy/match.h"

#include "base/text.h"
#include "policy/match_path.h"
#include "policy/rule_index.h"

#include <strings.h>

#define HINT_PATH_LIMIT 160
#define HINT_METHOD_LIMIT 20
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* An allow rule must surely match, while a deny rule need only possibly match. */
enum sense {
    ALLOWING,
    DENYING,
};

static bool is_web_port(uint16_t port)
{
    return port == 80 || port == 443;
}

static bool covers_port(const struct rule *rule, enum sense sense, uint16_t port)
{
    return rule->port ? rule->port == port : sense == DENYING || is_web_port(port);
}

static bool covers_address(const struct rule *rule, enum sense sense, const struct address *address)
{
    if (rule->kind != RULE_RANGE)
        return false;
    struct address inner = address_unwrap(address);
    return address_in_range(address, &rule->address, rule->prefix_length) ||
           (sense == DENYING && address_in_range(&inner, &rule->address, rule->prefix_length));
}

static bool is_below(const char *name, const char *parent)
{
    size_t length = strlen(name);
    size_t parent_length = strlen(parent);
    return length > parent_length + 1 && name[length - parent_length - 1] == '.' && text_ends_with(name, parent);
}

static bool covers(const struct rule *rule, enum sense sense, const struct destination *destination)
{
    if (!covers_port(rule, sense, destination->port))
        return false;
    if (rule->kind == RULE_ANY_HOST)
        return true;
    if (destination->is_address)
        return covers_address(rule, sense, &destination->address);
    if (rule->kind == RULE_BELOW)
        return is_below(destination->host, rule->host);
    return rule->kind == RULE_NAME && text_equal(destination->host, rule->host);
}

static bool is_whole(const struct rule *rule)
{
    return rule->methods.count == 0 && !rule->path;
}

static bool covers_request(const struct rule *rule, enum sense sense, const char *method, const char *target)
{
    bool has_method = rule->methods.count == 0;
    list_each (each, &rule->methods)
        has_method |= sense == DENYING ? strcasecmp(*each, method) == 0 : text_equal(*each, method);
    if (!has_method || !rule->path)
        return has_method;
    return sense == DENYING ? path_matches_some_reading(rule->path, target)
                            : path_matches_every_reading(rule->path, target);
}

struct question {
    enum sense sense;
    const struct destination *destination;
    const char *method, *target; /* NULL: whatever the rule's methods and path */
    bool wants_whole;
    const struct address *address; /* one that the destination resolved to */
    enum address_class class;
};

static bool answers(const struct rule *rule, const void *context)
{
    const struct question *asked = context;
    return (!asked->wants_whole || is_whole(rule)) && covers(rule, asked->sense, asked->destination) &&
           (!asked->method || covers_request(rule, asked->sense, asked->method, asked->target));
}

/* A method or path rule on an address is held against requests only when they name that address. */
static bool answers_for_address(const struct rule *rule, const void *context)
{
    const struct question *asked = context;
    if (!covers_address(rule, asked->sense, asked->address) ||
        !covers_port(rule, asked->sense, asked->destination->port))
        return false;
    if (asked->sense == DENYING)
        return is_whole(rule) || !asked->destination->is_address;
    return (is_whole(rule) || asked->destination->is_address) &&
           (asked->class == ADDRESS_PRIVATE || rule->prefix_length == 128);
}

static const struct rule *ask(const struct rules *rules, struct question question)
{
    const struct destination *destination = question.destination;
    if (!question.address && !destination->is_address)
        return rules_find(rules, destination->host, NULL, 0, answers, &question);
    const struct address *address = question.address ? question.address : &destination->address;
    const struct address forms[] = {*address, address_unwrap(address)};
    return rules_find(rules, NULL, forms, COUNT_OF(forms), question.address ? answers_for_address : answers, &question);
}

static const struct rule *find_rule(const struct rules *rules, enum sense sense, const struct destination *destination,
                                    const char *method, const char *target)
{
    return ask(rules, (struct question){sense, destination, method, .target = target});
}

static const struct rule *find_whole_rule(const struct rules *rules, enum sense sense,
                                          const struct destination *destination)
{
    return ask(rules, (struct question){sense, destination, .wants_whole = true});
}

/* The latest allow rule that answers. */
static const struct rule *find_allow(const struct network_policy *policy, struct question question)
{
    const struct rule *later = ask(&policy->later_allow, question);
    return later ? later : ask(&policy->allow, question);
}

/* Either may be NULL. deny is one of the later rules. */
static bool prevails(const struct rule *allow, const struct rule *deny)
{
    return allow && (!deny || allow->rank > deny->rank);
}

static void format_as_rule(const struct destination *destination, char out[AUTHORITY_SIZE])
{
    destination_format(destination, is_web_port(destination->port) ? destination->port : 0, out);
}

static void hint_destination(const struct destination *destination, struct denial *denial)
{
    char rule[AUTHORITY_SIZE];
    format_as_rule(destination, rule);
    const char *quote = rule[0] == '[' ? "'" : "";
    text_format(denial->hint, sizeof denial->hint, "--allow %s%s%s", quote, rule, quote);
}

/* The user may paste the hint into a shell, so it repeats a method and a path only if they are plainly harmless. */
static void hint_request(const struct destination *destination, const char *method, const char *target,
                         struct denial *denial)
{
    size_t length = strcspn(target, "?");
    size_t plain = strspn(target, UPPER_CASE "abcdefghijklmnopqrstuvwxyz0123456789-._~/@+=");
    bool is_plain = plain == length && length <= HINT_PATH_LIMIT && !memmem(target, length, "/..", 3) &&
                    !memmem(target, length, "/./", 3) && !memmem(target, length, "//", 2);
    if (strlen(method) > HINT_METHOD_LIMIT || method[strspn(method, UPPER_CASE)] != '\0') {
        hint_destination(destination, denial);
        return;
    }
    char rule[AUTHORITY_SIZE];
    format_as_rule(destination, rule);
    text_format(denial->hint, sizeof denial->hint, "--allow '%s %s%.*s'", method, rule,
                is_plain && length > 1 ? (int)length : 0, target);
}

static bool deny_by_rule(const struct rule *rule, struct denial *denial)
{
    text_format(denial->reason, sizeof denial->reason, "denied by the rule '%s'", rule->text);
    denial->hint[0] = '\0';
    return false;
}

/* The caller adds a hint, since a later allow rule undoes this one. */
static void deny_by_later_rule(const struct rule *rule, struct denial *denial)
{
    text_format(denial->reason, sizeof denial->reason, "denied by the owner's rule '%s'", rule->text);
}

void denial_remedy(const char *hint, const char *sandbox, char out[REMEDY_SIZE])
{
    const char *rule = text_after(hint, "--allow ");
    if (rule && sandbox)
        text_format(out, REMEDY_SIZE, "; to allow it, run on the host: cordon allow %s %s", sandbox, rule);
    else if (*hint && sandbox)
        text_format(out, REMEDY_SIZE, "; to allow it, stop %s and start it again with %s", sandbox, hint);
    else
        text_format(out, REMEDY_SIZE, "%s%s", *hint ? "; to allow it, add " : "", hint);
}

/* Whether no rule tells the destination's methods or paths apart. */
static bool is_allowed_whole(const struct network_policy *policy, const struct destination *destination)
{
    return prevails(find_allow(policy, (struct question){ALLOWING, destination, .wants_whole = true}),
                    find_rule(&policy->later_deny, DENYING, destination, NULL, NULL)) &&
           !find_rule(&policy->deny, DENYING, destination, NULL, NULL);
}

enum access match_destination(const struct network_policy *policy, const struct destination *destination,
                              struct denial *denial)
{
    denial->is_unnamed = false;
    const struct rule *denying = find_whole_rule(&policy->deny, DENYING, destination);
    if (denying) {
        deny_by_rule(denying, denial);
        return ACCESS_DENIED;
    }
    denying = find_whole_rule(&policy->later_deny, DENYING, destination);
    if (!prevails(find_allow(policy, (struct question){ALLOWING, .destination = destination}), denying)) {
        denial->is_unnamed = !denying;
        if (denying)
            deny_by_later_rule(denying, denial);
        else
            text_format(denial->reason, sizeof denial->reason, "not on the allowlist");
        hint_destination(destination, denial);
        return ACCESS_DENIED;
    }
    return is_allowed_whole(policy, destination) && !match_any_secret(policy, destination) ? ACCESS_OPEN
                                                                                           : ACCESS_INSPECTED;
}

bool match_request(const struct network_policy *policy, const struct destination *destination, const char *method,
                   const char *target, struct denial *denial)
{
    enum access access = match_destination(policy, destination, denial);
    if (access != ACCESS_INSPECTED)
        return access == ACCESS_OPEN;

    const struct rule *denying = find_rule(&policy->deny, DENYING, destination, method, target);
    if (denying)
        return deny_by_rule(denying, denial);
    denying = find_rule(&policy->later_deny, DENYING, destination, method, target);
    if (prevails(find_allow(policy, (struct question){ALLOWING, destination, method, .target = target}), denying))
        return true;
    if (denying)
        deny_by_later_rule(denying, denial);
    else
        text_format(denial->reason, sizeof denial->reason, "no rule allows this method and path");
    hint_request(destination, method, target, denial);
    return false;
}

static bool is_pinned(const struct network_policy *policy, const char *name, const struct address *address)
{
    list_each (pin, &policy->resolve)
        if (text_equal(pin->name, name) && address_in_range(address, &pin->address, 128))
            return true;
    return false;
}

bool match_address(const struct network_policy *policy, const struct destination *destination,
                   const struct address *address, struct denial *denial)
{
    const struct rule *denying = ask(&policy->deny, (struct question){DENYING, destination, .address = address});
    if (denying)
        return deny_by_rule(denying, denial);

    enum address_class class = address_classify(address);
    const struct rule *allowing =
        find_allow(policy, (struct question){ALLOWING, destination, .address = address, .class = class});
    denying = ask(&policy->later_deny, (struct question){DENYING, destination, .address = address});
    if (denying && !prevails(allowing, denying) &&
        !prevails(find_rule(&policy->later_allow, ALLOWING, destination, NULL, NULL), denying)) {
        deny_by_later_rule(denying, denial);
        hint_destination(destination, denial);
        return false;
    }
    if (class == ADDRESS_PUBLIC || (class == ADDRESS_PRIVATE && policy->allow_private) ||
        is_pinned(policy, destination->host, address) || allowing)
        return true;

    struct destination literal = {.port = destination->port, .is_address = true, .address = *address};
    address_format(address, literal.host);
    text_format(denial->reason, sizeof denial->reason, "%s is a %s address", literal.host,
                class == ADDRESS_PRIVATE ? "private" : "loopback, link-local or reserved");
    /* A rule for the address would lead past the name's methods and paths. Clients reach localhost by its address, so
     * there it would lead past a secret too. */
    if (!destination->is_address && match_destination(policy, destination, &(struct denial){0}) == ACCESS_INSPECTED &&
        (!is_allowed_whole(policy, destination) || text_equal(destination->host, "localhost")))
        text_format(denial->hint, sizeof denial->hint, "--resolve %s=%s", destination->host, literal.host);
    else
        hint_destination(&literal, denial);
    return false;
}

bool match_server_name(const struct network_policy *policy, const struct destination *destination, const char *name,
                       struct denial *denial)
{
    struct destination named;
    bool is_name = !strchr(name, ':') && destination_parse(name, strlen(name), destination->port, &named);
    if (is_name && text_equal(named.host, destination->host))
        return true;
    /* A rule for an address opens every site at it, but is no way around the rules about a name. */
    if (is_name && destination->is_address && !find_rule(&policy->deny, DENYING, &named, NULL, NULL) &&
        prevails(find_allow(policy, (struct question){ALLOWING, destination, .wants_whole = true}),
                 find_rule(&policy->later_deny, DENYING, &named, NULL, NULL)) &&
        match_destination(policy, destination, denial) == ACCESS_OPEN)
        return true;
    text_format(denial->reason, sizeof denial->reason, "the TLS server name is %s, not the host that was allowed",
                is_name ? named.host : "malformed");
    denial->hint[0] = '\0';
    return false;
}

bool match_secret(const struct secret *secret, const struct destination *destination, const char *method,
                  const char *target)
{
    return find_rule(&secret->hosts, ALLOWING, destination, method, target) != NULL;
}

bool match_any_secret(const struct network_policy *policy, const struct destination *destination)
{
    list_each (secret, &policy->secrets)
        if (match_secret(secret, destination, NULL, NULL))
            return true;
    return false;
}
