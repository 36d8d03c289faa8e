/*
 * Which names the workspace held when a run began. A file that the user deletes leaves no change time behind, so
 * only this tells it from one that the command made. It is taken in the background: a start never waits for it.
 */
#pragma once

#include <stdint.h>

struct census;

enum presence {
    PRESENCE_UNKNOWN,
    PRESENCE_ABSENT,
    PRESENCE_PRESENT,
};

/* NULL if it cannot start, which the rest accept. workspace must stay open. */
struct census *census_start(int workspace, int64_t since);
/* Stops the count where it is. */
void census_stop(struct census *census);
/* After census_stop. */
enum presence census_ask(struct census *census, const char *path);
void census_free(struct census *census);
