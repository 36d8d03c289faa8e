#include "policy/secret.h"

#include "base/text.h"
#include "base/units.h"
#include "policy/document.h"
#include "policy/groups.h"
#include "policy/reach.h"
#include "policy/variables.h"

#define AWS_KEY_SUFFIX "SECRET_ACCESS_KEY"
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define FLAG_HINT "put the value in a variable, and write --secret VAR=HOST"

/* These route or frame a request, so a secret in one would break it or go astray. */
static const char *const reserved_headers[] = {
    "host",    "connection", "content-length", "transfer-encoding",   "upgrade",          "te",
    "trailer", "expect",     "keep-alive",     "proxy-authorization", "proxy-connection",
};

static bool consists_of(const char *text, const char *characters)
{
    return text[0] && !text[strspn(text, characters)];
}

static bool has_control(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            return true;
    return false;
}

static bool parse_header(struct arena *arena, const char *text, struct secret *secret, cordon_error **error)
{
    size_t length = strcspn(text, ":");
    secret->injection = INJECT_HEADER;
    secret->name = arena_copy_bytes(arena, text, length);
    secret->prefix = arena_copy(arena, text[length] ? text + length + 1 : "");
    if (!consists_of(secret->name, ALPHANUMERIC "!#$%&'*+-.^_`|~"))
        return fail_with_hint(error, ERROR_INVALID, "write a name such as X-Api-Key", "'%s' is not a header name",
                              secret->name);
    for (size_t i = 0; i < COUNT_OF(reserved_headers); i++)
        if (strcasecmp(secret->name, reserved_headers[i]) == 0)
            return fail_with_hint(error, ERROR_INVALID, "use the header that the service documents",
                                  "the header %s cannot carry a secret", secret->name);
    return true;
}

/* The other two parts of the credential are in variables with the same start, such as AWS_ or R2_. */
static bool set_signing(struct arena *arena, struct secret *secret, cordon_error **error)
{
    if (!text_ends_with(secret->variable, AWS_KEY_SUFFIX))
        return fail_with_hint(error, ERROR_INVALID, "write \"env\": \"AWS_" AWS_KEY_SUFFIX "\"",
                              "the variable of an aws-sigv4 secret must end in " AWS_KEY_SUFFIX);
    if (secret->swap)
        return fail_with_hint(error, ERROR_INVALID, "leave out \"swap\"",
                              "an aws-sigv4 secret signs requests, and is never sent");
    int length = (int)(strlen(secret->variable) - strlen(AWS_KEY_SUFFIX));
    secret->injection = INJECT_AWS_SIGV4;
    secret->key_id_variable = arena_format(arena, "%.*sACCESS_KEY_ID", length, secret->variable);
    secret->token_variable = arena_format(arena, "%.*sSESSION_TOKEN", length, secret->variable);
    return true;
}

static bool parse_injection(struct arena *arena, const char *text, struct secret *secret, cordon_error **error)
{
    if (!has_control(text)) {
        if (strncasecmp(text, "header:", 7) == 0)
            return parse_header(arena, text + 7, secret, error);
        if (strcasecmp(text, "aws-sigv4") == 0)
            return set_signing(arena, secret, error);
        if (strcasecmp(text, "bearer") == 0) {
            secret->injection = INJECT_BEARER;
            return true;
        }
        bool is_basic = strncasecmp(text, "basic:", 6) == 0 && !strchr(text + 6, ':');
        bool is_query = strncasecmp(text, "query:", 6) == 0 && consists_of(text + 6, ALPHANUMERIC "-._~");
        if (is_basic || is_query) {
            secret->injection = is_basic ? INJECT_BASIC : INJECT_QUERY;
            secret->name = arena_copy(arena, text + 6);
            return true;
        }
    }
    return fail_with_hint(error, ERROR_INVALID,
                          "write bearer, header:NAME[:PREFIX], basic:USER, query:NAME or aws-sigv4",
                          "'%s' is not a way to inject a secret", text);
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? text_equal(a, b) : a == b;
}

static bool same_command(const struct secret *a, const struct secret *b)
{
    bool is_same = a->command.count == b->command.count && a->refresh == b->refresh;
    for (size_t i = 0; is_same && i < a->command.count; i++)
        is_same = text_equal(a->command.items[i], b->command.items[i]);
    return is_same;
}

static bool same_handling(const struct secret *a, const struct secret *b)
{
    return same_text(a->file, b->file) && a->injection == b->injection && same_text(a->name, b->name) &&
           same_text(a->prefix, b->prefix) && a->allow_http == b->allow_http && a->swap == b->swap &&
           same_command(a, b);
}

