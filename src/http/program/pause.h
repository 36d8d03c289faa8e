/*
 * Pausing, resuming and storing guests. A paused guest's files are stored and recorded. It is frozen while it still has
 * its sandbox, and otherwise at rest. Each move to or from rest puts a new guest with the same id in the old one's
 * place. The calls on one id take turns, in order. A callback may be called from within the call.
 */
#pragma once

#include "http/program/guest.h"
#include "http/program/stored.h"

struct change_outcome {
    struct guest *guest;  /* the one that has the id now */
    struct stored *files; /* after guest_store; borrowed */
    bool was_needless;    /* it was paused, or running, already */
};

/* outcome is NULL after a failure; a guest that has ended gives ERROR_NOT_FOUND. */
typedef void change_callback(void *context, const struct change_outcome *outcome, const cordon_error *error);

/* Without keeps_memory, its processes end. */
void guest_pause(struct guest *guest, bool keeps_memory, change_callback *on_done, void *context);
/* life counts only if it was paused. */
void guest_resume(struct guest *guest, bool keeps_memory, int64_t life, change_callback *on_done, void *context);
void guest_store(struct guest *guest, change_callback *on_done, void *context);

/*
 * At the start: loads the catalog, adds the paused guests at rest, and removes what nothing refers to. What belongs to
 * a key that the server does not have now is left as it is.
 */
bool pause_restore(cordon_error **error);
