/* What a sandbox of the server is made from. */
#pragma once

#include "base/error.h"
#include "base/json.h"

struct guest;
struct stored;

/* What a sandbox starts from. */
struct guest_template {
    const char *id, *alias; /* alias may be NULL */
    const char *image;      /* NULL: this machine's programs, with a writable /home/user */
    const char *user;       /* the default account, or NULL for the image's */
    const char *directory;  /* the default working directory, or NULL */
    struct stored *files;   /* what it starts from in place of the image's own files, or NULL. A guest holds them */
    const char *start_command, *ready_command; /* or NULL; guest_start runs them */
    struct strings env;
    uint64_t memory, millicpus; /* 0: the operator's */
};

/* What a request asks for, within the operator's flags. */
struct guest_spec {
    struct guest_template template;
    json_object *metadata; /* an object of strings, or NULL */
    struct strings env;
    uint64_t memory, millicpus;
    bool has_rules; /* allow and deny are as egress_apply takes them */
    struct strings allow, deny;
    bool allows_public_traffic; /* with --public-ports, its ports need no token */
    const char *host_mask;      /* the Host header that its ports get, or NULL */
    bool pauses_at_expiry, drops_memory_at_expiry, resumes_on_traffic;
    int64_t life;
    const struct guest *predecessor; /* whose id and tokens it takes, or NULL. The copy does not keep it */
};
