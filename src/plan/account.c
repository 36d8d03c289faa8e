#include "plan/account.h"

#include "base/accounts.h"
#include "base/path.h"
#include "base/text.h"

#define HIGHEST_ID INT32_MAX
#define GROUP_LIMIT 256

/* root needs no entry. */
static bool find_entry(const char *table, struct account_field wanted, struct account_entry *entry)
{
    if (accounts_find(table, wanted, entry))
        return entry->id <= HIGHEST_ID;
    return wanted.length == strlen("root") && text_after(wanted.start, "root");
}

static bool fail_unknown(const char *kind, struct account_field name, const char *file, cordon_error **error)
{
    return fail_with_hint(error, ERROR_NOT_FOUND, "give --user one that exists, or a number",
                          "the image has no %s '%.*s' in %s", kind, (int)name.length, name.start, file);
}

bool account_find(struct arena *arena, const char *passwd, const char *group, const char *user, struct account *account,
                  cordon_error **error)
{
    struct account_field wanted = {user, strcspn(user, ":")};
    struct account_entry entry;
    if (!find_entry(passwd, wanted, &entry))
        return fail_unknown("user", wanted, "/etc/passwd", error);
    struct account_field name = entry.name;
    *account = (struct account){.uid = entry.id, .home = entry.id == 0 ? "/root" : "/"};
    account->name = name.length ? accounts_copy(arena, name) : entry.id == 0 ? "root" : NULL;
    if (entry.home.length)
        account->home = path_join(arena, "/", accounts_copy(arena, entry.home));
    if (name.length && (!accounts_parse_id(entry.gid, &account->gid) || account->gid > HIGHEST_ID))
        return fail(error, ERROR_INVALID, "the image's /etc/passwd gives %s no valid group", account->name);

    if (user[wanted.length] && user[wanted.length + 1]) {
        wanted = (struct account_field){user + wanted.length + 1, strlen(user + wanted.length + 1)};
        if (!find_entry(group, wanted, &entry))
            return fail_unknown("group", wanted, "/etc/group", error);
        account->gid = entry.id;
        return true;
    }
    while (name.length && accounts_next(&group, &entry)) {
        if (entry.id > HIGHEST_ID || !accounts_has_member(&entry, name))
            continue;
        if (account->groups.count == GROUP_LIMIT)
            return fail_with_hint(error, ERROR_EXCEEDED, "name one group, as in --user NAME:GROUP",
                                  "the image puts %s in more than %d groups", account->name, GROUP_LIMIT);
        list_add(arena, &account->groups, entry.id);
    }
    return true;
}
