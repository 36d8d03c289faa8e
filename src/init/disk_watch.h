/*
 * The cap on disk. PID 1 often asks each file system for its free space, which is cheap, and adds up the sandbox's own
 * files only when that has moved by as much as the cap has left. Over the cap, it kills every command.
 */
#pragma once

#include "init/init.h"

void disk_watch_start(struct init *init, struct frame *request);
/* Checks at once, and says how often the cap has been passed. */
void disk_watch_report(struct init *init, struct frame *request);
/* Checks if that is due, and returns the time of the next check. */
int64_t disk_watch_tick(struct init *init);
