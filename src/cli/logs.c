/* cordon logs: what a named sandbox has said, or what one of its detached commands has written. */
#include "cli/cli.h"

#include <inttypes.h>
#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WAIT_MS 60000
#define JSON_VERSION 1
#define REPLACEMENT "\xef\xbf\xbd"

/* A character that has begun, and may go on in the stream's next piece. */
struct partial {
    unsigned char bytes[4];
    size_t length, wanted;
};

struct printer {
    bool as_json, has_failed;
    cordon_cursor cursor;
    struct partial partials[2];
};

/* RFC 3629, section 4. */
static bool continues(const struct partial *partial, unsigned char byte)
{
    unsigned char first = partial->length == 1 ? partial->bytes[0] : 0;
    return byte >= (first == 0xe0   ? 0xa0
                    : first == 0xf0 ? 0x90
                                    : 0x80) &&
           byte <= (first == 0xed   ? 0x9f
                    : first == 0xf4 ? 0x8f
                                    : 0xbf);
}

/* Writes at most six bytes, and returns their end. What is not UTF-8 becomes U+FFFD. */
static char *decode(struct partial *partial, unsigned char byte, char *out)
{
    if (partial->length > 0 && !continues(partial, byte)) {
        out = stpcpy(out, REPLACEMENT);
        partial->length = 0;
    }
    if (partial->length == 0)
        partial->wanted = byte < 0x80 ? 1 : byte < 0xc2 || byte > 0xf4 ? 0 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
    if (partial->wanted == 0)
        return stpcpy(out, REPLACEMENT);
    partial->bytes[partial->length++] = byte;
    if (partial->length < partial->wanted)
        return out;
    partial->length = 0;
    return mempcpy(out, partial->bytes, partial->wanted);
}

static bool print_line(cordon_stream stream, const char *text, size_t length)
{
    json_object *value = json_object_new_string_len(text, (int)length);
    if (value && length > 0)
        printf("{\"version\":%d,\"stream\":\"%s\",\"text\":%s}\n", JSON_VERSION,
               stream == CORDON_STDERR ? "stderr" : "stdout",
               json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(value);
    return value != NULL;
}

static bool print_as_json(struct printer *printer, cordon_stream stream, const char *bytes, size_t length)
{
    char *text = malloc(3 * length + 2 * sizeof REPLACEMENT);
    char *end = text;
    for (size_t i = 0; text && i < length; i++)
        end = decode(&printer->partials[stream == CORDON_STDERR], (unsigned char)bytes[i], end);
    bool is_printed = text && print_line(stream, text, (size_t)(end - text));
    free(text);
    return is_printed;
}

static bool print_piece(void *context, cordon_stream stream, const char *bytes, size_t length)
{
    struct printer *printer = context;
    if (printer->cursor.skipped > 0 && printer->as_json)
        printf("{\"version\":%d,\"skipped_bytes\":%" PRIu64 "}\n", JSON_VERSION, printer->cursor.skipped);
    else if (printer->cursor.skipped > 0)
        say("%" PRIu64 " earlier bytes are gone, since only the last 1 MiB of output is kept", printer->cursor.skipped);
    printer->cursor.skipped = 0;
    FILE *file = stream == CORDON_STDERR && !printer->as_json ? stderr : stdout;
    bool is_printed =
        printer->as_json ? print_as_json(printer, stream, bytes, length) : fwrite(bytes, 1, length, file) == length;
    printer->has_failed |= !is_printed || fflush(file) != 0;
    return !printer->has_failed;
}

static bool read_from_keeper(const char *name, uint64_t id, bool follows, struct printer *printer, cordon_error **error)
{
    cordon_sandbox *sandbox = cordon_sandbox_attach(name, error);
    bool is_read = sandbox != NULL;
    for (bool is_due = is_read; is_due;) {
        is_read = cordon_sandbox_read_output(sandbox, id, &printer->cursor, 0, follows ? WAIT_MS : 0, print_piece,
                                             printer, error);
        is_due = is_read && follows && !printer->cursor.has_ended && !printer->has_failed;
    }
    cordon_sandbox_close(sandbox);
    return is_read;
}

/* If none was saved, the error that is there already says more. */
static bool read_saved(const char *name, uint64_t id, struct printer *printer, cordon_error **error)
{
    cordon_error *problem = NULL;
    bool is_read = cordon_sandbox_read_saved_output(name, id, &printer->cursor, print_piece, printer, &problem);
    bool is_absent = !is_read && strcmp(cordon_error_code(problem), "not_found") == 0;
    cordon_error_free(is_absent ? problem : *error);
    *error = is_absent ? *error : problem;
    return is_read;
}

static bool print_output(const struct invocation *invocation, cordon_error **error)
{
    const char *name = invocation->operands[0];
    struct printer printer = {.as_json = invocation->flags[FLAG_JSON]};
    uint64_t id = 0;
    if (!parse_process_id(invocation->operands[1], &id, error))
        return false;
    if (!read_from_keeper(name, id, invocation->flags[FLAG_FOLLOW], &printer, error) &&
        !read_saved(name, id, &printer, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(printer.partials); i++)
        if (printer.partials[i].length > 0 && printer.cursor.has_ended)
            print_line(i ? CORDON_STDERR : CORDON_STDOUT, REPLACEMENT, strlen(REPLACEMENT));
    if (printer.has_failed)
        set_usage_error(error, "cannot write the output of process %" PRIu64, id);
    return !printer.has_failed;
}

static bool print_log(const struct invocation *invocation, cordon_error **error)
{
    cordon_follower *follower = cordon_follower_new(invocation->operands[0], invocation->flags[FLAG_JSON], error);
    bool follows = invocation->flags[FLAG_FOLLOW];
    for (bool is_over = !follower; !is_over;) {
        char *text = cordon_follower_read(follower, follows ? WAIT_MS : 0, &is_over, error);
        is_over |= !text || fputs(text, stdout) < 0 || fflush(stdout) != 0 || !follows;
        free(text);
    }
    cordon_follower_free(follower);
    return !*error;
}

static int logs_main(struct invocation *invocation)
{
    if (invocation->operand_count < 1 || invocation->operand_count > 2)
        return refuse_usage(invocation,
                            "cordon logs takes one name, and may take a process id; 'cordon ls' lists them");
    cordon_error *error = NULL;
    bool is_printed = invocation->operand_count == 2 ? print_output(invocation, &error) : print_log(invocation, &error);
    return is_printed ? 0 : refuse(invocation, error);
}

const struct subcommand logs_subcommand = {
    .name = "logs",
    .summary = "show a named sandbox's warnings and denials, or a detached command's output",
    .usage = "  cordon logs NAME [ID] [-f] [--json]\n",
    .examples = "  cordon logs dev -f\n"
                "  cordon logs dev 3\n",
    .flags = WITH_COMMON | WITH(FLAG_JSON) | WITH(FLAG_FOLLOW),
    .main = logs_main,
};
