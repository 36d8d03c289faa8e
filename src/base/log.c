#include "base/log.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

void log_line(const struct log *log, cordon_log_level level, const char *format, ...)
{
    if (!log->callback)
        return;
    char raw[LOG_LINE_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);

    char line[LOG_LINE_LIMIT];
    text_printable(line, sizeof line, raw);
    log->callback(log->context, level, line);
}

void log_progress(const struct log *log, const char *subject, uint64_t done, uint64_t total, bool finished)
{
    if (!log->progress)
        return;
    char line[LOG_LINE_LIMIT];
    text_printable(line, sizeof line, subject);
    log->progress(log->progress_context, line, done, total, finished);
}

void log_error(const struct log *log, const cordon_error *error)
{
    const char *hint = error ? cordon_error_hint(error) : "";
    if (error)
        log_warning(log, "%s%s%s", cordon_error_message(error), hint[0] ? "; " : "", hint);
}
