/* Reads a layer: one thread checks and decompresses it, while the other hashes the tar and writes its entries. */
#include "base/compat.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/thread.h"
#include "image/program/tar.h"

#include <fcntl.h>
#include <inttypes.h>

#define CHUNK_SIZE (128 * 1024)
#define PIPE_SIZE (1024 * 1024)
/* A tar is longer than its files: by headers, and by padding. */
#define HEADER_ALLOWANCE 2

struct input {
    int fd;
    struct digest digest;
    bool is_hashed;
    uint64_t limit;
    char chunk[CHUNK_SIZE];
};

struct pipeline {
    struct input blob, plain;
    int plain_end;  /* the decompressor writes here */
    bool is_import; /* an archive that the user named, or a member of one with no digest; never a registry's layer */
    cordon_error *blob_error;
};

static la_ssize_t read_chunk(struct archive *archive, void *context, const void **bytes)
{
    struct input *input = context;
    ssize_t count = TEMP_FAILURE_RETRY(read(input->fd, input->chunk, sizeof input->chunk));
    if (count < 0) {
        archive_set_error(archive, errno, "%s", text_of_errno(errno));
        return -1;
    }
    if (input->is_hashed)
        digest_add(&input->digest, input->chunk, (size_t)count);
    else
        input->digest.size += (size_t)count;
    *bytes = input->chunk;
    if (input->digest.size <= input->limit)
        return count;
    archive_set_error(archive, 0, "too long");
    return -1;
}

/* What follows the end of an archive still counts towards its digest. */
static bool read_rest(struct archive *archive, struct input *input)
{
    const void *bytes;
    la_ssize_t count;
    while ((count = read_chunk(archive, input, &bytes)) > 0)
        continue;
    return count == 0;
}

/* libarchive registers a filter even where it would start a program for it, so another reader tries it first. */
static void support_if_built_in(struct archive *raw, int (*support)(struct archive *))
{
    auto_archive struct archive *trial = archive_read_new();
    if (trial && support(trial) == ARCHIVE_OK)
        support(raw);
}

static bool decompress(struct pipeline *pipeline, cordon_error **error)
{
    auto_archive struct archive *raw = archive_read_new();
    struct archive_entry *entry;
    /* Anything but ARCHIVE_OK means that libarchive would start a program to do it. */
    if (!raw || archive_read_support_filter_gzip(raw) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(raw) != ARCHIVE_OK)
        return fail(error, ERROR_UNSUPPORTED, "this machine's libarchive lacks gzip or zstd");
    /* Distributions ship root file systems with xz. Its header can ask for gigabytes, so no registry may send it. */
    if (pipeline->is_import) {
        support_if_built_in(raw, archive_read_support_filter_xz);
        support_if_built_in(raw, archive_read_support_filter_bzip2);
    }
    archive_read_support_format_raw(raw);
    archive_read_support_format_empty(raw);
    int status = archive_read_open(raw, &pipeline->blob, NULL, read_chunk, NULL);
    if (status == ARCHIVE_OK)
        status = archive_read_next_header(raw, &entry);
    const void *bytes;
    size_t length;
    la_int64_t offset;
    while (status == ARCHIVE_OK && (status = archive_read_data_block(raw, &bytes, &length, &offset)) == ARCHIVE_OK)
        if (!fd_write_all(pipeline->plain_end, bytes, length))
            return false; /* The other thread has stopped, and knows why. */
    return (status == ARCHIVE_EOF && read_rest(raw, &pipeline->blob)) || tar_fail(raw, "the layer is damaged", error);
}

static void *run_decompressor(void *context)
{
    struct pipeline *pipeline = context;
    decompress(pipeline, &pipeline->blob_error);
    close_fd(&pipeline->plain_end);
    return NULL;
}

