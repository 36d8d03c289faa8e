#include "policy/variables.h"

#include "base/buffer.h"
#include "base/text.h"

#define VARIABLE_COUNT_LIMIT 10000
/* The most that the kernel's execve takes in one string. */
#define ASSIGNMENT_LIMIT ((size_t)128 << 10)
/* No shell can set names with these two, but Java and npm read them. */
#define WIDER_CHARACTERS VARIABLE_NAME_CHARACTERS ".-"
#define NAME_HINT "a name holds letters, digits and '_', as in NAME=VALUE"
#define BLANKS " \t"

bool variable_name_is_valid(const char *name)
{
    return name[0] && (name[0] < '0' || name[0] > '9') && !name[strspn(name, VARIABLE_NAME_CHARACTERS)];
}

static bool check_room(const struct strings *list, cordon_error **error)
{
    return list->count < VARIABLE_COUNT_LIMIT ||
           fail_with_hint(error, ERROR_INVALID, "keep those that the command needs", "there are more than %d variables",
                          VARIABLE_COUNT_LIMIT);
}

bool variable_set(struct draft *draft, const char *name, const char *value, cordon_error **error)
{
    if (!name[0] || name[strspn(name, WIDER_CHARACTERS)])
        return fail_with_hint(error, ERROR_INVALID, NAME_HINT, "'%.*s' is not the name of a variable",
                              (int)strcspn(name, "=:"), name);
    if (strlen(name) + strlen(value) + 2 > ASSIGNMENT_LIMIT)
        return fail_with_hint(error, ERROR_INVALID, "pass it in a file", "the variable %s is longer than 128 KiB",
                              name);
    if (!check_room(&draft->policy->env, error))
        return false;
    variables_set(draft->arena, &draft->policy->env, name, value);
    return true;
}

bool variable_assign(struct draft *draft, const char *assignment, cordon_error **error)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return fail_with_hint(error, ERROR_INVALID, "write NAME=VALUE", "a variable has no '='");
    const char *name = arena_copy_bytes(draft->arena, assignment, (size_t)(equals - assignment));
    return variable_set(draft, name, equals + 1, error);
}

/* A later source outranks an earlier one, so passing a variable replaces a value that was set before. */
static void forget_values(struct policy *policy, const char *pattern)
{
    struct strings *env = &policy->env;
    size_t length = strcspn(pattern, "*");
    size_t kept = 0;
    for (size_t i = 0; i < env->count; i++) {
        const char *item = env->items[i];
        size_t name_length = strcspn(item, "=");
        char name[256];
        bool matches = strncmp(item, pattern, length) == 0 && (pattern[length] || name_length == length);
        if (!matches || !text_format(name, sizeof name, "%.*s", (int)name_length, item) ||
            !caller_variable(&policy->caller, name))
            env->items[kept++] = item;
    }
    while (env->count > kept)
        env->items[--env->count] = NULL;
}

bool variable_pass(struct draft *draft, const char *name, cordon_error **error)
{
    const char *rest = name + strspn(name, WIDER_CHARACTERS);
    if (!name[0] || (rest[0] && !text_equal(rest, "*")))
        return fail_with_hint(error, ERROR_INVALID, "write NAME, or a start of names such as APP_*",
                              "'%.*s' is not the name of a variable", (int)strcspn(name, "=:"), name);
    if (!check_room(&draft->policy->pass_env, error))
        return false;
    if (draft->origin == ORIGIN_CALLER)
        forget_values(draft->policy, name);
    strings_add_once(draft->arena, &draft->policy->pass_env, name);
    return true;
}

/* Returns what follows the closing quote, or NULL. Escapes apply only in double quotes. */
static const char *read_quoted(const char *at, struct buffer *value)
{
    static const char written[] = "nrt\"\\$";
    static const char meant[] = "\n\r\t\"\\$";
    char quote = *at++;
    for (; *at != quote; at++) {
        if (!*at)
            return NULL;
        const char *escape = quote == '"' && at[0] == '\\' && at[1] ? strchr(written, at[1]) : NULL;
        buffer_append(value, escape ? &meant[escape - written] : at, 1);
        at += escape != NULL;
    }
    return at + 1;
}

/* Up to the end of the line, or a '#' that follows a blank. at follows the '='. */
static void read_bare(const char *at, struct buffer *value)
{
    const char *end = at;
    while (*end && *end != '\n' && !(*end == '#' && strchr(BLANKS, end[-1])))
        end++;
    at += strspn(at, BLANKS);
    while (end > at && strchr(BLANKS, end[-1]))
        end--;
    buffer_append(value, at, end > at ? (size_t)(end - at) : 0);
}

static bool is_utf8(const struct buffer *value)
{
    for (size_t at = 0, step = 0; at < value->length; at += step)
        if (!(step = text_character_length(value->bytes + at, value->length - at)))
            return false;
    return true;
}

/* Leaves *cursor on the entry's last line. */
static bool parse_entry(struct draft *draft, const char **cursor, cordon_error **error)
{
    const char *at = *cursor;
    const char *exported = text_after(at, "export");
    if (exported && strspn(exported, BLANKS) > 0 && exported[strspn(exported, BLANKS)] != '=')
        at = exported + strspn(exported, BLANKS);
    size_t length = strspn(at, WIDER_CHARACTERS);
    const char *name = arena_copy_bytes(draft->arena, at, length);
    at += length + strspn(at + length, BLANKS);
    /* A bare name is refused: it would let a file in the workspace pull in the caller's variables. */
    if (length == 0 || *at != '=')
        return fail_with_hint(error, ERROR_INVALID, "write NAME=VALUE; to pass a variable through, use -e NAME",
                              "it is not an assignment");

    auto_buffer struct buffer value = BUFFER_UP_TO(2 * ASSIGNMENT_LIMIT);
    const char *start = at + 1 + strspn(at + 1, BLANKS);
    if (*start == '"' || *start == '\'') {
        const char *end = read_quoted(start, &value);
        if (!end || !strchr("#\n", end[strspn(end, BLANKS)]))
            return fail_with_hint(error, ERROR_INVALID, "put the whole value in one pair of quotes",
                                  "the quotes around the value of %s do not match", name);
        *cursor = end;
    } else {
        read_bare(at + 1, &value);
    }
    if (value.failed)
        return fail_with_hint(error, ERROR_INVALID, "pass it in a file", "the variable %s is longer than 128 KiB",
                              name);
    if (!is_utf8(&value))
        return fail_with_hint(error, ERROR_INVALID, "save the file as UTF-8", "the value of %s is not UTF-8", name);
    return variable_set(draft, name, buffer_text(&value), error);
}

bool variables_parse_file(struct draft *draft, const char *text, cordon_error **error)
{
    for (const char *at = text; *(at += strspn(at, BLANKS "\n")); at = strchrnul(at, '\n')) {
        const char *start = at;
        if (*at == '#' || parse_entry(draft, &at, error))
            continue;
        size_t line = 1;
        for (; text < start; text++)
            line += *text == '\n';
        error_prefix(error, "line %zu", line);
        return false;
    }
    return true;
}
