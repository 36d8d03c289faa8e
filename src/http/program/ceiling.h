/* Makes sandboxes within the operator's flags. */
#pragma once

#include "http/program/guest_spec.h"

/* After settings_settle: resolves settings.policy, and refuses what a server cannot keep to. */
bool ceiling_settle(cordon_error **error);
/* Once the server's port is known: opens and closes one sandbox of each of the operator's templates. */
bool ceiling_prove(cordon_error **error);
/* After the last sandbox: ends those that --pool has kept ready since ceiling_prove. */
void ceiling_close(void);

/* Gives the spec the memory and CPUs that it will have. What it asks for beyond the operator's is refused. */
bool ceiling_fit(struct guest_spec *spec, cordon_error **error);

/*
 * These two block, so they belong in a job. They take a fitted spec, and keep pointers into the arena. folder is made
 * if need be, and is /home/user where the template has no image.
 */
cordon_sandbox *ceiling_open(struct arena *arena, const struct guest_spec *spec, const char *folder,
                             cordon_error **error);
/* Gives an image's sandbox the account `user` where it can, and fills in the template's user and directory. */
void ceiling_move_in(struct arena *arena, cordon_sandbox *sandbox, struct guest_template *template);
