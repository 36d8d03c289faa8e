/* Takes files as fast as the sandbox writes them. The loop unpacks a batch of the body, and then a job writes it. */
#include "base/path.h"
#include "base/text.h"
#include "http/e2b/file_call.h"
#include "http/e2b/files.h"
#include "http/program/settings.h"

#include <ctype.h>
#include <microhttpd.h>
#include <strings.h>
#include <sys/param.h>
#define ZLIB_CONST
#include <zlib.h>

#define FILE_COUNT_LIMIT 100000
#define LABEL_HEADER "X-Metadata-"
#define LABELS_LIMIT 4096
/* Each part may be a file, so this bounds the round trips of one step. */
#define PART_LIMIT 64
#define SLICE_SIZE ((size_t)16 << 10)

/* Bytes of the batch. */
struct piece {
    const char *path; /* of the file that starts with it; NULL if it continues one */
    size_t length;
};

struct upload {
    struct file_call call;
    struct MHD_PostProcessor *form; /* NULL if the body is the file */
    z_stream gzip;
    bool is_gzip, is_gzip_whole;
    uint64_t unpacked;
    const char *path; /* from the query, or NULL */
    struct strings labels;

    const char *part; /* the name of the last file that began */
    bool part_has_bytes;
    size_t part_count;

    struct arena batch;
    struct LIST_OF(struct piece) pieces;
    struct buffer bytes;
    bool is_last;
    struct strings written; /* the last is open, if the call has an open file */
};

static bool close_file(struct upload *upload, cordon_error **error)
{
    struct file_call *call = &upload->call;
    if (!call->has_open_file)
        return true;
    const char *path = upload->written.items[upload->written.count - 1];
    if (!link_file_finish(&call->helper, error))
        return file_call_fail(error, "write", path);
    call->has_open_file = false;
    return link_file_label(&call->helper, path, &upload->labels, error) ||
           file_call_fail(error, "set the metadata of", path);
}

static bool open_file(struct upload *upload, const char *name, cordon_error **error)
{
    struct file_call *call = &upload->call;
    const char *path = file_call_path(call, &call->arena, name, error);
    list_add(&call->arena, &upload->written, path);
    if (!path || !arena_check(&call->arena, error))
        return false;
    call->has_open_file = link_file_open(&call->helper, path, OPEN_TO_WRITE, 0666, NULL, error);
    return call->has_open_file || file_call_fail(error, "write", path);
}

static bool write_batch(struct file_call *call, cordon_error **error)
{
    struct upload *upload = (struct upload *)call;
    const char *bytes = buffer_text(&upload->bytes);
    list_each (piece, &upload->pieces) {
        if (piece->path && !(close_file(upload, error) && open_file(upload, piece->path, error)))
            return false;
        if (!link_file_put(&call->helper, bytes, piece->length, error))
            return file_call_fail(error, "write", upload->written.items[upload->written.count - 1]);
        bytes += piece->length;
    }
    return !upload->is_last || close_file(upload, error);
}

static bool add_bytes(struct upload *upload, const char *new_path, const char *bytes, size_t length)
{
    if (new_path || upload->pieces.count == 0)
        list_add(&upload->batch, &upload->pieces, {.path = new_path});
    if (upload->batch.failed || !buffer_append(&upload->bytes, bytes, length))
        return false;
    upload->pieces.items[upload->pieces.count - 1].length += length;
    return true;
}

/* Clients escape a backslash with another, and a quote or a control character as %XX. */
static const char *unescape_name(struct arena *arena, const char *name)
{
    char *plain = arena_alloc(arena, strlen(name) + 1);
    for (char *out = plain; out && *name; name++) {
        bool is_hex = name[0] == '%' && isxdigit((unsigned char)name[1]) && isxdigit((unsigned char)name[2]);
        long code = is_hex ? strtol((char[]){name[1], name[2], 0}, NULL, 16) : 0;
        if (code == '"' || (code > 0 && code < ' ')) {
            *out++ = (char)code;
            name += 2;
        } else {
            name += name[0] == '\\' && name[1] == '\\';
            *out++ = *name;
        }
    }
    return plain ? plain : "";
}

