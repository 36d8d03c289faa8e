/* The changes of a stage that a diff shows or an apply carries. */
#pragma once

#include "storage/planted.h"
#include "storage/scan.h"

/* Folded as an ignored folder is, but never skipped. */
#define GIT_OBJECTS ".git/objects"

#define PART_LIMIT 2

struct choice {
    struct strings paths; /* relative to the workspace; none is all */
    bool is_empty;        /* no path is chosen after all, since the caller gave an empty list */
    cordon_review_flags flags;
    const char *excludes; /* the user's ignore file; needed with any flag */
};

/* The workspace, or its git folder if that lies outside. */
struct stage_part {
    const struct store *store;
    const char *prefix; /* under which its paths are shown and chosen */
    struct changes all, chosen;
    struct strings protected;
};

struct selection {
    struct LIST_OF(struct stage_part) parts;
    struct changes skipped; /* chosen by path, and ignored */
    const char *unmatched;  /* the first chosen path with no change, or NULL */
};

bool selection_make(const struct store *store, const struct choice *choice, const struct log *log,
                    struct selection *selection, cordon_error **error);
/* A sorted row for each ignored_at, whose first is the number of changes. */
struct rows selection_group_ignored(struct arena *arena, const struct changes *changes);
/* Adds the files among these changes that may run unasked. */
void selection_find_planted(const struct stage_part *part, const struct changes *changes, struct planted *planted);
/* Says how much was skipped, and where. */
void selection_log_skipped(struct arena *arena, const struct selection *selection, const struct log *log);
