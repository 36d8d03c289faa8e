#include "base/error.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const code_names[] = {
    [ERROR_INVALID] = "invalid",     [ERROR_DISABLED] = "disabled",       [ERROR_DENIED] = "denied",
    [ERROR_NOT_FOUND] = "not_found", [ERROR_UNSUPPORTED] = "unsupported", [ERROR_UNAVAILABLE] = "unavailable",
    [ERROR_ENGINE] = "engine",       [ERROR_PROTOCOL] = "protocol",       [ERROR_CANCELLED] = "cancelled",
    [ERROR_SYSTEM] = "system",       [ERROR_NO_MEMORY] = "no_memory",     [ERROR_EXCEEDED] = "exceeded",
};

/* Used when not even an error can be allocated. Never written to or freed. */
static const cordon_error no_memory = {.code = ERROR_NO_MEMORY, .message = "out of memory"};

static bool is_writable(cordon_error **error)
{
    return error && *error && *error != &no_memory;
}

static void append(char text[ERROR_TEXT_LIMIT], const char *addition)
{
    size_t used = strlen(text);
    text_printable(text + used, ERROR_TEXT_LIMIT - used, addition);
}

__attribute__((format(printf, 2, 0))) static void append_formatted(char text[ERROR_TEXT_LIMIT], const char *format,
                                                                   va_list arguments)
{
    char raw[ERROR_TEXT_LIMIT];
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    append(text, raw);
}

static bool start(cordon_error **error, enum error_code code)
{
    if (!error || *error)
        return false;
    *error = calloc(1, sizeof **error);
    if (!*error) {
        error_set_no_memory(error);
        return false;
    }
    (*error)->code = code;
    return true;
}

void error_set(cordon_error **error, enum error_code code, const char *format, ...)
{
    if (!start(error, code))
        return;
    va_list arguments;
    va_start(arguments, format);
    append_formatted((*error)->message, format, arguments);
    va_end(arguments);
}

static enum error_code code_of_errno(int number)
{
    switch (number) {
    case ENOMEM:
        return ERROR_NO_MEMORY;
    case ENOENT:
        return ERROR_NOT_FOUND;
    case EACCES:
    case EPERM:
        return ERROR_DENIED;
    case ECANCELED:
        return ERROR_CANCELLED;
    default:
        return ERROR_SYSTEM;
    }
}

void error_note_errno(cordon_error **error, int number)
{
    if (!is_writable(error) || (number != EMFILE && number != ENFILE))
        return;
    (*error)->code = ERROR_SYSTEM;
    (*error)->number = number;
    (*error)->retryable = true;
    text_format((*error)->hint, ERROR_TEXT_LIMIT, "run fewer sandboxes and commands at once, or raise %s",
                number == EMFILE ? "the limit on open files (ulimit -n)" : "fs.file-max");
}

void error_set_errno(cordon_error **error, const char *format, ...)
{
    int number = errno;
    if (start(error, code_of_errno(number))) {
        va_list arguments;
        va_start(arguments, format);
        append_formatted((*error)->message, format, arguments);
        va_end(arguments);
        (*error)->number = number;
        append((*error)->message, (*error)->message[0] ? ": " : "");
        append((*error)->message, text_of_errno(number));
        error_note_errno(error, number);
    }
    errno = number;
}

void error_set_no_memory(cordon_error **error)
{
    if (error && !*error)
        *error = (cordon_error *)&no_memory;
}

void error_hint(cordon_error **error, const char *format, ...)
{
    if (!is_writable(error) || (*error)->hint[0])
        return;
    va_list arguments;
    va_start(arguments, format);
    append_formatted((*error)->hint, format, arguments);
    va_end(arguments);
}

void error_prefix(cordon_error **error, const char *format, ...)
{
    if (!is_writable(error))
        return;
    char whole[ERROR_TEXT_LIMIT] = "";
    va_list arguments;
    va_start(arguments, format);
    append_formatted(whole, format, arguments);
    va_end(arguments);
    append(whole, ": ");
    append(whole, (*error)->message);
    memcpy((*error)->message, whole, sizeof whole);
}

void error_mark_retryable(cordon_error **error)
{
    if (is_writable(error))
        (*error)->retryable = true;
}

void error_mark_final(cordon_error **error)
{
    if (is_writable(error))
        (*error)->retryable = false;
}

void error_set_cause(cordon_error **error, enum error_cause cause)
{
    if (is_writable(error))
        (*error)->cause = cause;
}

void error_set_attempts(cordon_error **error, unsigned attempts)
{
    if (is_writable(error))
        (*error)->attempts = attempts;
}

void error_move(cordon_error **to, cordon_error **from)
{
    if (to && !*to)
        *to = take(*from);
    error_clear(from);
}

void error_copy(cordon_error **to, const cordon_error *from)
{
    if (from && start(to, from->code))
        **to = *from;
}

void error_clear(cordon_error **error)
{
    if (error)
        cordon_error_free(take(*error));
}

cordon_error *cordon_error_new(const char *message, const char *hint)
{
    cordon_error *error = NULL;
    error_set(&error, ERROR_INVALID, "%s", message);
    error_hint(&error, "%s", hint ? hint : "");
    return error;
}

const char *cordon_error_message(const cordon_error *error)
{
    return error->message;
}

const char *cordon_error_code(const cordon_error *error)
{
    return code_names[error->code];
}

const char *cordon_error_hint(const cordon_error *error)
{
    return error->hint;
}

int cordon_error_errno(const cordon_error *error)
{
    return error->number;
}

bool cordon_error_retryable(const cordon_error *error)
{
    return error->retryable;
}

void cordon_error_free(cordon_error *error)
{
    if (error != &no_memory)
        free(error);
}
