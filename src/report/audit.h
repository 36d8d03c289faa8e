/*
 * Records events: one JSON line each, appended to a file and passed to the caller's callback. It knows no kind of
 * event. One thread uses a handle; any number of handles and processes may share a file.
 */
#pragma once

#include "base/json.h"
#include "base/log.h"

#define AUDIT_VERSION 1
#define AUDIT_ID_SIZE 17

struct audit;

struct audit_event {
    const char *kind;
    json_object *fields; /* filled with json_put_*(&event.failed, event.fields, ...) */
    bool failed;
};

/* path is a normal path, or NULL. *audit stays NULL when there is neither a path nor a callback. */
bool audit_open(struct audit **audit, const char *path, const struct log *log, cordon_error **error);
/* The "run" id that events carry. audit_open makes the first. The last two accept a NULL audit. */
bool audit_make_id(char id[AUDIT_ID_SIZE], cordon_error **error);
void audit_get_run(const struct audit *audit, char id[AUDIT_ID_SIZE]);
void audit_set_run(struct audit *audit, const char id[AUDIT_ID_SIZE]);
/* An event that has the common fields. audit_record must follow. */
struct audit_event audit_begin(const struct audit *audit, const char *kind);
/* Frees the event. When it fails, what the event announces must not go on. */
bool audit_record(struct audit *audit, struct audit_event *event, cordon_error **error);
void audit_close(struct audit *audit);
