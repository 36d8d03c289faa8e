/*
 * What a named sandbox has said, kept after its end. logs/NAME.jsonl in the state folder has one JSON object a line,
 * and only the keeper that holds the name writes it. docs/sandboxes.md gives the format.
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "base/log.h"

#include <pthread.h>

/* The last line holds a whole report, which may be larger than the rest. */
#define LOGS_READ_LIMIT ((size_t)16 << 20)

struct logs {
    pthread_mutex_t lock;
    int folder, fd;
    const char *name;
};

#define NO_LOGS                                                                                                        \
    {                                                                                                                  \
        PTHREAD_MUTEX_INITIALIZER, .folder = -1, .fd = -1                                                              \
    }

/* Starts the log afresh. What the last sandbox of this name said at its end, with nobody listening, goes to log. */
bool logs_open(struct logs *logs, const char *name, const struct log *log, cordon_error **error);
/* Safe from many threads. Debugging lines are not kept. */
void logs_add(struct logs *logs, cordon_log_level level, const char *message);

enum log_end {
    END_STOPPED,         /* by a client, who got the result */
    END_STOPPED_UNHEARD, /* by a client that had gone by then */
    END_IDLE,
    END_SIGNAL,
    END_FAILED,
};
/* report is the sandbox's own, as JSON; failure is its error, or NULL. */
void logs_end(struct logs *logs, enum log_end end, const cordon_error *failure, const char *report);

/* Sets the error for a name that is not running, with the cause of its end. log (or NULL) gets the closing notices. */
void logs_explain_absence(const char *name, const struct log *log, cordon_error **error);
bool logs_exist(const char *name);
/* The lines as text or as they are stored, to free(); or NULL. */
char *logs_read(const char *name, bool as_json, cordon_error **error);
/* Sets the error from errno. */
void logs_fail_to_read(const char *name, cordon_error **error);
const char *logs_path(struct arena *arena, const char *name);
/* Of the file that saved_output.h describes. */
const char *logs_output_path(struct arena *arena, const char *name);
/* Adds the stored lines as text. */
void logs_render(const struct buffer *content, struct buffer *text);
/* Whether the last line says how the sandbox ended. */
bool logs_have_end(const struct buffer *content);
/* The lines that stay when a log has grown too long, or NULL. */
const char *logs_later_half(const struct buffer *content);
/* Removes the logs that were last written a week ago, unless their keepers still run. */
void logs_collect(void);
