/* Network rules: [METHOD[,METHOD] ]HOST[:PORT][/PATH], an address, a CIDR range, or "*". Pure functions. */
#pragma once

#include "base/arena.h"

#define HOST_NAME_LIMIT 253

/* An IPv4 address is held as ::ffff:a.b.c.d, so that it has one form. */
struct address {
    unsigned char bytes[16];
};

enum rule_kind {
    RULE_NAME,     /* host */
    RULE_BELOW,    /* names below host, not host itself */
    RULE_RANGE,    /* address and prefix_length, which is 128 for one address */
    RULE_ANY_HOST, /* "*" */
};

struct rule {
    const char *text; /* normal form, which rule_parse accepts */
    enum rule_kind kind;
    const char *host; /* lower case, with no trailing dot */
    struct address address;
    unsigned prefix_length;
    uint16_t port;          /* 0: 80 and 443 in an allow rule, every port in a deny rule */
    struct strings methods; /* empty: all */
    const char *path;       /* NULL: all. May end in '*' */
    size_t rank;            /* 0 in a policy. Among rules added to a running sandbox, a later one has a higher rank */
};

/* A list, as LIST_OF makes them. */
struct rules {
    struct rule *items;
    size_t count, capacity;
    const struct rule_index *index; /* or NULL */
};

/* A dotted quad or an IPv6 address, with or without brackets. */
bool address_parse(const char *text, struct address *address);
bool rule_parse(struct arena *arena, const char *text, struct rule *rule, cordon_error **error);
/* Splits rules that commas separate, keeping a list of methods with its host. */
void rules_split(struct arena *arena, struct strings *list, const char *text);

/* Whether any has a method or a path. */
static inline bool rules_need_inspection(const struct rules *rules)
{
    list_each (rule, rules)
        if (rule->methods.count || rule->path)
            return true;
    return false;
}
