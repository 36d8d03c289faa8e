/* What an engine would say about an image, read from inside a pod. */
#pragma once

#include "backend/link.h"
#include "plan/account.h"

/*
 * Before the link is confined. Sets the image's directory, and its user if cordon-init runs as one other than root.
 * account is that of user, or of the image's if user is NULL.
 */
bool pod_image_inspect(struct arena *arena, struct link *link, const char *user, struct image_config *image,
                       struct account *account, cordon_error **error);
