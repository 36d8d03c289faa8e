/* One watched path: what it was when the run began, and how to put it right. Used only by the guard. */
#pragma once

#include "base/buffer.h"
#include "base/log.h"
#include "guard/watcher.h"
#include "plan/plan.h"

#include <limits.h>
#include <sys/stat.h>

struct guard_entry {
    const struct watch *watch;
    int original;         /* keeps the first file, so that its content lasts and its number is not used again */
    struct stat identity; /* of the original */
    int folder_watch;     /* inotify's number for the folder that holds it, or -1 */
    unsigned changes;     /* events on its name since the host took the original away */
    unsigned set_aside;
    bool is_lost;
    bool saw_refused_write;
    struct stat replacement; /* as first seen */
};

/* What a walk from the root towards the path met. No link is ever followed. */
struct sighting {
    int folder;              /* the last folder reached, or -1 */
    char name[NAME_MAX + 1]; /* the next name in it */
    const char *rest;        /* what follows that name: "" at the path itself */
    bool exists;             /* whether that name is there */
    struct stat status;
};

/* Given a watcher, it watches each folder before looking into it. False, with errno, if it cannot see. */
bool entry_look(struct guard_entry *entry, struct watcher *watcher, struct sighting *sighting);
void sighting_free(struct sighting *sighting);

#define auto_sighting __attribute__((cleanup(sighting_free)))

/* For WATCH_ABSENT and WATCH_LINK: moves aside what should not be there. False, with errno, if it stays. */
bool entry_correct(struct guard_entry *entry, const struct sighting *sighting, const struct log *log);
/* For a lost WATCH_MOUNT, once nothing runs: keeps the host's change, unless the command may have touched it. */
bool entry_settle(struct guard_entry *entry, const struct sighting *sighting, const struct log *log);
