#include "base/accounts.h"

#include <stdint.h>
#include <string.h>

static bool fields_equal(struct account_field a, struct account_field b)
{
    return a.length == b.length && memcmp(a.start, b.start, a.length) == 0;
}

bool accounts_parse_id(struct account_field text, unsigned *id)
{
    uint64_t value = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.start[i] < '0' || text.start[i] > '9')
            return false;
        value = value * 10 + (uint64_t)(text.start[i] - '0');
        value = value < UINT32_MAX ? value : UINT32_MAX;
    }
    *id = (unsigned)value;
    return text.length > 0;
}

static struct account_field next_field(const char **at)
{
    struct account_field field = {*at, strcspn(*at, ":\r\n")};
    *at += field.length;
    *at += **at == ':';
    return field;
}

bool accounts_next(const char **table, struct account_entry *entry)
{
    while (*table && **table) {
        const char *at = *table + strspn(*table, " \t");
        entry->name = next_field(&at);
        next_field(&at); /* the password */
        struct account_field id = next_field(&at);
        entry->gid = entry->members = next_field(&at);
        next_field(&at); /* the full name */
        entry->home = next_field(&at);
        at += strcspn(at, "\n");
        *table = at + (*at == '\n');
        if (entry->name.length && entry->name.start[0] != '#' && accounts_parse_id(id, &entry->id))
            return true;
    }
    return false;
}

bool accounts_find(const char *table, struct account_field wanted, struct account_entry *entry)
{
    unsigned id = 0;
    bool is_number = accounts_parse_id(wanted, &id);
    while (accounts_next(&table, entry))
        if (is_number ? entry->id == id : fields_equal(entry->name, wanted))
            return true;
    *entry = (struct account_entry){.id = is_number ? id : 0};
    return is_number;
}

bool accounts_has_member(const struct account_entry *group, struct account_field name)
{
    const char *end = group->members.start + group->members.length;
    for (const char *at = group->members.start; at < end; at++) {
        const char *comma = memchr(at, ',', (size_t)(end - at));
        struct account_field member = {at, (size_t)((comma ? comma : end) - at)};
        if (fields_equal(member, name))
            return true;
        at += member.length;
    }
    return false;
}

struct account_field accounts_name_of(const char *table, unsigned id)
{
    for (struct account_entry entry; accounts_next(&table, &entry);)
        if (entry.id == id)
            return entry.name;
    return (struct account_field){"", 0};
}

const char *accounts_copy(struct arena *arena, struct account_field field)
{
    return arena_copy_bytes(arena, field.start, field.length);
}
