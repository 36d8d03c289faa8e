/* One watched path, and how to look at it. Used only by the guard. */
#pragma once

#include "base/buffer.h"
#include "base/log.h"
#include "guard/watcher.h"
#include "plan/plan.h"

#include <limits.h>
#include <sys/stat.h>

enum entry_state {
    ENTRY_RESERVED, /* no mount is on it: it must stay absent, or stay the same link */
    ENTRY_FOLLOWED, /* whatever the host puts there is covered */
    ENTRY_RELEASED, /* the place of a submodule that is being cloned, or has been */
};

struct guard_entry {
    struct watch watch;
    enum entry_state state;
    int root;             /* the guard's descriptor for watch.root */
    int held;             /* keeps the file last seen, so that its inode number is not used again; or -1 */
    struct stat identity; /* of that file */
    uint64_t digest;      /* of an exposed entry, when last seen */
    /* The command may be able to write it: it has no mount, or could be opened before the mount was back. */
    bool is_exposed;
    bool is_due;        /* it differs from what was last seen */
    bool was_moved;     /* its name was unlinked, which drops the mount even if the same file returns */
    bool is_unproven;   /* it appeared while the command ran, and stays only as long as its content is harmless */
    bool awaits_config; /* a submodule's git folder, in which there is nothing to protect yet */
    unsigned set_aside, warnings;
    int folder_watch, worktrees_watch; /* inotify's numbers for its folder, and for .git/worktrees above it; or -1 */

    /* Only for a git config. */
    struct buffer trusted; /* the last content that was certainly the host's */
    struct buffer seen;
    bool is_locked, lock_was_written; /* about git's draft, NAME.lock */
    bool has_suspect_draft;           /* the sandbox ran while that existed */
    bool has_refused_write, has_told_refusal;
};

/* What a walk from the root towards the path met. No link is ever followed. */
struct sighting {
    int folder;              /* the last folder reached, or -1 */
    char name[NAME_MAX + 1]; /* the next name in it */
    const char *rest;        /* what follows that name: "" at the path itself */
    bool exists;             /* whether that name is the path itself, or a link on the way to it */
    struct stat status;
};

/* Given a watcher, it watches each folder before looking into it. False, with errno, if it cannot see. */
bool entry_look(struct guard_entry *entry, struct watcher *watcher, struct sighting *sighting);
void sighting_free(struct sighting *sighting);

#define auto_sighting __attribute__((cleanup(sighting_free)))

/* Whether the sighted folder has an entry of this name. */
bool sighting_holds(const struct sighting *sighting, const char *name);
/* Whether the name now leads to another file than the one held, or to none. */
bool entry_is_replaced(const struct guard_entry *entry, const struct sighting *sighting);
/* Remembers the file that was sighted. */
void entry_hold(struct guard_entry *entry, struct sighting *sighting);
/* Changes whenever the file does, or anything in the folder. */
uint64_t entry_digest(const struct sighting *sighting);
/* For ENTRY_RESERVED: whether it is still absent, or still the same link. */
bool entry_is_intact(const struct guard_entry *entry, const struct sighting *sighting);
/* For ENTRY_RESERVED: moves aside what should not be there. These two return false, with errno, if it stays. */
bool entry_correct(struct guard_entry *entry, const struct sighting *sighting, const struct log *log);
bool entry_set_aside(struct guard_entry *entry, const struct sighting *sighting, const struct log *log,
                     const char *why);
/* A new name, NAME.blocked-XXXXXXXX, for what is moved aside. */
bool sighting_name_aside(const struct sighting *sighting, char name[NAME_MAX + 1]);
/* After EACCES: gives the owner's rights to the folder back. False if that was not the cause. */
bool folder_regain_rights(int folder);
void entry_free(struct guard_entry *entry);
