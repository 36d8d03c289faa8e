/* An error names a cause and a remedy. The first one set wins, because it lies nearest to the cause. */
#pragma once

#include "base/scope.h"
#include "cordon.h"

enum error_code {
    ERROR_INVALID,     /* bad input */
    ERROR_DISABLED,    /* the sandbox is switched off */
    ERROR_DENIED,      /* an opt-in, trust or a permission is missing */
    ERROR_NOT_FOUND,   /* a workspace, file, image or helper */
    ERROR_UNSUPPORTED, /* this machine cannot build a wall that was asked for */
    ERROR_UNAVAILABLE, /* no backend answers */
    ERROR_ENGINE,      /* the engine answered with a failure */
    ERROR_PROTOCOL,    /* a peer broke off, or sent nonsense */
    ERROR_CANCELLED,
    ERROR_SYSTEM,
    ERROR_NO_MEMORY,
    ERROR_EXCEEDED, /* a budget has run out */
};

/* What code can act on where the error's code is too coarse. No code reads a message. */
enum error_cause {
    CAUSE_OTHER,
    CAUSE_NO_OVERLAY,  /* a stage's overlay cannot be mounted, so a copy may do */
    CAUSE_NOT_LOCAL,   /* an engine on a local socket does not share this machine's files or sockets */
    CAUSE_NOT_SAVED,   /* a remote sandbox holds the only copy of its changes */
    CAUSE_NO_KEEPER,   /* a named sandbox is not running, or has just gone */
    CAUSE_LINK_CLOSED, /* cordon-init has gone, which is a symptom of something else */
    CAUSE_AUDIT,       /* an event could not be recorded */
    CAUSE_HOST_STATE,  /* found while looking at the workspace and this machine, so no backend is to blame */
};

#define ERROR_TEXT_LIMIT 1024

struct cordon_error {
    enum error_code code;
    enum error_cause cause;
    bool retryable;
    unsigned attempts;
    int number; /* errno, or 0 */
    char message[ERROR_TEXT_LIMIT];
    char hint[ERROR_TEXT_LIMIT];
};

void error_set(cordon_error **error, enum error_code code, const char *format, ...) PRINTF_LIKE(3);
/* Appends ": " and the text of errno. */
void error_set_errno(cordon_error **error, const char *format, ...) PRINTF_LIKE(2);
/*
 * For an error that was worded with another cause in mind. If number says that descriptors ran out, it becomes a
 * retryable system error with a hint to match. error_set_errno does this itself.
 */
void error_note_errno(cordon_error **error, int number);
void error_set_no_memory(cordon_error **error);
/* Gives the remedy, unless the error has one. */
void error_hint(cordon_error **error, const char *format, ...) PRINTF_LIKE(2);
/* Puts "CONTEXT: " before the message. */
void error_prefix(cordon_error **error, const char *format, ...) PRINTF_LIKE(2);
/* Marks a failure whose cause may pass. */
void error_mark_retryable(cordon_error **error);
/* Takes that mark back, where a retry is not safe. */
void error_mark_final(cordon_error **error);
void error_set_cause(cordon_error **error, enum error_cause cause);
void error_set_attempts(cordon_error **error, unsigned attempts);
/* Hands *from over to *to, or frees it. */
void error_move(cordon_error **to, cordon_error **from);
/* Sets *to to a copy of from, unless that is NULL. */
void error_copy(cordon_error **to, const cordon_error *from);
void error_clear(cordon_error **error);

static inline bool failure(void)
{
    return false;
}

/* Each is false, so that a function can `return fail(...)`. They are macros so that analysers see that. */
#define fail(error, code, ...) (error_set(error, code, __VA_ARGS__), failure())
#define fail_errno(error, ...) (error_set_errno(error, __VA_ARGS__), failure())
#define fail_no_memory(error) (error_set_no_memory(error), failure())
#define fail_with_hint(error, code, hint, ...)                                                                         \
    (error_set(error, code, __VA_ARGS__), error_hint(error, "%s", hint), failure())
#define fail_with_cause(error, number, code, hint, ...)                                                                \
    ((void)fail_with_hint(error, code, hint, __VA_ARGS__), error_note_errno(error, number), failure())

#define auto_error __attribute__((cleanup(error_clear)))
