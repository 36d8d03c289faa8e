/* Files are read and written from inside the sandbox, so these tools reach exactly what a command does. */
#include "base/base64.h"
#include "base/path.h"
#include "base/text.h"
#include "mcp/service/service.h"
#include "sandbox/handle.h"

#define FILE_LIMIT ((size_t)16 << 20)
/* 5 MB in base64. A model's API may refuse a whole conversation for one larger image in it. */
#define IMAGE_LIMIT ((size_t)3750000)

static void fail_on_path(const struct service *service, struct mcp_call *call, const cordon_error *error, bool writes)
{
    auto_arena struct arena arena = {0};
    const char *given = json_get_text(call->arguments, "path");
    const char *whole = handle_path(service->sandbox, &arena, given, NULL);
    const char *path = whole ? path_join(&arena, "/", whole) : "";
    bool in_workspace = service->workspace && path[0] && path_within(path, service->workspace);
    int cause = cordon_error_errno(error);
    bool is_denied = writes && (cause == EROFS || cause == EACCES || cause == EPERM);
    call_fail_with(call, error);
    if (is_denied && in_workspace && !service->is_workspace_writable)
        mcp_call_fail(call, "\nThe workspace is read-only. If the task needs this, " ASK_USER
                            " --policy workspace-write, or with --stage NAME to review the changes first.");
    else if (is_denied && (cause == EROFS || !in_workspace))
        mcp_call_fail(call, "\nIf the task needs this, " ASK_USER " --write and this path or its folder.");
    else if (writes && cause == ENOSPC && !in_workspace)
        mcp_call_fail(call, "\nFree some room, or " ASK_USER " a larger --tmp-size.");
    else if (!writes && cause == ENOENT && !in_workspace && text_after(given, "~/"))
        mcp_call_fail(call, "\n~ is the sandbox's own HOME. If the task needs a file from your user's, " ASK_USER
                            " --read and its whole path.");
    else if (!writes && cause == ENOENT && !in_workspace)
        mcp_call_fail(call, "\nIf it is on your user's machine and the task needs it, " ASK_USER " --read %s", path);
    else if (!writes && cause == EFBIG)
        mcp_call_fail(call, "\nUse run, with head, tail or grep, for a part of it.");
}

static const char *next_line(const char *at, const char *end)
{
    const char *line_end = memchr(at, '\n', (size_t)(end - at));
    return line_end ? line_end + 1 : end;
}

static void show_page(struct mcp_call *call, const char *at, const char *end)
{
    int64_t first = json_get_number(call->arguments, "offset");
    int64_t wanted = json_get_number(call->arguments, "limit");
    int64_t line = 1;
    for (; line < first && at < end; line++)
        at = next_line(at, end);
    if (at == end && first > 1) {
        mcp_call_fail(call, "the file has only %lld lines", (long long)line - 1);
        return;
    }
    const char *start = at;
    for (int64_t shown = 0; at < end && (!wanted || shown < wanted); shown++, line++) {
        if ((size_t)(next_line(at, end) - start) > PAGE_LIMIT)
            break;
        at = next_line(at, end);
    }
    if (at == start && at < end) {
        mcp_call_fail(call, "line %lld is longer than %zu KiB; use run, with cut or head -c, for a part of it",
                      (long long)line, PAGE_LIMIT >> 10);
        return;
    }
    buffer_append(&call->text, start, (size_t)(at - start));
    if (at < end)
        buffer_format(&call->text, "[the file goes on; read the rest with offset %lld]\n", (long long)line);
}

static bool is_text(const char *bytes, size_t length)
{
    for (size_t at = 0, step; at < length; at += step) {
        step = text_character_length(bytes + at, length - at);
        if (step == 0 || bytes[at] == '\0')
            return false;
    }
    return true;
}

/* The formats that models take, known by their content. NULL for any other. */
static const char *image_type(const char *bytes, size_t length)
{
    static const struct {
        const char *type, *start, *at_eight;
    } formats[] = {
        {"image/png", "\x89PNG\r\n\x1a\n", ""},
        {"image/jpeg", "\xff\xd8\xff", ""},
        {"image/gif", "GIF87a", ""},
        {"image/gif", "GIF89a", ""},
        {"image/webp", "RIFF", "WEBP"},
    };
    for (size_t i = 0; length > 8 && i < COUNT_OF(formats); i++)
        if (text_after(bytes, formats[i].start) && text_after(bytes + 8, formats[i].at_eight))
            return formats[i].type;
    return NULL;
}

