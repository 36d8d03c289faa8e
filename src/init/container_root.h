/* Root inside a container that an engine made. cordon-init starts there as uid 0, with two capabilities to spare. */
#pragma once

#include "init/init.h"

/* Keeps those two from every command, and notes whom commands run as. It comes before MESSAGE_CONFINE. */
void container_root_assume(struct init *init, struct frame *request);
