/* Stores an image from a folder or an archive. Which kind it is shows in what it holds, never in its name. */
#include "base/file.h"
#include "base/text.h"
#include "image/manifest.h"
#include "image/program/draft.h"
#include "image/program/workers.h"

#if defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#define ARCHITECTURE "amd64"
#endif
#define PARALLEL_LAYERS 4
#define NAME_ANNOTATION "org.opencontainers.image.ref.name"

struct listed_layer {
    const char *path, *digest;
    int64_t size;
};

struct listing {
    struct buffer config;
    struct LIST_OF(struct listed_layer) layers;
};

/* `docker save` links layers that repeat, so links are followed, but only within the folder. */
static int open_member(int folder, const char *path, cordon_error **error)
{
    auto_close int fd = open_in_root(folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        error_set_errno(error, "cannot open %.200s", path);
    else if (!S_ISREG(status.st_mode))
        error_set(error, ERROR_INVALID, "%.200s is no regular file", path);
    else
        return take_fd(&fd);
    return -1;
}

static bool read_member(int folder, const char *path, struct buffer *content, cordon_error **error)
{
    auto_close int fd = open_member(folder, path, error);
    buffer_clear(content);
    return fd >= 0 && (file_read_fd(fd, content) || fail_errno(error, "cannot read %.200s", path));
}

static const char *blob_path(struct arena *arena, const struct descriptor *blob)
{
    return arena_format(arena, "blobs/sha256/%s", digest_hex(blob->digest));
}

static bool read_blob(struct arena *arena, int folder, const struct descriptor *blob, struct buffer *content,
                      cordon_error **error)
{
    char found[DIGEST_TEXT_SIZE];
    if (!read_member(folder, blob_path(arena, blob), content, error))
        return false;
    if (content->length != (uint64_t)blob->size)
        return fail(error, ERROR_INVALID, "the blob %s does not have the size that the image states", blob->digest);
    return text_equal(digest_of(buffer_text(content), content->length, found), blob->digest) ||
           fail(error, ERROR_INVALID, "the blob %s does not match its digest", blob->digest);
}

static bool fail_for_several(cordon_error **error)
{
    return fail_with_hint(error, ERROR_INVALID, "import it under the name or tag of one of them, or save one alone",
                          "it holds several images");
}

static bool names_image(struct job *job, const char *name)
{
    auto_error cordon_error *ignored = NULL;
    const char *wanted = image_full_name(job->arena, job->name, &ignored);
    const char *found = name ? image_full_name(job->arena, name, &ignored) : NULL;
    return wanted && found && (text_equal(found, wanted) || text_equal(strrchr(wanted, ':') + 1, name));
}

/* Where the index holds images of different names, leaves in it only the one that has the job's. */
static bool narrow_index(struct job *job, struct buffer *text, cordon_error **error)
{
    auto_json json_object *index = json_parse(buffer_text(text), text->length);
    json_object *entries = json_get(index, "manifests");
    struct strings names = {0};
    struct strings digests = {0};
    for (size_t i = 0; i < json_length(entries) && (names.count < 2 || digests.count < 2); i++) {
        json_object *entry = json_object_array_get_idx(entries, i);
        const char *name = json_get_text(json_get(entry, "annotations"), NAME_ANNOTATION);
        if (name && json_get_text(entry, "digest") && !strings_contain(&names, name) &&
            !strings_contain(&digests, json_get_text(entry, "digest"))) {
            strings_add(job->arena, &names, name);
            strings_add(job->arena, &digests, json_get_text(entry, "digest"));
        }
    }
    if (names.count < 2)
        return true;
    for (size_t i = json_length(entries); i-- > 0;)
        if (!names_image(
                job, json_get_text(json_get(json_object_array_get_idx(entries, i), "annotations"), NAME_ANNOTATION)))
            json_object_array_del_idx(entries, i, 1);
    if (json_length(entries) == 0)
        return fail_for_several(error);
    buffer_clear(text);
    return (json_text(index) && buffer_append_text(text, json_text(index))) || fail_no_memory(error);
}

static bool list_oci(struct job *job, int folder, struct listing *listing, cordon_error **error)
{
    struct arena *arena = job->arena;
    auto_buffer struct buffer text = BUFFER_UP_TO(MANIFEST_LIMIT);
    struct manifest manifest = {0};
    if (!read_member(folder, "index.json", &text, error) || !narrow_index(job, &text, error))
        return false;
    for (int depth = 0;; depth++) {
        if (!manifest_read(arena, buffer_text(&text), text.length, &manifest, error))
            return false;
        if (!manifest.is_index)
            break;
        if (depth == INDEX_DEPTH_LIMIT)
            return fail(error, ERROR_INVALID, "its indexes are nested more than %d deep", INDEX_DEPTH_LIMIT);
        if (!read_blob(arena, folder, &manifest.chosen, &text, error))
            return false;
    }
    list_each (layer, &manifest.layers)
        list_add(arena, &listing->layers, (struct listed_layer){blob_path(arena, layer), layer->digest, layer->size});
    return read_blob(arena, folder, &manifest.config, &listing->config, error);
}

static const char *text_at(json_object *array, size_t index)
{
    json_object *each = json_object_array_get_idx(array, index);
    return json_object_is_type(each, json_type_string) ? json_object_get_string(each) : "";
}

static bool list_docker(struct job *job, int folder, struct listing *listing, cordon_error **error)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(MANIFEST_LIMIT);
    if (!read_member(folder, "manifest.json", &text, error))
        return false;
    auto_json json_object *images = json_parse(buffer_text(&text), text.length);
    json_object *image = json_length(images) == 1 ? json_object_array_get_idx(images, 0) : NULL;
    for (size_t i = 0; i < json_length(images); i++) {
        json_object *each = json_object_array_get_idx(images, i);
        for (size_t tag = 0; tag < json_length(json_get(each, "RepoTags")); tag++)
            if (names_image(job, text_at(json_get(each, "RepoTags"), tag)))
                image = each;
    }
    if (!image && json_length(images) > 1)
        return fail_for_several(error);
    const char *config = json_get_text(image, "Config");
    if (!config)
        return fail(error, ERROR_INVALID, "its manifest.json is not that of `docker save`");
    json_object *layers = json_get(image, "Layers");
    for (size_t i = 0; i < json_length(layers); i++)
        list_add(job->arena, &listing->layers,
                 (struct listed_layer){arena_copy(job->arena, text_at(layers, i)), NULL, -1});
    return read_member(folder, config, &listing->config, error);
}

