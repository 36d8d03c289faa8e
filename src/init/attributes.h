/*
 * Changes modes, access control lists and owners for a command. PID 1 has the command's ids, mounts and lack of
 * capabilities. It checks a descriptor and acts on that same descriptor, so the command cannot swap the file.
 */
#pragma once

#include "base/arena.h"
#include "init/stopped_call.h"

/* With root inside: lets owners and setuid modes be real on the root and in these scratch folders. */
void attributes_note_private(struct filter *filter, const struct strings *scratch);

/* fchmod for cordon-init's own work, which the filter lets through. fd may be O_PATH, and is refused if in /proc. */
int attributes_set_own_mode(const struct filter *filter, int fd, mode_t mode);

/* Each returns the call's answer. */
int attributes_set_mode(const struct stopped_call *call);
int attributes_set_extended(const struct stopped_call *call);
int attributes_set_owner(const struct stopped_call *call);