static bool add_hosts(struct draft *draft, struct secret *secret, const struct strings *hosts, cordon_error **error)
{
    list_each (host, hosts)
        if (!groups_add_rules(draft, *host, &secret->hosts, error))
            return false;
    list_each (rule, &secret->hosts)
        if (rule->kind == RULE_ANY_HOST)
            return fail_with_hint(error, ERROR_INVALID, "name the hosts that need it",
                                  "the secret %s cannot go to every host", secret->variable);
    return secret->hosts.count > 0 || fail_with_hint(error, ERROR_INVALID, "name the hosts that may receive it",
                                                     "the secret %s has no host", secret->variable);
}

static bool add_secret(struct draft *draft, struct secret *secret, const struct strings *hosts, cordon_error **error)
{
    struct secrets *secrets = &draft->policy->network.secrets;
    /* The text is not quoted, since the user may have typed the secret in place of its name. */
    if (!variable_name_is_valid(secret->variable))
        return fail_with_hint(error, ERROR_INVALID, "give the name of a variable, such as API_TOKEN, not its value",
                              "a secret's name holds only letters, digits and '_'");
    list_each (known, secrets) {
        if (!text_equal(known->variable, secret->variable))
            continue;
        if (same_handling(known, secret))
            return add_hosts(draft, known, hosts, error);
        return fail_with_hint(error, ERROR_INVALID, "declare it once, with all of its hosts",
                              "the secret %s is declared twice, in different ways", secret->variable);
    }
    if (secrets->count == SECRET_COUNT_LIMIT)
        return fail_with_hint(error, ERROR_INVALID, "keep those that the command needs",
                              "there are more than %d secrets", SECRET_COUNT_LIMIT);
    if (!add_hosts(draft, secret, hosts, error))
        return false;
    list_add(draft->arena, secrets, *secret);
    return true;
}

