/*
 * A pull. The manifest and the configuration come first, so a bad image is refused before any layer is fetched. Then a
 * few threads each take a missing layer at a time and pipe it to an unpacker, so no layer is ever kept whole.
 */
#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "image/manifest.h"
#include "image/program/digest.h"
#include "image/program/draft.h"
#include "image/program/registry.h"

#include <fcntl.h>
#include <inttypes.h>

#define PARALLEL_LAYERS 4
#define PIPE_SIZE (1 << 20)
#define PROGRESS_INTERVAL (50 * MILLISECOND)

struct pull {
    struct job *job;
    struct registry *registry;
    struct manifest manifest;
    struct LIST_OF(size_t) missing; /* indexes of layers, the largest first */
    uint64_t total;
    _Atomic uint64_t done;

    pthread_mutex_t lock; /* guards the job's log and arena, and the rest */
    struct image_draft *draft;
    size_t started;
    int64_t next_progress;
    cordon_error *error; /* the first failure */
};

struct download {
    struct pull *pull;
    const struct descriptor *layer;
    int pipe;
    uint64_t size;
    bool is_refused; /* the unpacker has stopped reading, and knows why */
};

/* wanted->size may be -1 if it is unknown. */
static bool get_verified(struct pull *pull, struct http_client *client, const char *kind,
                         const struct descriptor *wanted, struct buffer *document, cordon_error **error)
{
    struct arena *arena = pull->job->arena;
    buffer_clear(document);
    if (!registry_get_document(pull->registry, client, arena_format(arena, "%s/%s", kind, wanted->digest), document,
                               error))
        return false;
    if (wanted->size >= 0 && (uint64_t)wanted->size != document->length)
        return fail(error, ERROR_PROTOCOL, "the size of %s is %zu, and should be %" PRId64, wanted->digest,
                    document->length, wanted->size);
    char digest[DIGEST_TEXT_SIZE];
    digest_of(buffer_text(document), document->length, digest);
    return text_equal(digest, wanted->digest) ||
           fail(error, ERROR_PROTOCOL, "what the registry sent for %s has the digest %s", wanted->digest, digest);
}

static bool get_first_document(struct pull *pull, struct http_client *client, struct buffer *document,
                               cordon_error **error)
{
    const char *version = pull->registry->reference.version;
    if (!strchr(pull->job->name, '@'))
        return registry_get_document(pull->registry, client, arena_format(pull->job->arena, "manifests/%s", version),
                                     document, error);
    if (!digest_hex(version))
        return fail_with_hint(error, ERROR_INVALID, "write sha256: and 64 hex digits after the @",
                              "\"%s\" is not a SHA-256 digest", version);
    return get_verified(pull, client, "manifests", &(struct descriptor){version, -1}, document, error);
}

static bool get_manifest(struct pull *pull, struct http_client *client, cordon_error **error)
{
    auto_buffer struct buffer document = BUFFER_UP_TO(MANIFEST_LIMIT);
    if (!get_first_document(pull, client, &document, error))
        return false;
    for (int depth = 0;; depth++) {
        if (!manifest_read(pull->job->arena, buffer_text(&document), document.length, &pull->manifest, error))
            return false;
        if (!pull->manifest.is_index)
            return true;
        if (depth == INDEX_DEPTH_LIMIT)
            return fail(error, ERROR_PROTOCOL, "its indexes are nested more than %d deep", INDEX_DEPTH_LIMIT);
        if (!get_verified(pull, client, "manifests", &pull->manifest.chosen, &document, error))
            return false;
    }
}

/* The largest layer decides how long a pull takes, so it starts first. */
static void add_missing(struct pull *pull, size_t index)
{
    const struct descriptor *layers = pull->manifest.layers.items;
    pull->total += (uint64_t)layers[index].size;
    list_add(pull->job->arena, &pull->missing, index);
    size_t *order = pull->missing.items;
    for (size_t i = pull->missing.count; i > 1 && layers[order[i - 2]].size < layers[order[i - 1]].size; i--) {
        size_t smaller = order[i - 2];
        order[i - 2] = order[i - 1];
        order[i - 1] = smaller;
    }
}

static bool list_layers(struct pull *pull, const struct buffer *config, cordon_error **error)
{
    struct strings diff_ids;
    if (!manifest_read_config(pull->job->arena, buffer_text(config), config->length, pull->manifest.layers.count,
                              &diff_ids, error))
        return false;
    for (size_t i = 0; i < diff_ids.count; i++) {
        if (!draft_add_layer(pull->draft, diff_ids.items[i], error))
            return false;
        if (draft_needs(pull->draft, i))
            add_missing(pull, i);
    }
    return arena_check(pull->job->arena, error);
}

static void show_progress(struct pull *pull)
{
    if (pthread_mutex_trylock(&pull->lock) != 0)
        return;
    if (clock_now() >= pull->next_progress) {
        pull->next_progress = deadline_in(PROGRESS_INTERVAL);
        log_progress(&pull->job->log, pull->job->name, pull->done, pull->total, false);
    }
    pthread_mutex_unlock(&pull->lock);
}