/* A part's first call may bring no bytes, and its second then has the offset 0 too. */
static enum MHD_Result take_part(void *context, enum MHD_ValueKind kind, const char *field, const char *name,
                                 const char *type, const char *encoding, const char *bytes, uint64_t offset,
                                 size_t length)
{
    (void)kind, (void)type, (void)encoding;
    struct upload *upload = context;
    if (!field || !text_equal(field, "file"))
        return MHD_YES;
    name = name ? name : "";
    const char *path = NULL;
    if (!upload->part || (offset == 0 && (upload->part_has_bytes || !text_equal(name, upload->part)))) {
        upload->part = arena_copy(&upload->call.arena, name);
        upload->part_has_bytes = false;
        upload->part_count++;
        path = upload->path ? upload->path : unescape_name(&upload->batch, name);
    }
    upload->part_has_bytes |= length > 0;
    return add_bytes(upload, path, bytes, length) ? MHD_YES : MHD_NO;
}

static bool refuse(struct upload *upload, unsigned status, const char *why)
{
    reply_error(upload->call.request, status, "%s", why);
    file_call_end(&upload->call);
    return false;
}

static bool take_plain(struct upload *upload, const char *bytes, size_t length)
{
    upload->unpacked += length;
    if (upload->unpacked > settings.max_body)
        return refuse(upload, 413, "the unpacked body is larger than the server's --max-body");
    if (!upload->form)
        return add_bytes(upload, NULL, bytes, length) || refuse(upload, 500, "the server is out of memory");
    if (MHD_post_process(upload->form, bytes, length) != MHD_YES)
        return refuse(upload, 400, "the multipart body is malformed");
    if (upload->path && upload->part_count > 1)
        return refuse(upload, 400, "the URL names one path, but the body has several files");
    return upload->part_count <= FILE_COUNT_LIMIT || refuse(upload, 413, "one request may write 100,000 files at most");
}

