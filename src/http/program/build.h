/* The making of a template: its steps run in a guest of its owner's, whose files then go to the catalog. */
#pragma once

#include "http/program/stored.h"
#include "http/program/task.h"
#include "http/program/uploads.h"

/* For each key: builds that have not ended, and ended ones whose logs are kept. */
#define BUILD_COUNT_LIMIT 100
#define BUILD_STEP_LIMIT 1000
/* Of the steps' output. */
#define BUILD_LOG_LIMIT ((size_t)1 << 20)
/* For the uploads, and again for the steps. */
#define BUILD_TIME_LIMIT (2 * 3600 * SECOND)

enum build_status {
    BUILD_WAITING,
    BUILD_RUNNING,
    BUILD_READY,
    BUILD_FAILED,
};

enum step_kind {
    STEP_FROM,    /* gives the image E2B's account */
    STEP_RUN,     /* COMMAND [USER] */
    STEP_ENV,     /* NAME VALUE... */
    STEP_WORKDIR, /* PATH */
    STEP_USER,    /* USER */
    STEP_COPY,    /* SOURCE TARGET [OWNER [MODE]] */
    STEP_KIND_COUNT,
};

extern const char *const step_names[STEP_KIND_COUNT];

struct build_step {
    enum step_kind kind;
    struct strings arguments;
    const char *hash; /* of COPY's upload */
};

struct build_line {
    const char *time, *text;
    size_t step;
    bool is_error;
};

struct build {
    const struct key *owner;
    struct catalog_entry draft; /* its arena holds all of the build's text */
    enum build_status status;
    struct LIST_OF(struct build_step) steps;
    size_t step;         /* the one that runs or failed; steps.count once they are done */
    const char *failure; /* with BUILD_FAILED */
    const char *ended_at;
    struct LIST_OF(struct build_line) lines;
    TAILQ_ENTRY(build) others;

    /* build.c's own. */
    struct uploads *uploads;
    struct guest *guest;
    struct timer patience;
    struct task task;
    struct guest_job job;
    struct storing storing;
    struct buffer partial_lines[2];
    size_t logged;
    int input;
};

/* Oldest first. */
extern TAILQ_HEAD(build_list, build) builds;

/* reference and tags are as for catalog_draft. */
struct build *build_new(const struct key *owner, const char *reference, const struct strings *tags,
                        cordon_error **error);
/* For one that waits, once it has its steps and the rest of draft.template. */
void build_start(struct build *build);
void build_refuse(struct build *build, const cordon_error *error);
/* Stops those of a template that is deleted, and forgets the ended ones. False if there was none. */
bool builds_abandon(const struct key *owner, const char *name_or_id);
