/*
 * What a keeper and its clients say to each other. A connection carries one call: its first frame asks, and
 * KEEPER_DONE or KEEPER_FAILED ends it. The id of every frame is the sender's KEEPER_VERSION. KEEPER_STOP and the
 * two endings never change, so that any cordon can stop any keeper.
 */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "wire/frame.h"

#define KEEPER_VERSION 1
#define KEEPER_PROGRAM "cordon-keeper"
/* cordon-keeper NAME, with a socket to whoever started it. */
#define KEEPER_STARTER_FD 3
#define KEEPER_TIMEOUT (30 * SECOND)
#define KEEPER_PART_LIMIT ((size_t)1 << 30)

enum keeper_message {
    KEEPER_STOP = 1, /* -> a result, which the first keepers did not send; the connection closes when all is gone */
    KEEPER_DONE,
    KEEPER_FAILED, /* an error */

    /* From a client. RUN and HELPER start with the id of the sandbox that is meant. */
    KEEPER_START = 16,  /* the limit on open files for commands, the configuration */
    KEEPER_RUN,         /* see client_run.c; with stdin, and the descriptors for output -> parts, DONE: a result */
    KEEPER_EXEC_HELPER, /* -> DONE: LINK_VERSION, or nothing before version 3; with a link for files, lent until the
                           client says DONE or hangs up */
    KEEPER_SIGNAL,      /* during RUN: the signal, or 0 to ask for KEEPER_ALIVE */
    KEEPER_CANCEL,
    KEEPER_RESIZE,     /* rows << 16 | columns */
    KEEPER_MUTE,       /* the stream whose reader has gone */
    KEEPER_READY,      /* the answer to KEEPER_STARTED: output may begin */
    KEEPER_START_TIED, /* as KEEPER_START, for a build; the sandbox stops when this connection closes */
    KEEPER_PAUSE = 32, /* the sandbox's id, 1 to pause or 0 to resume -> DONE */
    KEEPER_SNAPSHOT,   /* the sandbox's id, the image, 1 if KEEPER_STOP follows -> DONE */
    /* The sandbox's id, enum network_action, rules to allow, rules to deny, ports -> DONE: the host's port, notes */
    KEEPER_NETWORK = 46,
    KEEPER_PROCESSES, /* the sandbox's id, a question of sandbox/process_calls.h -> DONE: its answer */

    /* From a keeper, at any time before the end of a call. */
    KEEPER_LOG = 48, /* level, message */
    KEEPER_PROGRESS, /* subject, done, total, finished */
    KEEPER_STARTED,
    KEEPER_OUTPUT, /* stream, bytes */
    KEEPER_PART,   /* which part, its next bytes; what may be larger than a frame travels like this */
    KEEPER_ALIVE,
};

/* What the time-out in KEEPER_RUN does. The first keepers take both of the last two for a replacement. */
enum timeout_effect {
    TIMEOUT_ABSENT,
    TIMEOUT_REPLACES,
    TIMEOUT_SHORTENS,
};

enum part {
    PART_STDOUT,
    PART_STDERR,
    PART_CONTENT, /* the report */
    PART_COUNT,
};

/* What has arrived in one call. */
struct answer {
    struct frame frame; /* the latest */
    struct buffer parts[PART_COUNT];
};

struct answer answer_new(void);
void answer_free(struct answer *answer);

#define auto_answer __attribute__((cleanup(answer_free)))

struct frame keeper_frame(enum keeper_message type);
bool keeper_send(int socket, const struct frame *frame, cordon_error **error);
/* A frame with no values. */
bool keeper_tell(int socket, enum keeper_message type);
/* Its parts, and then KEEPER_DONE. */
bool keeper_send_result(int socket, const cordon_result *result);
/* Of an answer whose latest frame is that KEEPER_DONE. */
cordon_result *keeper_take_result(struct answer *answer, cordon_error **error);
void keeper_add_error(struct frame *frame, const cordon_error *error);
/* Receives one frame, and deals with it if it is a part or for the log. False for KEEPER_FAILED. */
bool keeper_receive(int socket, struct answer *answer, const struct log *log, int64_t deadline, cordon_error **error);
/* The same, up to KEEPER_DONE. */
bool keeper_await(int socket, struct answer *answer, const struct log *log, int64_t deadline, cordon_error **error);
