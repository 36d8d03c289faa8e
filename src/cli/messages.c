/* cordon's own words go to stderr, and start with "cordon: ". */
#include "cli/cli.h"
#include "cli/screen.h"
#include "cli/terminal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINE_LIMIT 4096
#define BAR_WIDTH 24

void say(const char *format, ...)
{
    char line[LINE_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = '?';
    screen_keep_message(line);
    (void)fprintf(stderr, "cordon: %s%s\n", line, terminal_is_raw() && isatty(STDERR_FILENO) ? "\r" : "");
}

void say_error(const cordon_error *error)
{
    say("%s", cordon_error_message(error));
    if (cordon_error_hint(error)[0])
        say("%s", cordon_error_hint(error));
}

static void print_log_line(void *context, cordon_log_level level, const char *message)
{
    const struct invocation *invocation = context;
    if (level == CORDON_LOG_WARNING)
        say("warning: %s", message);
    else if (invocation->flags[FLAG_VERBOSE] || (level == CORDON_LOG_NOTICE && !invocation->flags[FLAG_QUIET]))
        say("%s", message);
}

/* Warnings beyond what it remembers may be repeated. */
static void print_new_log_line(void *context, cordon_log_level level, const char *message)
{
    static char said[16 * LINE_LIMIT] = "\n";
    char line[LINE_LIMIT];
    if (level == CORDON_LOG_WARNING && snprintf(line, sizeof line, "\n%s\n", message) < (int)sizeof line) {
        if (strstr(said, line))
            return;
        size_t used = strlen(said), length = strlen(line + 1);
        if (used + length < sizeof said)
            memcpy(said + used, line + 1, length + 1);
    }
    print_log_line(context, level, message);
}

void say_warnings_once(struct invocation *invocation)
{
    cordon_config_set_log(invocation->config, print_new_log_line, invocation);
}

static void draw_progress(void *context, const char *subject, uint64_t done, uint64_t total, bool finished)
{
    (void)context;
    if (!isatty(STDERR_FILENO))
        return;
    double part = total ? (double)done / (double)total : 0;
    int filled = finished || part > 1 ? BAR_WIDTH : (int)(part * BAR_WIDTH);
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '#', (size_t)filled);
    (void)fprintf(stderr, "\r\033[Kcordon: %.32s [%-*s] %.1f MiB%s", subject, BAR_WIDTH, bar, (double)done / (1 << 20),
                  finished ? "\n" : "");
}

void connect_messages(struct invocation *invocation)
{
    cordon_config_set_log(invocation->config, print_log_line, invocation);
    if (!invocation->flags[FLAG_QUIET])
        cordon_config_set_progress(invocation->config, draw_progress, NULL);
}

int refuse(const struct invocation *invocation, cordon_error *error)
{
    say_error(error);
    char *report = invocation->flags[FLAG_JSON] ? cordon_error_report(error) : NULL;
    if (report)
        puts(report);
    free(report);
    cordon_error_free(error);
    return EXIT_REFUSED;
}

__attribute__((format(printf, 1, 0))) static cordon_error *new_usage_error(const char *format, va_list arguments)
{
    char line[LINE_LIMIT];
    (void)vsnprintf(line, sizeof line, format, arguments);
    return cordon_error_new(line, NULL);
}

void set_usage_error(cordon_error **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!*error)
        *error = new_usage_error(format, arguments);
    va_end(arguments);
}

int refuse_usage(const struct invocation *invocation, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    cordon_error *error = new_usage_error(format, arguments);
    va_end(arguments);
    return refuse(invocation, error);
}

int finish_output(int status)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    say("cannot write to stdout: %s", strerror(errno));
    return EXIT_REFUSED;
}
