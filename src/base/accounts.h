/* Reads the text of an /etc/passwd or /etc/group, which may be anyone's, or NULL. Pure. */
#pragma once

#include "base/arena.h"

/* Points into the table, and is not terminated. */
struct account_field {
    const char *start;
    size_t length;
};

struct account_entry {
    struct account_field name;
    unsigned id;
    struct account_field gid, home; /* of a user */
    struct account_field members;   /* of a group */
};

/* Takes only digits. A number that is too large gives UINT32_MAX. */
bool accounts_parse_id(struct account_field text, unsigned *id);
/* Moves *table past the next line that has a name and an id. */
bool accounts_next(const char **table, struct account_entry *entry);
/* wanted is a name or a number. A number stands for itself even without an entry, and *entry has no name then. */
bool accounts_find(const char *table, struct account_field wanted, struct account_entry *entry);
bool accounts_has_member(const struct account_entry *group, struct account_field name);
/* Empty if the id has no entry. */
struct account_field accounts_name_of(const char *table, unsigned id);
const char *accounts_copy(struct arena *arena, struct account_field field);
