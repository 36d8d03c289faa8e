#include "http/program/uploads.h"

#include "base/fd.h"
#include "http/program/settings.h"

#include <fcntl.h>

struct upload {
    char hash[UPLOAD_HASH_LIMIT + 1];
    int fd;
    uint64_t size;
    bool is_gzip, is_whole;
    LIST_ENTRY(upload) others;

    /* While it arrives. */
    struct uploads *uploads;
    struct http_request *request;
    struct buffer chunk;
    struct job job;
    bool is_writing;
};

static LIST_HEAD(, uploads) all;

struct uploads *uploads_find(const char *template_id)
{
    struct uploads *uploads;
    LIST_FOREACH(uploads, &all, others)
    if (text_equal(uploads->template_id, template_id))
        return uploads;
    return NULL;
}

struct uploads *uploads_hold(const struct key *owner, const char *template_id)
{
    struct uploads *uploads = uploads_find(template_id);
    if (!uploads) {
        uploads = calloc(1, sizeof *uploads);
        if (!uploads || !text_random(uploads->token, sizeof uploads->token))
            return free(uploads), NULL;
        uploads->owner = owner;
        text_format(uploads->template_id, sizeof uploads->template_id, "%s", template_id);
        LIST_INSERT_HEAD(&all, uploads, others);
    }
    uploads->holds++;
    return uploads;
}

static void drop(struct upload *upload)
{
    LIST_REMOVE(upload, others);
    if (upload->fd >= 0)
        close(upload->fd);
    free(upload);
}

void uploads_release(struct uploads *uploads)
{
    if (!uploads || --uploads->holds > 0)
        return;
    for (struct upload *upload = LIST_FIRST(&uploads->files), *next; upload; upload = next) {
        next = LIST_NEXT(upload, others);
        drop(upload);
    }
    LIST_REMOVE(uploads, others);
    free(uploads);
}

static bool check_room(const struct key *owner, cordon_error **error)
{
    uint64_t size = 0, count = 0;
    const struct uploads *uploads;
    const struct upload *upload;
    LIST_FOREACH(uploads, &all, others)
    {
        for (upload = uploads->owner == owner ? LIST_FIRST(&uploads->files) : NULL; upload;
             upload = LIST_NEXT(upload, others)) {
            size += upload->size;
            count++;
        }
    }
    return (count <= UPLOAD_COUNT_LIMIT && size <= settings.max_stored) ||
           fail_with_hint(error, ERROR_EXCEEDED, "wait for its builds; the operator sets --max-stored",
                          "this key has no room left for the files of a build");
}

static void end_arrival(struct upload *upload, const cordon_error *error)
{
    struct http_request *request = upload->request;
    struct uploads *uploads = upload->uploads;
    if (error)
        reply_failure(request, error);
    else
        reply_empty(request, 200);
    request->on_body = request->on_close = NULL;
    request_release(request);
    buffer_free(&upload->chunk);
    upload->is_whole = !error;
    if (error)
        drop(upload);
    uploads_release(uploads);
}

static bool write_chunk(void *context, cordon_error **error)
{
    struct upload *upload = context;
    if (upload->fd < 0)
        upload->fd = open(settings.state, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    unsigned char first[2] = {0};
    if (upload->fd < 0 || !fd_write_all(upload->fd, upload->chunk.bytes, upload->chunk.length))
        return fail_errno(error, "cannot store the upload");
    upload->is_gzip = pread(upload->fd, first, sizeof first, 0) == sizeof first && first[0] == 0x1f && first[1] == 0x8b;
    return true;
}

static void advance(struct http_request *request)
{
    struct upload *upload = request->state;
    auto_error cordon_error *error = NULL;
    if (upload->is_writing)
        return;
    size_t length = request->connection ? request->body.length : 0;
    upload->size += length;
    buffer_clear(&upload->chunk);
    if (!request->connection || (request->has_body_ended && upload->size == 0))
        error_set(&error, ERROR_INVALID, "the upload is empty or was cut short");
    else if (length && !buffer_append(&upload->chunk, request->body.bytes, length))
        error_set_no_memory(&error);
    if (error || !check_room(upload->uploads->owner, &error) || (!length && request->has_body_ended)) {
        end_arrival(upload, error);
    } else if (length) {
        request_consume(request, length);
        upload->is_writing = true;
        job_submit(&upload->job, JOB_QUICK);
    }
}

static void finish_chunk(void *context, const cordon_error *error)
{
    struct upload *upload = context;
    upload->is_writing = false;
    if (error)
        end_arrival(upload, error);
    else
        advance(upload->request);
}

void uploads_receive(struct uploads *uploads, const char *hash, struct http_request *request)
{
    struct upload *upload = malloc(sizeof *upload);
    if (!upload) {
        reply_error(request, 500, "out of memory");
        return;
    }
    *upload = (struct upload){.fd = -1,
                              .uploads = uploads,
                              .request = request_hold(request),
                              .chunk = BUFFER_UP_TO(WHOLE_BODY_LIMIT),
                              .job = {write_chunk, finish_chunk, .context = upload, .group = uploads->owner}};
    text_format(upload->hash, sizeof upload->hash, "%s", hash);
    uploads->holds++;
    LIST_INSERT_HEAD(&uploads->files, upload, others);
    request->state = upload;
    request->on_body = request->on_close = advance;
    advance(request);
}

static const struct upload *find(const struct uploads *uploads, const char *hash)
{
    const struct upload *upload;
    LIST_FOREACH(upload, &uploads->files, others)
    if (upload->is_whole && text_equal(upload->hash, hash))
        return upload;
    return NULL;
}

bool uploads_have(const struct uploads *uploads, const char *hash)
{
    return find(uploads, hash);
}

/* Opened anew, since two builds may read it at once. */
int uploads_open(const struct uploads *uploads, const char *hash, bool *is_gzip, cordon_error **error)
{
    const struct upload *upload = find(uploads, hash);
    if (!upload)
        return error_set(error, ERROR_INVALID, "its files were not uploaded"), -1;
    char path[32];
    text_format(path, sizeof path, "/proc/self/fd/%d", upload->fd);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        error_set_errno(error, "cannot read the upload");
    *is_gzip = upload->is_gzip;
    return fd;
}
