/* Configurations for sandboxes that are opened ahead of the call that will use them. */
#pragma once

#include "policy/config.h"

/* What --pool asks for, or 0. */
size_t config_pool_size(const cordon_config *config);
/*
 * A copy that another thread can resolve later: it has the caller's environment and directory as they are now, and
 * its own boot id and text. call then points into the copy too. NULL if memory ran out.
 */
cordon_config *config_freeze(const cordon_config *config, struct call_choices *call);
/* Whether both ask for the same, apart from the caller's state, and a served sandbox's boot id and home. */
bool config_asks_same(const cordon_config *a, const struct call_choices *a_call, const cordon_config *b,
                      const struct call_choices *b_call);
/* The folder that a served sandbox has as its home, or NULL. Setting it copies the text. */
const char *config_served_home(const cordon_config *config);
void config_set_served_home(cordon_config *config, const char *folder);
