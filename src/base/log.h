/* The library never prints: its messages go to the caller's callbacks. */
#pragma once

#include "base/scope.h"
#include "cordon.h"

struct log {
    cordon_log_callback *callback;
    void *context;
    cordon_progress_callback *progress;
    void *progress_context;
    cordon_event_callback *on_event;
    void *event_context;
    cordon_approval_callback *on_approval;
    void *approval_context;
    int64_t approval_timeout;
};

#define LOG_LINE_LIMIT 2048

/* One line, with control characters escaped. */
void log_line(const struct log *log, cordon_log_level level, const char *format, ...) PRINTF_LIKE(3);
/* A warning with the message and the remedy. Does nothing for NULL. */
void log_error(const struct log *log, const cordon_error *error);
void log_progress(const struct log *log, const char *subject, uint64_t done, uint64_t total, bool finished);

#define log_warning(log, ...) log_line(log, CORDON_LOG_WARNING, __VA_ARGS__)
#define log_notice(log, ...) log_line(log, CORDON_LOG_NOTICE, __VA_ARGS__)
#define log_debug(log, ...) log_line(log, CORDON_LOG_DEBUG, __VA_ARGS__)