static void show_binary(struct mcp_call *call, const char *bytes, size_t length)
{
    const char *type = image_type(bytes, length);
    if (!type) {
        mcp_call_fail(call,
                      "the file's %zu bytes are not UTF-8 text, nor a PNG, JPEG, GIF or WebP image; use run, with "
                      "base64, od or iconv",
                      length);
        return;
    }
    if (length > IMAGE_LIMIT) {
        mcp_call_fail(call, "the image has %zu bytes, and the most is %zu; use run to make a smaller copy", length,
                      IMAGE_LIMIT);
        return;
    }
    auto_arena struct arena arena = {0};
    bool *failed = &call->text.failed;
    buffer_format(&call->text, "[%s, %zu bytes]", type, length);
    call->attachment = json_object_new_object();
    json_put_text(failed, call->attachment, "type", "image");
    json_put_text(failed, call->attachment, "mimeType", type);
    json_put_text(failed, call->attachment, "data", base64_encode_bytes(&arena, bytes, length));
    *failed |= arena.failed || !call->attachment;
}

static void read_file(void *context, struct mcp_call *call)
{
    const struct service *service = context;
    auto_error cordon_error *error = NULL;
    size_t length = 0;
    auto_free char *content =
        cordon_sandbox_read_file(service->sandbox, json_get_text(call->arguments, "path"), FILE_LIMIT, &length, &error);
    if (!content)
        fail_on_path(service, call, error, false);
    else if (!is_text(content, length)) /* with replacement characters, writing it back would damage it */
        show_binary(call, content, length);
    else
        show_page(call, content, content + length);
}

static void write_file(void *context, struct mcp_call *call)
{
    const struct service *service = context;
    auto_error cordon_error *error = NULL;
    const char *path = json_get_text(call->arguments, "path");
    json_object *content = json_get(call->arguments, "content");
    size_t length = (size_t)json_object_get_string_len(content);
    if (cordon_sandbox_write_file(service->sandbox, path, json_object_get_string(content), length, &error))
        buffer_format(&call->text, "wrote %zu byte%s to %s", length, length == 1 ? "" : "s", path);
    else
        fail_on_path(service, call, error, true);
}

static void show_diff(void *context, struct mcp_call *call)
{
    const struct service *service = context;
    auto_error cordon_error *error = NULL;
    size_t length = 0;
    cordon_diff_format format = json_get_bool(call->arguments, "stat") ? CORDON_DIFF_STAT : CORDON_DIFF_PATCH;
    auto_free char *diff = cordon_stage_diff(service->config, service->stage, format, &length, &error);
    if (!diff)
        call_fail_with(call, error);
    else if (length == 0)
        buffer_append_text(&call->text, "nothing has changed");
    else
        show_page(call, diff, diff + length);
}

#define PATH_WORDS "Absolute, or relative to where commands start."
#define OFFSET_WORDS "The first line to return, counted from 1."

const struct mcp_tool read_tool = {
    .name = "read_file",
    .description = "Reads a file as the commands of run see it: UTF-8 text, up to 64 KiB a call, or a PNG, JPEG, GIF "
                   "or WebP image, which you are shown.",
    .parameters = {{"path", MCP_NAME, true, PATH_WORDS},
                   {"offset", MCP_COUNT, false, OFFSET_WORDS},
                   {"limit", MCP_COUNT, false, "The most lines to return."}},
    .is_read_only = true,
    .run = read_file,
};

const struct mcp_tool write_tool = {
    .name = "write_file",
    .description = "Creates or replaces a text file, and makes the folders above it. It can write only where the "
                   "commands of run can.",
    .parameters = {{"path", MCP_NAME, true, PATH_WORDS}, {"content", MCP_TEXT, true, "The whole new content."}},
    .run = write_file,
};

const struct mcp_tool diff_tool = {
    .name = "diff",
    .description = "Shows the staged changes to the workspace as a patch, up to 64 KiB a call. Your user's own files "
                   "stay as they are until they run 'cordon apply'.",
    .parameters = {{"stat", MCP_SWITCH, false, "Only list the changed files."},
                   {"offset", MCP_COUNT, false, OFFSET_WORDS}},
    .is_read_only = true,
    .run = show_diff,
};
