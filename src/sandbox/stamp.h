/* All that a sandbox is built from, as bytes to compare: its policy, its plan, and which files those name. */
#pragma once

#include "base/buffer.h"
#include "guard/watcher.h"
#include "plan/plan.h"

struct stamp {
    bool is_wanted;
    struct features features; /* as probed, which opening may correct */
    struct buffer bytes;      /* failed if the files were too many to list */
    enum {
        ETC_UNWATCHED,
        ETC_WATCHED,
        ETC_CHANGED
    } etc_state;
    struct watcher etc; /* on each folder that was searched for what only root may read */
};

/* For struct etc_search. A folder that cannot be watched counts as changed. */
void stamp_watch_etc(void *stamp, const char *folder);
bool stamp_etc_is_unchanged(struct stamp *stamp);

/* Between planning and opening, so that no change can fall between the sandbox and its stamp unseen. */
void stamp_take(struct stamp *stamp, const struct plan *plan, const struct facts *facts);
/* For a sandbox that gets copies: waits until a further write must give a file a new time. */
void stamp_settle(const struct stamp *stamp);
bool stamp_equal(const struct stamp *a, const struct stamp *b);
void stamp_free(struct stamp *stamp);
