/* Who a container's commands will run as, which must be known before its folders and copies get their owner. */
#pragma once

#include "backend/docker/spec.h"

/*
 * Sets the ids of plan, which is a copy of the spec's, to those of user in the image. It leaves them if the image has
 * no such account: the final plan, which is made once the sandbox stands, says so.
 */
bool user_look_up(struct engine *engine, const struct spec *spec, const char *user, struct plan *plan,
                  cordon_error **error);
