/* How the user and group ids inside an image's sandbox map to the host's. */
#pragma once

#include "base/arena.h"

#include <sys/types.h>

/*
 * Who a command with id 0 is on the host, when the caller is root. Real root, even without capabilities, owns
 * /etc/shadow and /proc/sys. The number lies in a range that neither distributions nor container managers hand out.
 */
#define STAND_IN_FOR_ROOT 2000000000U
/* The ids inside are 0 to ID_MAP_COUNT - 1, unless there is only one. */
#define ID_MAP_COUNT 65536U

enum id_map_kind {
    ID_MAP_SINGLE, /* the caller's own id, and no other */
    ID_MAP_RANGE,  /* 0 is the caller, and the others are its subordinate ids */
    ID_MAP_ROOT,   /* the caller is real root, and no id inside is an account of the host's */
};

struct id_map {
    enum id_map_kind kind;
    uid_t uid; /* id 0, on the host */
    gid_t gid;
    uid_t first_uid; /* id 1, on the host; the others follow it */
    gid_t first_gid;
    const char *uid_program, *gid_program; /* ID_MAP_RANGE: newuidmap and newgidmap */
    const char *lack, *remedy;             /* ID_MAP_SINGLE: why there is no range, and how to get one */
};

/* False for uid 0 of a user namespace, who does not own the kernel's files. */
bool id_map_is_real_root(void);
/* The caller's map. It starts no process. */
void id_map_find(struct arena *arena, struct id_map *map);
/* A short text, fit for a folder's name, that differs between maps that give files different owners. */
const char *id_map_tag(struct arena *arena, const struct id_map *map);
/* Moves this process, which must have one thread, into a new user namespace, as uid 0 with every capability there. */
bool id_map_enter(const struct id_map *map, cordon_error **error);