static bool read_tar(struct input *plain, const struct unpack_request *request, uint64_t *size, cordon_error **error)
{
    auto_archive struct archive *tar = archive_read_new();
    if (!tar)
        return fail_no_memory(error);
    archive_read_support_format_tar(tar);
    archive_read_support_format_empty(tar);
    if (archive_read_open(tar, plain, NULL, read_chunk, NULL) != ARCHIVE_OK)
        return tar_fail(tar, "this is no tar, or its compression is not supported", error);
    return unpack_entries(tar, request, size, error) &&
           (read_rest(tar, plain) || tar_fail(tar, "the layer is damaged", error));
}

static bool check_blob(struct input *blob, const struct unpack_request *request, cordon_error **error)
{
    char found[DIGEST_TEXT_SIZE];
    if (request->blob_size >= 0 && blob->digest.size != (uint64_t)request->blob_size)
        return fail(error, ERROR_PROTOCOL,
                    "the layer's size is %" PRIu64 " bytes, not the %" PRId64 " that the image states",
                    blob->digest.size, request->blob_size);
    return !request->blob_digest || text_equal(digest_finish(&blob->digest, found), request->blob_digest) ||
           fail(error, ERROR_PROTOCOL, "the layer's digest is %s, not the %s that the image states", found,
                request->blob_digest);
}

static bool run_pipeline(struct pipeline *pipeline, const struct unpack_request *request, struct unpacked *result,
                         cordon_error **error)
{
    pthread_t thread;
    if (!thread_start(&thread, run_decompressor, pipeline))
        return fail_errno(error, "cannot start a thread");
    auto_error cordon_error *tar_error = NULL;
    bool is_read = read_tar(&pipeline->plain, request, &result->size, &tar_error);
    close_fd(&pipeline->plain.fd);
    pthread_join(thread, NULL);

    char limit[UNITS_TEXT_SIZE];
    if (request->blob_size >= 0 && pipeline->blob.digest.size > (uint64_t)request->blob_size)
        return fail(error, ERROR_PROTOCOL, "the layer's size is more than the %" PRId64 " bytes that the image states",
                    request->blob_size);
    if (result->size > request->size_limit || pipeline->plain.digest.size > pipeline->plain.limit ||
        pipeline->blob.digest.size > pipeline->blob.limit)
        return fail_with_hint(error, ERROR_EXCEEDED, "if you trust it, raise " IMAGE_SIZE_VARIABLE,
                              "the image unpacks to more than the limit; %s was left for this layer",
                              units_format_size(limit, request->size_limit));
    /* When the blob is damaged, a short tar is only the symptom. */
    error_move(error, &pipeline->blob_error);
    error_move(error, &tar_error);
    return is_read && !*error && check_blob(&pipeline->blob, request, error) &&
           (digest_finish(&pipeline->plain.digest, result->diff_id)[0] || fail(error, ERROR_SYSTEM, "cannot hash"));
}

bool unpack_layer(const struct unpack_request *request, struct unpacked *result, cordon_error **error)
{
    *result = (struct unpacked){0};
    auto_free struct pipeline *pipeline = calloc(1, sizeof *pipeline);
    int ends[2];
    if (!pipeline || pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot start unpacking");
    fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE);
    uint64_t limit = HEADER_ALLOWANCE * request->size_limit + MEBIBYTE;
    pipeline->blob.fd = request->from;
    pipeline->blob.digest = digest_new();
    pipeline->blob.is_hashed = request->blob_digest != NULL;
    pipeline->blob.limit =
        request->blob_size >= 0 && (uint64_t)request->blob_size < limit ? (uint64_t)request->blob_size : limit;
    pipeline->plain.fd = ends[0];
    pipeline->plain.digest = digest_new();
    pipeline->plain.is_hashed = true;
    pipeline->plain.limit = limit;
    pipeline->plain_end = ends[1];
    pipeline->is_import = !request->blob_digest;

    bool is_unpacked = run_pipeline(pipeline, request, result, error);
    close_fd(&pipeline->plain.fd);
    close_fd(&pipeline->plain_end);
    digest_free(&pipeline->blob.digest);
    digest_free(&pipeline->plain.digest);
    error_clear(&pipeline->blob_error);
    return is_unpacked;
}
