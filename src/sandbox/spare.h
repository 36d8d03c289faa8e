/* One sandbox of a pool: opening it ahead, judging whether it is still good, and handing it over. */
#pragma once

#include "sandbox/sandbox.h"

/* What a sandbox is wanted for. */
struct order {
    const cordon_config *config;
    struct call_choices call;
    const cordon_request *request; /* for its time-out; may be NULL */
    bool is_long_lived;
};

enum spare_state {
    SPARE_ORDERED,
    SPARE_OPENING,
    SPARE_READY,
    SPARE_RETIRED, /* it waits to be closed */
};

struct spare {
    cordon_config *config; /* frozen, and call points into it */
    struct call_choices call;
    int64_t timeout;
    bool is_long_lived;
    struct sandbox *sandbox; /* NULL until it has been opened */

    /* Under the pool's lock. */
    enum spare_state state;
    bool is_unwanted; /* it was retired while it was being opened */
    struct spare *next;
};

/* The order as it stands now. spare_resolve fills it in, and sandbox_free follows in any case. */
bool spare_resolve(struct sandbox *wanted, const struct order *order);
/* The option that keeps such a sandbox from being opened ahead, or NULL. */
const char *spare_obstacle(const struct policy *policy);

/* NULL if memory ran out. */
struct spare *spare_new(const struct order *order, const struct policy *wanted);
bool spare_open(struct spare *spare, int cancel_fd, cordon_error **error);
bool spare_is_for(const struct spare *spare, const struct order *order, const struct policy *wanted);
/* Plans the wanted sandbox, and compares. */
bool spare_is_fresh(struct spare *spare, const struct order *order, struct sandbox *wanted);
/* Frees the spare, and returns its sandbox. NULL, with the spare left as it is, if it cannot have the order's home. */
struct sandbox *spare_hand_over(struct spare *spare, const struct order *order);
void spare_free(struct spare *spare);