/* Advances *used. zlib may hold output back, so it is called even when there is no input. */
static bool take_gzip(struct upload *upload, const struct buffer *body, size_t *used, bool *has_more)
{
    unsigned char plain[SLICE_SIZE];
    z_stream *gzip = &upload->gzip;
    if (upload->is_gzip_whole && *used < body->length)
        inflateReset(gzip);
    gzip->next_in = (const unsigned char *)buffer_text(body) + *used;
    gzip->avail_in = (unsigned)(body->length - *used);
    gzip->next_out = plain;
    gzip->avail_out = sizeof plain;
    int status = inflate(gzip, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
        return refuse(upload, 400, "the body is not valid gzip");
    upload->is_gzip_whole = status == Z_STREAM_END;
    *used = body->length - gzip->avail_in;
    *has_more = gzip->avail_in > 0 || gzip->avail_out == 0;
    return take_plain(upload, (const char *)plain, sizeof plain - gzip->avail_out);
}

static bool check_end(struct upload *upload)
{
    if (upload->is_gzip && !upload->is_gzip_whole)
        return refuse(upload, 400, "the gzip body is cut short");
    if (!upload->form)
        return true;
    if (MHD_destroy_post_processor(take(upload->form)) != MHD_YES)
        return refuse(upload, 400, "the multipart body is cut short");
    return upload->part_count > 0 || refuse(upload, 400, "the multipart body has no field named 'file'");
}

static void unpack(struct http_request *request)
{
    struct upload *upload = request->state;
    const struct buffer *body = &request->body;
    if (upload->call.is_busy || upload->call.is_over)
        return;
    size_t used = 0;
    bool has_more = true;
    uint64_t batch_end = upload->unpacked + STREAM_WINDOW;
    while (has_more && upload->unpacked < batch_end && upload->pieces.count < PART_LIMIT) {
        size_t count = upload->is_gzip ? 0 : MIN(body->length - used, SLICE_SIZE);
        has_more = used + count < body->length;
        if (upload->is_gzip ? !take_gzip(upload, body, &used, &has_more)
                            : !take_plain(upload, buffer_text(body) + used, count))
            return;
        used += count;
    }
    request_consume(request, used);
    upload->is_last = request->has_body_ended && !has_more;
    if (upload->is_last ? check_end(upload)
                        : has_more || upload->bytes.length >= LINK_FILE_LIMIT || upload->pieces.count >= PART_LIMIT)
        file_call_step(&upload->call);
}

static void reply_written(struct upload *upload)
{
    bool failed = false;
    json_object *list = json_object_new_array();
    list_each (path, &upload->written) {
        json_object *entry = json_put_object(&failed, list, NULL);
        json_put_text(&failed, entry, "name", path_name(*path));
        json_put_text(&failed, entry, "type", "file");
        json_put_text(&failed, entry, "path", *path);
        json_object *labels = upload->labels.count ? json_put_object(&failed, entry, "metadata") : NULL;
        for (size_t i = 0; i < upload->labels.count; i += 2)
            json_put_text(&failed, labels, upload->labels.items[i], upload->labels.items[i + 1]);
    }
    reply_json(upload->call.request, 200, list, failed);
}

static void finish_batch(struct file_call *call, const cordon_error *error)
{
    struct upload *upload = (struct upload *)call;
    if (!error && !upload->is_last) {
        arena_free(&upload->batch);
        upload->batch = (struct arena){0};
        memset(&upload->pieces, 0, sizeof upload->pieces);
        buffer_clear(&upload->bytes);
        unpack(call->request);
        return;
    }
    if (error)
        file_call_reply_failure(call, error);
    else
        reply_written(upload);
    file_call_end(call);
}

static void free_upload(struct file_call *call)
{
    struct upload *upload = (struct upload *)call;
    if (upload->form)
        MHD_destroy_post_processor(upload->form);
    if (upload->is_gzip)
        inflateEnd(&upload->gzip);
    arena_free(&upload->batch);
    buffer_free(&upload->bytes);
}

static bool read_labels(struct upload *upload, struct http_request *request)
{
    struct arena *arena = &upload->call.arena;
    size_t size = 0;
    list_each (header, request_headers(request)) {
        if (strncasecmp(header->name, LABEL_HEADER, strlen(LABEL_HEADER)) != 0)
            continue;
        char *name = (char *)arena_copy(arena, header->name + strlen(LABEL_HEADER));
        for (char *at = name; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        list_add(arena, &upload->labels, name);
        list_add(arena, &upload->labels, header->value);
        size += strlen(name) + strlen(header->value);
    }
    return size <= LABELS_LIMIT || refuse(upload, 400, "a file's metadata may take 4096 bytes at most");
}

void upload_start(struct http_request *request)
{
    static const struct file_steps steps = {write_batch, finish_batch, free_upload};
    struct upload *upload = file_call_open(request, request_query(request, "username"), sizeof *upload, &steps);
    if (!upload || !read_labels(upload, request))
        return;
    const char *path = request_query(request, "path");
    const char *type = request_header(request, "Content-Type");
    const char *encoding = request_header(request, "Content-Encoding");
    bool is_form = type && strncasecmp(type, "multipart/", strlen("multipart/")) == 0;
    upload->path = path && *path ? path : NULL;
    upload->bytes = BUFFER_UP_TO(4 * STREAM_WINDOW);
    upload->is_gzip = encoding && strcasecmp(encoding, "gzip") == 0;
    request->on_body = unpack;
    if (encoding && !upload->is_gzip && strcasecmp(encoding, "identity") != 0)
        refuse(upload, 400, "the only Content-Encoding that the server takes is gzip");
    else if (upload->is_gzip && inflateInit2(&upload->gzip, MAX_WBITS + 16) != Z_OK)
        refuse(upload, 500, "the server is out of memory");
    else if (is_form && !(upload->form = MHD_create_post_processor(request->connection, SLICE_SIZE, take_part, upload)))
        refuse(upload, 400, "the Content-Type is not multipart/form-data with a boundary");
    else if (!is_form && !upload->path)
        refuse(upload, 400, "a body that is not multipart needs ?path=");
    else if (!is_form)
        add_bytes(upload, upload->path, "", 0);
}
