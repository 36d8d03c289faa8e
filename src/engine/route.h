/* The ways to an engine: a Unix socket, TCP with or without TLS, and the pipes of ssh. */
#pragma once

#include "base/libcurl.h"
#include "base/process.h"
#include "engine/address.h"

struct route {
    const char *base;   /* what a request's URL starts with */
    const char *socket; /* NULL for a remote engine */
    bool has_tls;
    const char *authority, *certificate, *key; /* files; each may be NULL */
    struct strings ssh;                        /* the command line, or none */
    const char *const *ssh_environment;
};

/* The ssh that carries one connection. It starts zeroed. */
struct dial {
    bool is_used;
    struct process ssh;
    int listener;
    int stderr_fd; /* a file that holds its stderr */
};

bool route_choose(struct arena *arena, const struct engine_address *address, struct route *route, cordon_error **error);
/* Points the handle at the engine. dial must not move until dial_end. */
bool route_apply(const struct route *route, const struct libcurl *curl, CURL *handle, struct dial *dial,
                 cordon_error **error);
/* Starts ssh if libcurl has connected meanwhile. Call it after each round of transfers. */
bool dial_answer(struct dial *dial, const struct route *route, cordon_error **error);
/* The last line that ssh wrote, or NULL. */
const char *dial_error_line(const struct dial *dial, struct arena *arena);
void dial_end(struct dial *dial);
