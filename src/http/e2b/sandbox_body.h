/* Reads the bodies of the calls on sandboxes. What cordon cannot honour is refused. Text lies in the arena or the body.
 */
#pragma once

#include "http/program/guest.h"

/* All of create's body but the template. */
bool sandbox_body_read(struct arena *arena, json_object *body, struct guest_spec *spec, cordon_error **error);
/* "timeout", within --max-life. Without one, it is the usual life. */
bool sandbox_body_life(json_object *body, int64_t *life, cordon_error **error);
/* Sets has_rules, allow and deny. network holds the lists, and body "allow_internet_access"; they may be the same. */
bool sandbox_body_network(struct arena *arena, json_object *body, json_object *network, struct guest_spec *spec,
                          cordon_error **error);