static bool pass_bytes(void *context, const char *bytes, size_t length, cordon_error **error)
{
    struct download *download = context;
    download->size += length;
    if (download->size > (uint64_t)download->layer->size)
        return fail(error, ERROR_PROTOCOL, "the registry sent more than its size of %" PRId64 " bytes",
                    download->layer->size);
    download->is_refused = !fd_write_all(download->pipe, bytes, length);
    if (download->is_refused)
        return fail_errno(error, "cannot pass it to the unpacker");
    download->pull->done += length;
    show_progress(download->pull);
    return true;
}

static bool start_unpacker(struct download *download, size_t index, cordon_error **error)
{
    struct pull *pull = download->pull;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot make a pipe");
    auto_close int input = ends[0];
    download->pipe = ends[1];
    /* A pipe of the usual size works too, only with more switches between the two processes. */
    fcntl(download->pipe, F_SETPIPE_SZ, PIPE_SIZE);
    struct layer_source source = {input, download->layer->digest, download->layer->size, NULL};
    pthread_mutex_lock(&pull->lock);
    bool ok = draft_unpack_start(pull->draft, index, &source, error);
    pthread_mutex_unlock(&pull->lock);
    return ok;
}

static bool finish_unpacker(struct pull *pull, size_t index, cordon_error **error)
{
    pthread_mutex_lock(&pull->lock);
    bool ok = draft_unpack_finish(pull->draft, index, error);
    pthread_mutex_unlock(&pull->lock);
    return ok;
}

/* After a failure, draft_close ends the unpacker. */
static bool pull_layer(struct pull *pull, struct http_client *client, size_t index, cordon_error **error)
{
    struct download download = {.pull = pull, .layer = &pull->manifest.layers.items[index], .pipe = -1};
    struct http_request request = {.on_bytes = pass_bytes, .context = &download};
    const char *path = arena_format(&client->arena, "blobs/%s", download.layer->digest);
    auto_error cordon_error *problem = NULL;
    bool is_sent =
        start_unpacker(&download, index, &problem) && registry_get(pull->registry, client, path, &request, &problem);
    close_fd(&download.pipe);
    if (is_sent && download.size != (uint64_t)download.layer->size)
        is_sent = fail(&problem, ERROR_PROTOCOL, "its size is %" PRIu64 ", and should be %" PRId64, download.size,
                       download.layer->size);
    if ((is_sent || download.is_refused) && !finish_unpacker(pull, index, error))
        return false;
    error_prefix(&problem, "layer %zu (%.19s)", index + 1, download.layer->digest);
    error_move(error, &problem);
    return is_sent;
}

static bool take_layer(struct pull *pull, size_t *index)
{
    pthread_mutex_lock(&pull->lock);
    bool has_more = !pull->error && pull->started < pull->missing.count;
    if (has_more)
        *index = pull->missing.items[pull->started++];
    pthread_mutex_unlock(&pull->lock);
    return has_more;
}

static void pull_layers(struct pull *pull, struct http_client *client)
{
    for (size_t index; take_layer(pull, &index);) {
        cordon_error *problem = NULL;
        if (pull_layer(pull, client, index, &problem))
            continue;
        pthread_mutex_lock(&pull->lock);
        error_move(&pull->error, &problem);
        pthread_mutex_unlock(&pull->lock);
        registry_stop(pull->registry);
    }
}

static void *run_thread(void *context)
{
    struct pull *pull = context;
    auto_http_client struct http_client client = registry_client(pull->registry);
    pull_layers(pull, &client);
    return NULL;
}

/* This thread works too, so a thread that cannot be started costs only time. */
static bool pull_missing(struct pull *pull, struct http_client *client, cordon_error **error)
{
    pthread_t threads[PARALLEL_LAYERS - 1];
    size_t count = 0;
    while (count < COUNT_OF(threads) && count + 1 < pull->missing.count &&
           pthread_create(&threads[count], NULL, run_thread, pull) == 0)
        count++;
    pull_layers(pull, client);
    while (count > 0)
        pthread_join(threads[--count], NULL);
    bool ok = !pull->error;
    error_move(error, &pull->error);
    return ok;
}

bool pull_from_registry(struct job *job, cordon_error **error)
{
    auto_registry struct registry registry = {.stop_fd = -1};
    auto_draft struct image_draft draft;
    if (!draft_open(&draft, job, error) || !registry_open(&registry, job, error))
        return false;
    auto_http_client struct http_client client = registry_client(&registry);
    auto_buffer struct buffer config = BUFFER_UP_TO(IMAGE_CONFIG_LIMIT);
    struct pull pull = {.job = job, .registry = &registry, .draft = &draft, .lock = PTHREAD_MUTEX_INITIALIZER};

    log_progress(&job->log, job->name, 0, 0, false);
    bool ok = get_manifest(&pull, &client, error) &&
              get_verified(&pull, &client, "blobs", &pull.manifest.config, &config, error) &&
              list_layers(&pull, &config, error) && pull_missing(&pull, &client, error) &&
              draft_publish(&draft, buffer_text(&config), config.length, error);
    log_progress(&job->log, job->name, pull.done, pull.total, true);
    if (!ok)
        error_prefix(error, "cannot pull the image %s", job->name);
    return ok;
}
