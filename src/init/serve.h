/* The main loop of cordon-init and of its exec helpers. */
#pragma once

#include "init/init.h"

/* Answers requests until the link closes, then kills everything. */
void serve(struct init *init);