static bool read_entry(struct draft *draft, json_object *entry, const char *path, struct secret *secret,
                       struct strings *hosts, cordon_error **error)
{
    static const char *const keys[] = {"env",  "file",    "inject",  "hosts", "allow_http",
                                       "swap", "command", "refresh", NULL};
    static const char *const text_keys[] = {"env", "file", "inject"};
    struct arena *arena = draft->arena;
    if (!document_check_keys(entry, path, keys, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(text_keys); i++) {
        json_object *value = json_get(entry, text_keys[i]);
        if (value && !json_object_is_type(value, json_type_string))
            return document_wrong_type(arena_format(arena, "%s.%s", path, text_keys[i]), "a string", value, error);
    }
    json_object *allow_http = json_get(entry, "allow_http");
    if (allow_http && !json_object_is_type(allow_http, json_type_boolean))
        return document_wrong_type(arena_format(arena, "%s.allow_http", path), "true or false", allow_http, error);
    if (!json_get(entry, "env"))
        return fail_with_hint(error, ERROR_INVALID, "name the variable that holds the placeholder inside",
                              "'%s' has no \"env\"", path);
    secret->variable = arena_copy(arena, json_get_text(entry, "env"));
    secret->allow_http = json_get_bool(entry, "allow_http");
    return document_strings(arena, json_get(entry, "hosts"), arena_format(arena, "%s.hosts", path), hosts, error);
}

static bool set_file(struct draft *draft, const char *text, struct secret *secret, cordon_error **error)
{
    secret->file = draft_path(draft, draft->file_start, text, error);
    return secret->file && reach_check_path(draft, secret->file, true, error);
}

static bool read_swap(struct arena *arena, json_object *entry, struct secret *secret, cordon_error **error)
{
    struct strings places = {0};
    if (!document_strings(arena, json_get(entry, "swap"), "swap", &places, error))
        return false;
    list_each (place, &places) {
        if (strcasecmp(*place, "query") == 0)
            secret->swap |= SWAP_QUERY;
        else if (strcasecmp(*place, "path") == 0)
            secret->swap |= SWAP_PATH;
        else if (strcasecmp(*place, "body") == 0)
            secret->swap |= SWAP_BODY;
        else
            return fail_with_hint(error, ERROR_INVALID, "list query, path or body; headers are always swapped",
                                  "'%s' is not a place to swap a secret", *place);
    }
    return true;
}

static bool read_command(struct draft *draft, json_object *entry, struct secret *secret, cordon_error **error)
{
    json_object *command = json_get(entry, "command");
    json_object *refresh = json_get(entry, "refresh");
    if (!command)
        return !refresh ||
               fail_with_hint(error, ERROR_INVALID, "add \"command\", such as [\"gh\", \"auth\", \"token\"]",
                              "only a secret from a command can be refreshed");
    if (!json_object_is_type(command, json_type_array))
        return document_wrong_type("command", "a list of a program and its arguments", command, error);
    if (!document_strings(draft->arena, command, "command", &secret->command, error))
        return false;
    if (!secret->command.count || !*secret->command.items[0])
        return fail_with_hint(error, ERROR_INVALID, "list a program and its arguments", "the command is empty");
    if (secret->file)
        return fail_with_hint(error, ERROR_INVALID, "keep one of them",
                              "a secret cannot have both a file and a command");
    const char **program = &secret->command.items[0];
    if (strchr(*program, '/') && !(*program = draft_path(draft, draft->file_start, *program, error)))
        return false;
    if (!refresh || units_parse_time(document_scalar(draft->arena, refresh), &secret->refresh, error))
        return true;
    error_prefix(error, "refresh");
    return false;
}

/* group, if any, supplies the hosts that the entry leaves out. */
static bool add_entry(struct draft *draft, json_object *entry, const char *path, const char *group,
                      cordon_error **error)
{
    struct secret secret = {.variable = ""};
    struct strings hosts = {0};
    if (!read_entry(draft, entry, path, &secret, &hosts, error))
        return false;
    if (group && hosts.count == 0)
        strings_add(draft->arena, &hosts, group);
    const char *file = json_get_text(entry, "file");
    const char *inject = json_get_text(entry, "inject");
    if ((!file || set_file(draft, file, &secret, error)) && read_swap(draft->arena, entry, &secret, error) &&
        read_command(draft, entry, &secret, error) &&
        (!inject || parse_injection(draft->arena, inject, &secret, error)) && add_secret(draft, &secret, &hosts, error))
        return true;
    error_prefix(error, "%s", path);
    return false;
}

bool secret_add_entry(struct draft *draft, json_object *entry, const char *path, cordon_error **error)
{
    if (!draft_require_trust(draft, "name a secret", error))
        return false;
    if (json_object_is_type(entry, json_type_string))
        return secret_add_text(draft, json_object_get_string(entry), error);
    return add_entry(draft, entry, path, NULL, error);
}

bool secret_add_text(struct draft *draft, const char *text, cordon_error **error)
{
    if (text[0] == '@') {
        json_object *entry = groups_secret(draft, text, error);
        return entry && add_entry(draft, entry, arena_format(draft->arena, "groups.%s.secret", text + 1), text, error);
    }
    const char *equals = strchr(text, '=');
    if (!equals)
        return fail_with_hint(error, ERROR_INVALID, FLAG_HINT, "the secret names no host");
    struct secret secret = {.variable = arena_copy_bytes(draft->arena, text, (size_t)(equals - text))};
    struct strings hosts = {0};
    rules_split(draft->arena, &hosts, equals + 1);
    list_each (host, &hosts) {
        struct rule rule;
        /* The text is not quoted, since VAR=VALUE is an easy mistake and holds the secret. */
        if (**host != '@' && !rule_parse(draft->arena, *host, &rule, NULL))
            return fail_with_hint(error, ERROR_INVALID, FLAG_HINT "[:PORT][,...]",
                                  "what follows '=' is not a list of hosts");
    }
    return add_secret(draft, &secret, &hosts, error);
}

bool secret_add_file(struct draft *draft, const char *text, cordon_error **error)
{
    size_t length = strcspn(text, "=");
    struct secret source = {.variable = arena_copy_bytes(draft->arena, text, length)};
    /* The text is not quoted, since it may be the secret. */
    if (!text[length] || !text[length + 1] || !variable_name_is_valid(source.variable))
        return fail_with_hint(error, ERROR_INVALID, "write --secret-file VAR=FILE",
                              "that is not a variable's name and a file");
    if (!set_file(draft, text + length + 1, &source, error))
        return false;
    list_add(draft->arena, &draft->secret_files, source);
    return true;
}

static bool attach_file(struct secrets *secrets, const struct secret *source, cordon_error **error)
{
    list_each (secret, secrets) {
        if (text_equal(secret->variable, source->variable)) {
            secret->file = source->file;
            secret->command = (struct strings){0};
            secret->refresh = 0;
            return true;
        }
    }
    error_set(error, ERROR_INVALID, "--secret-file names %s, which is not a secret", source->variable);
    error_hint(error, "say where it may go: --secret %s=HOST", source->variable);
    return false;
}

static bool check_source(const struct caller *caller, const struct secret *secret, cordon_error **error)
{
    if (secret->command.count)
        return true;
    if (secret->file) {
        if (access(secret->file, R_OK) == 0)
            return true;
        error_set_errno(error, "cannot read %s, the file of the secret %s", secret->file, secret->variable);
        error_hint(error, "check its path and its permissions");
        return false;
    }
    const char *value = caller_variable(caller, secret->variable);
    if (value && value[0])
        return true;
    error_set(error, ERROR_INVALID, "the secret variable %s is %s", secret->variable, value ? "empty" : "not set");
    error_hint(error, "export %s with the real value before running cordon", secret->variable);
    return false;
}

bool secrets_settle(struct draft *draft, cordon_error **error)
{
    struct network_policy *network = &draft->policy->network;
    list_each (source, &draft->secret_files)
        if (!attach_file(&network->secrets, source, error))
            return false;
    list_each (secret, &network->secrets) {
        if (!check_source(&draft->policy->caller, secret, error))
            return false;
        list_each (host, &secret->hosts)
            if (!groups_add_rules(draft, host->text, &network->allow, error))
                return false;
    }
    return true;
}
