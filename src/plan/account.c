#include "plan/account.h"

#include "base/path.h"
#include "base/text.h"

#define FIELD_COUNT 7
#define HIGHEST_ID INT32_MAX
#define GROUP_LIMIT 256

enum field {
    FIELD_NAME = 0,
    FIELD_ID = 2,
    FIELD_GID = 3,     /* of a user */
    FIELD_MEMBERS = 3, /* of a group */
    FIELD_HOME = 5,
};

struct span {
    const char *start;
    size_t length;
};

struct entry {
    struct span fields[FIELD_COUNT];
    unsigned id;
};

static bool spans_equal(struct span a, struct span b)
{
    return a.length == b.length && memcmp(a.start, b.start, a.length) == 0;
}

static bool parse_id(struct span text, unsigned *id)
{
    uint64_t value = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.start[i] < '0' || text.start[i] > '9')
            return false;
        if ((value = value * 10 + (uint64_t)(text.start[i] - '0')) > HIGHEST_ID)
            return false;
    }
    *id = (unsigned)value;
    return text.length > 0;
}

/* Moves *text past the next line that has a name and an id. */
static bool next_entry(const char **text, struct entry *entry)
{
    while (*text && **text) {
        const char *at = *text + strspn(*text, " \t");
        for (size_t i = 0; i < FIELD_COUNT; i++) {
            entry->fields[i] = (struct span){at, strcspn(at, ":\r\n")};
            at += entry->fields[i].length;
            at += *at == ':';
        }
        at += strcspn(at, "\n");
        *text = at + (*at == '\n');
        struct span name = entry->fields[FIELD_NAME];
        if (name.length && name.start[0] != '#' && parse_id(entry->fields[FIELD_ID], &entry->id))
            return true;
    }
    return false;
}

/* A number stands for itself, with or without an entry. *entry has no name then. */
static bool find_entry(const char *text, struct span wanted, struct entry *entry)
{
    unsigned id = 0;
    bool is_number = parse_id(wanted, &id);
    while (next_entry(&text, entry))
        if (is_number ? entry->id == id : spans_equal(entry->fields[FIELD_NAME], wanted))
            return true;
    *entry = (struct entry){.id = is_number ? id : 0};
    return is_number || spans_equal(wanted, (struct span){"root", strlen("root")});
}

static bool has_member(struct span members, struct span name)
{
    const char *end = members.start + members.length;
    for (const char *at = members.start; at < end; at++) {
        const char *comma = memchr(at, ',', (size_t)(end - at));
        struct span member = {at, (size_t)((comma ? comma : end) - at)};
        if (spans_equal(member, name))
            return true;
        at += member.length;
    }
    return false;
}

static bool fail_unknown(const char *kind, struct span name, const char *file, cordon_error **error)
{
    return fail_with_hint(error, ERROR_NOT_FOUND, "give --user one that exists, or a number",
                          "the image has no %s '%.*s' in %s", kind, (int)name.length, name.start, file);
}

bool account_find(struct arena *arena, const char *passwd, const char *group, const char *user, struct account *account,
                  cordon_error **error)
{
    struct span wanted = {user, strcspn(user, ":")};
    struct entry entry;
    if (!find_entry(passwd, wanted, &entry))
        return fail_unknown("user", wanted, "/etc/passwd", error);
    struct span name = entry.fields[FIELD_NAME];
    struct span home = entry.fields[FIELD_HOME];
    *account = (struct account){.uid = entry.id, .home = entry.id == 0 ? "/root" : "/"};
    account->name = name.length ? arena_copy_bytes(arena, name.start, name.length) : entry.id == 0 ? "root" : NULL;
    if (home.length)
        account->home = path_join(arena, "/", arena_copy_bytes(arena, home.start, home.length));
    if (name.length && !parse_id(entry.fields[FIELD_GID], &account->gid))
        return fail(error, ERROR_INVALID, "the image's /etc/passwd gives %s no valid group", account->name);

    if (user[wanted.length] && user[wanted.length + 1]) {
        wanted = (struct span){user + wanted.length + 1, strlen(user + wanted.length + 1)};
        if (!find_entry(group, wanted, &entry))
            return fail_unknown("group", wanted, "/etc/group", error);
        account->gid = entry.id;
        return true;
    }
    while (name.length && next_entry(&group, &entry)) {
        if (!has_member(entry.fields[FIELD_MEMBERS], name))
            continue;
        if (account->groups.count == GROUP_LIMIT)
            return fail_with_hint(error, ERROR_EXCEEDED, "name one group, as in --user NAME:GROUP",
                                  "the image puts %s in more than %d groups", account->name, GROUP_LIMIT);
        list_add(arena, &account->groups, entry.id);
    }
    return true;
}