static bool unpack_listed(struct image_draft *draft, int folder, const struct listing *listing, cordon_error **error)
{
    size_t count = listing->layers.count;
    for (size_t i = 0; i < count + PARALLEL_LAYERS; i++) {
        size_t oldest = i - PARALLEL_LAYERS;
        if (i >= PARALLEL_LAYERS && draft_needs(draft, oldest) && !draft_unpack_finish(draft, oldest, error)) {
            error_prefix(error, "layer %zu", oldest + 1);
            return false;
        }
        if (i >= count || !draft_needs(draft, i))
            continue;
        const struct listed_layer *layer = &listing->layers.items[i];
        auto_close int fd = open_member(folder, layer->path, error);
        if (fd < 0 ||
            !draft_unpack_start(draft, i, &(struct layer_source){fd, layer->digest, layer->size, NULL}, error))
            return false;
    }
    return true;
}

static bool store_listed(struct job *job, int folder, const struct listing *listing, cordon_error **error)
{
    auto_draft struct image_draft draft = {0};
    struct strings diff_ids = {0};
    const char *config = buffer_text(&listing->config);
    if (!arena_check(job->arena, error) ||
        !manifest_read_config(job->arena, config, listing->config.length, listing->layers.count, &diff_ids, error) ||
        !draft_open(&draft, job, error))
        return false;
    list_each (diff_id, &diff_ids)
        if (!draft_add_layer(&draft, *diff_id, error))
            return false;
    return unpack_listed(&draft, folder, listing, error) &&
           draft_publish(&draft, config, listing->config.length, error);
}

/* An engine's archive may have both lists. Only manifest.json is sure to name the platform that the engine has. */
static bool import_listed(struct job *job, int folder, cordon_error **error)
{
    struct listing listing = {.config = BUFFER_UP_TO(IMAGE_CONFIG_LIMIT)};
    bool is_docker = faccessat(folder, "manifest.json", F_OK, 0) == 0;
    bool is_stored = (is_docker ? list_docker : list_oci)(job, folder, &listing, error) &&
                     store_listed(job, folder, &listing, error);
    buffer_free(&listing.config);
    return is_stored;
}

static bool publish_root(struct image_draft *draft, cordon_error **error)
{
    const struct draft_layer *layer = &draft->layers.items[0];
    if (layer->stored.size == 0)
        return fail(error, ERROR_INVALID, "it is empty");
    const char *config = arena_format(draft->job->arena,
                                      "{\"architecture\":\"" ARCHITECTURE "\",\"os\":\"linux\",\"config\":{},"
                                      "\"rootfs\":{\"type\":\"layers\",\"diff_ids\":[\"%s\"]}}",
                                      layer->diff_id);
    return draft_publish(draft, config, strlen(config), error);
}

static bool store_folder(struct job *job, int folder, cordon_error **error)
{
    if (holds_image_archive(folder))
        return import_listed(job, folder, error);
    auto_draft struct image_draft draft = {0};
    return draft_open(&draft, job, error) && draft_add_layer(&draft, NULL, error) &&
           draft_unpack_from(&draft, 0, IMAGE_WORDS("pack-host", job->store.path), folder, error) &&
           publish_root(&draft, error);
}

/* Any archive is first unpacked as if it were a layer, so it is read once, in order, and only by a confined process. */
static bool store_archive(struct job *job, int fd, cordon_error **error)
{
    auto_draft struct image_draft draft = {0};
    if (!draft_open(&draft, job, error) || !draft_add_layer(&draft, NULL, error) ||
        !draft_unpack_start(&draft, 0, &(struct layer_source){fd, NULL, -1, "any"}, error) ||
        !draft_unpack_finish(&draft, 0, error))
        return false;
    auto_close int files =
        openat(draft.layers.items[0].hold, LAYER_FILES, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (files < 0)
        return fail_errno(error, "cannot open a folder in %s", job->store.path);
    return holds_image_archive(files) ? import_listed(job, files, error) : publish_root(&draft, error);
}

static bool name_failure(bool is_stored, const char *subject, cordon_error **error)
{
    if (!is_stored)
        error_prefix(error, "cannot import %.200s", subject);
    return is_stored;
}

bool import_folder(struct job *job, int folder, const char *subject, cordon_error **error)
{
    return name_failure(store_folder(job, folder, error), subject, error);
}

bool import_archive(struct job *job, int fd, const char *subject, cordon_error **error)
{
    return name_failure(store_archive(job, fd, error), subject, error);
}
