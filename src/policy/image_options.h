/* The options that mean something only with an image. */
#pragma once

#include "policy/options.h"

option_applier apply_user;
/* Checks the form NAME|UID[:GROUP|GID]. Whether the image has that account shows only later. */
bool user_check(const char *text, cordon_error **error);
/* After the merge: refuses these options without an image, and withholds a workspace that `container` was not given. */
bool image_options_settle(struct draft *draft, bool names_workspace, cordon_error **error);
