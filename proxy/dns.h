/* DNS queries and their answers, as pure functions on bytes. */
#pragma once

#include "policy/match.h"

#include <arpa/nameser.h>

/* A header, one question and one address record. */
#define DNS_ANSWER_SIZE (NS_HFIXEDSZ + NS_MAXCDNAME + NS_QFIXEDSZ + NS_INT16SZ + NS_RRFIXEDSZ + NS_INADDRSZ)

struct dns_query {
    unsigned char start[NS_HFIXEDSZ + NS_MAXCDNAME + NS_QFIXEDSZ]; /* the header and the question, as they came */
    size_t length;
    ns_rcode problem;               /* not 0: the query is answered with this, and the rest is unset */
    char name[HOST_NAME_LIMIT + 1]; /* as in a destination */
    bool wants_ipv4;
};

/* False if the packet is to be dropped without an answer. */
bool dns_parse(const unsigned char *bytes, size_t length, struct dns_query *query);
/* Returns the length. address, an IPv4 one or NULL, is given only if the query asks for that kind. */
size_t dns_answer(const struct dns_query *query, ns_rcode code, const struct address *address,
                  unsigned char out[DNS_ANSWER_SIZE]);
