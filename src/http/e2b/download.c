/* Sends a file as fast as the client takes it. */
#include "http/e2b/file_call.h"
#include "http/e2b/files.h"

#include <sys/param.h>

#define CONTENT_TYPE "application/octet-stream"

struct download {
    struct file_call call;
    const char *path;
    struct buffer bytes;
    uint64_t size, sent;
    bool has_begun;
};

static bool read_some(struct file_call *call, cordon_error **error)
{
    struct download *download = (struct download *)call;
    if (!call->has_open_file) {
        if (!(download->path = file_call_path(call, &call->arena, download->path, error)))
            return false;
        if (!link_file_open(&call->helper, download->path, OPEN_TO_READ, 0, &download->size, error))
            return file_call_fail(error, "read", download->path);
        call->has_open_file = true;
    }
    auto_buffer struct buffer chunk = BUFFER_UP_TO(2 * LINK_FILE_LIMIT);
    buffer_clear(&download->bytes);
    while (call->has_open_file && download->bytes.length < STREAM_WINDOW) {
        if (!link_file_get(&call->helper, &chunk, error))
            return file_call_fail(error, "read", download->path);
        if (!buffer_append(&download->bytes, buffer_text(&chunk), chunk.length))
            return fail_no_memory(error);
        call->has_open_file = chunk.length > 0;
    }
    return true;
}

static void go_on(struct http_request *request)
{
    file_call_step(request->state);
}

/* A file that grows meanwhile is sent up to the size that it had. One that shrinks cannot be sent whole. */
static void send_some(struct file_call *call, const cordon_error *error)
{
    struct download *download = (struct download *)call;
    struct http_request *request = call->request;
    if (error && download->has_begun) {
        reply_abort(request);
    } else if (error) {
        file_call_reply_failure(call, error);
    } else if (!download->has_begun && !call->has_open_file) {
        reply_bytes(request, 200, CONTENT_TYPE, buffer_text(&download->bytes), download->bytes.length);
    } else {
        if (!download->has_begun) {
            download->size = MAX(download->size, download->bytes.length);
            reply_stream(request, 200, CONTENT_TYPE, download->size);
        }
        download->has_begun = true;
        size_t count = MIN(download->bytes.length, download->size - download->sent);
        reply_write(request, buffer_text(&download->bytes), count);
        download->sent += count;
        if (download->sent == download->size)
            reply_end(request);
        else if (!call->has_open_file)
            reply_abort(request);
        else
            return;
    }
    file_call_end(call);
}

static void free_download(struct file_call *call)
{
    buffer_free(&((struct download *)call)->bytes);
}

void download_start(struct http_request *request)
{
    static const struct file_steps steps = {read_some, send_some, free_download};
    struct download *download = file_call_open(request, request_query(request, "username"), sizeof *download, &steps);
    if (!download)
        return;
    const char *path = request_query(request, "path");
    download->path = path ? path : "";
    download->bytes = BUFFER_UP_TO(2 * STREAM_WINDOW);
    reply_header(request, "X-Content-Type-Options", "nosniff");
    request->on_drain = go_on;
    file_call_step(&download->call);
}
