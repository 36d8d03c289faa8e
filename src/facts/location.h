/* A name followed on the disk, with every link that it crossed, so that the planner can judge the way taken. */
#pragma once

#include "base/arena.h"

enum location_kind {
    LOCATION_MISSING,
    LOCATION_FILE,
    LOCATION_FOLDER,
    LOCATION_SPECIAL,    /* a socket, pipe or device */
    LOCATION_UNREADABLE, /* the search failed, for the reason in cause */
};

struct crossed_link {
    const char *path;
    const char *content;
};

struct crossed_links LIST_OF(struct crossed_link);

struct location {
    enum location_kind kind;
    const char *name;   /* as asked for, as a normal path */
    const char *path;   /* with links followed, as far as it exists */
    const char *folder; /* the deepest folder above path that exists */
    struct crossed_links links;
    int cause;
};

struct locations LIST_OF(struct location);

/* base is a folder with no link in its path. What name shares with it costs no system call. */
struct location locate(struct arena *arena, const char *base, const char *name);

static inline bool location_exists(const struct location *location)
{
    return location->kind != LOCATION_MISSING && location->kind != LOCATION_UNREADABLE;
}

/* The first link crossed that lies in folder, or NULL. Pure. */
const struct crossed_link *location_link_within(const struct location *location, const char *folder);
