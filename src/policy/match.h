/*
 * What the network rules say about a destination, a request or a resolved address. Pure functions.
 * A deny rule of the policy wins; then the latest of the rules that were added since; then the policy's allow rules.
 */
#pragma once

#include "policy/policy.h"

#define AUTHORITY_SIZE (HOST_NAME_LIMIT + sizeof "[]:65535")
#define ADDRESS_TEXT_SIZE 46
#define DENIAL_TEXT_SIZE 512
#define REMEDY_SIZE (DENIAL_TEXT_SIZE + 128)

struct destination {
    char host[HOST_NAME_LIMIT + 1]; /* a name in lower case with no trailing dot, or an address with no brackets */
    uint16_t port;
    bool is_address;
    struct address address;
};

struct denial {
    char reason[DENIAL_TEXT_SIZE];
    char hint[DENIAL_TEXT_SIZE]; /* the flag to add, quoted for a shell; "" if no flag would help */
    bool is_unnamed;             /* from match_destination: no rule names it, so the owner may be asked */
};

struct name_ports {
    uint16_t items[64];
    size_t count;
};

enum access {
    ACCESS_DENIED,
    ACCESS_OPEN,      /* any bytes may pass */
    ACCESS_INSPECTED, /* each request must be read, for a secret or for a method or path rule */
};

enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE, /* needs a range rule, or allow_private */
    ADDRESS_LOCAL,   /* this machine, its link or its cloud's metadata: needs a rule that names the address */
};

/* HOST[:PORT]. A default_port of 0 makes the port necessary. Numeric forms such as 0x7f.1 are refused. */
bool destination_parse(const char *text, size_t length, uint16_t default_port, struct destination *destination);
/* HOST[:PORT], with the port left out if it is default_port. */
void destination_format(const struct destination *destination, uint16_t default_port, char out[AUTHORITY_SIZE]);

bool address_is_ipv4(const struct address *address);
void address_format(const struct address *address, char out[ADDRESS_TEXT_SIZE]);
/* An IPv6 address that carries an IPv4 one (NAT64, 6to4 and their like) is classed by what it carries. */
enum address_class address_classify(const struct address *address);
bool address_in_range(const struct address *address, const struct address *base, unsigned prefix_length);
/* The IPv4 address that a translator would reach, or else the address itself. */
struct address address_unwrap(const struct address *address);

/* By name and port alone, before any look-up. These fill denial when they deny. */
enum access match_destination(const struct network_policy *policy, const struct destination *destination,
                              struct denial *denial);
/* Ends a denial's message with how to lift it. sandbox is the name of a named one, or NULL. */
void denial_remedy(const char *hint, const char *sandbox, char out[REMEDY_SIZE]);
/* By name alone: the ports on which it is allowed, up to 64. The denial is that of port 443. */
bool match_name(const struct network_policy *policy, const char *name, struct name_ports *ports, struct denial *denial);
/* Whether it names one loopback address, or localhost. */
bool rule_names_loopback(const struct rule *rule);
/* target is the path and query as the client sent them. */
bool match_request(const struct network_policy *policy, const struct destination *destination, const char *method,
                   const char *target, struct denial *denial);
/* An address that an allowed destination resolved to. */
bool match_address(const struct network_policy *policy, const struct destination *destination,
                   const struct address *address, struct denial *denial);
/* The name that a TLS client asks for on a connection to an allowed destination. */
bool match_server_name(const struct network_policy *policy, const struct destination *destination, const char *name,
                       struct denial *denial);

/* Whether a secret's hosts include the destination; and, unless method is NULL, this request. */
bool match_secret(const struct secret *secret, const struct destination *destination, const char *method,
                  const char *target);
bool match_any_secret(const struct network_policy *policy, const struct destination *destination);
