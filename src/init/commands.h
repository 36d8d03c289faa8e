/* Starting, signalling and reaping commands. */
#pragma once

#include "init/init.h"

void command_spawn(struct init *init, struct frame *request);
void command_signal(struct init *init, struct frame *request);
void command_resize(struct init *init, struct frame *request);
void command_kill(struct init *init, struct frame *request);
bool commands_are_running(const struct init *init);
/* Reaps whatever has ended, and reports the commands among them. */
void commands_reap(struct init *init);
/* Kills the commands that are out of time, and returns the next deadline. */
int64_t commands_expire(struct init *init);
