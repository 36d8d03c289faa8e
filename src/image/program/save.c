/* Writes an image as an OCI archive. The store keeps no tars, so each layer is packed anew, and gets a new digest. */
#include "base/text.h"
#include "image/call.h"
#include "image/program/job.h"
#include "image/program/tar.h"

#include <fcntl.h>

#define MEDIA_TYPE(kind) "application/vnd.oci.image." kind

struct saving {
    struct job *job;
    struct archive *tar;
    struct strings written; /* the digests of the blobs so far */
    bool failed;            /* for want of memory */
};

static bool add_header(struct saving *saving, const char *path, uint64_t size, cordon_error **error)
{
    struct archive_entry *entry = archive_entry_new();
    if (!entry)
        return fail_no_memory(error);
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, text_ends_with(path, "/") ? AE_IFDIR | 0755 : AE_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)size);
    int status = archive_write_header(saving->tar, entry);
    archive_entry_free(entry);
    return status == ARCHIVE_OK || tar_fail(saving->tar, "cannot write the archive", error);
}

static bool add_bytes(struct saving *saving, const char *bytes, size_t length, cordon_error **error)
{
    return archive_write_data(saving->tar, bytes, length) >= 0 ||
           tar_fail(saving->tar, "cannot write the archive", error);
}

static bool add_text(struct saving *saving, const char *path, const char *text, cordon_error **error)
{
    if (!text || saving->failed)
        return fail_no_memory(error);
    return add_header(saving, path, strlen(text), error) && add_bytes(saving, text, strlen(text), error);
}

static const char *blob_path(struct saving *saving, const char *digest)
{
    return arena_format(saving->job->arena, "blobs/sha256/%s", digest + strcspn(digest, ":") + (digest[0] != '\0'));
}

static void describe(struct saving *saving, json_object *descriptor, const char *type, const char *digest,
                     uint64_t size)
{
    json_put_text(&saving->failed, descriptor, "mediaType", type);
    json_put_text(&saving->failed, descriptor, "digest", digest);
    json_put_number(&saving->failed, descriptor, "size", (int64_t)size);
}

static bool add_document(struct saving *saving, json_object *document, const char *type, json_object *descriptor,
                         cordon_error **error)
{
    char digest[DIGEST_TEXT_SIZE];
    const char *text = json_text(document);
    if (!text || !digest_of(text, strlen(text), digest)[0])
        return fail_no_memory(error);
    describe(saving, descriptor, type, digest, strlen(text));
    return add_text(saving, blob_path(saving, digest), text, error);
}

/* A tar states an entry's name and size first, so the layer passes through a file that has no name. */
static bool add_layer(struct saving *saving, const char *name, json_object *descriptor, cordon_error **error)
{
    static char block[128 * 1024];
    const struct image_store *store = &saving->job->store;
    auto_close int spool = openat(store->folder, "work", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (spool < 0)
        return fail_errno(error, "cannot make a file in %s", store->path);
    const char *files = arena_format(store->arena, "%s/layers/%s/" LAYER_FILES, store->path, name);
    struct image_call packer;
    if (!image_call_start(&packer, &(struct image_request){IMAGE_WORDS("pack", "oci", files), NULL, spool, -1},
                          error) ||
        !image_call_finish(&packer, NULL, -1, error))
        return false;
    describe(saving, descriptor, MEDIA_TYPE("layer.v1.tar"), packer.digest, packer.size);
    if (strings_contain(&saving->written, packer.digest))
        return true;
    strings_add(store->arena, &saving->written, packer.digest);
    if (!add_header(saving, blob_path(saving, packer.digest), packer.size, error))
        return false;
    for (uint64_t done = 0; done < packer.size;) {
        ssize_t count = pread(spool, block, sizeof block, (off_t)done);
        if (count <= 0)
            return fail_errno(error, "cannot read a file in %s", store->path);
        if (!add_bytes(saving, block, (size_t)count, error))
            return false;
        done += (size_t)count;
    }
    return true;
}

/* `docker load` reads manifest.json unless the engine has containerd's store. */
static bool add_docker_manifest(struct saving *saving, json_object *manifest, const char *name, cordon_error **error)
{
    bool *failed = &saving->failed;
    if (*failed)
        return fail_no_memory(error);
    auto_json json_object *list = json_object_new_array();
    json_object *image = json_put_object(failed, list, NULL);
    json_put_text(failed, image, "Config", blob_path(saving, json_get_text(json_get(manifest, "config"), "digest")));
    json_object *tags = json_put_array(failed, image, "RepoTags");
    if (!strchr(name, '@'))
        json_put_text(failed, tags, NULL, name);
    json_object *paths = json_put_array(failed, image, "Layers");
    json_object *layers = json_get(manifest, "layers");
    for (size_t i = 0; i < json_length(layers); i++)
        json_put_text(failed, paths, NULL,
                      blob_path(saving, json_get_text(json_object_array_get_idx(layers, i), "digest")));
    return add_text(saving, "manifest.json", json_text(list), error);
}

static bool add_image(struct saving *saving, const struct image_record *record, cordon_error **error)
{
    bool *failed = &saving->failed;
    auto_json json_object *config = json_parse(record->config, strlen(record->config));
    auto_json json_object *manifest = json_object_new_object();
    auto_json json_object *index = json_object_new_object();
    if (!json_object_is_type(config, json_type_object) || !manifest || !index)
        return fail(error, ERROR_INVALID, "the configuration of the image %s is damaged", record->name);
    json_object *rootfs = json_put_object(failed, config, "rootfs");
    json_put_text(failed, rootfs, "type", "layers");
    json_object *diff_ids = json_put_array(failed, rootfs, "diff_ids");
    json_put_number(failed, manifest, "schemaVersion", 2);
    json_put_text(failed, manifest, "mediaType", MEDIA_TYPE("manifest.v1+json"));
    json_object *config_descriptor = json_put_object(failed, manifest, "config");
    json_object *layers = json_put_array(failed, manifest, "layers");
    list_each (layer, &record->layers) {
        json_object *descriptor = json_put_object(failed, layers, NULL);
        if (!add_layer(saving, layer->name, descriptor, error))
            return false;
        json_put_text(failed, diff_ids, NULL, json_get_text(descriptor, "digest"));
    }

    json_put_number(failed, index, "schemaVersion", 2);
    json_object *descriptor = json_put_object(failed, json_put_array(failed, index, "manifests"), NULL);
    if (!strchr(record->name, '@'))
        json_put_text(failed, json_put_object(failed, descriptor, "annotations"), "org.opencontainers.image.ref.name",
                      record->name);
    return add_document(saving, config, MEDIA_TYPE("config.v1+json"), config_descriptor, error) &&
           add_document(saving, manifest, MEDIA_TYPE("manifest.v1+json"), descriptor, error) &&
           add_docker_manifest(saving, manifest, record->name, error) &&
           add_text(saving, "index.json", json_text(index), error);
}

bool save_image(struct job *job, int fd, cordon_error **error)
{
    struct image_record record;
    auto_close int hold = -1;
    const char *full_name = image_full_name(job->arena, job->name, error);
    if (!full_name || !image_record_hold(&job->store, full_name, &record, &hold, error))
        return false;
    if (hold < 0)
        return fail_with_hint(error, ERROR_NOT_FOUND, "`cordon image ls` lists them", "the store has no image named %s",
                              job->name);
    auto_tar_output struct tar_output output = {.fd = fd};
    if (!image_record_check_ids(job->arena, &record, &job->id_map, error) || !tar_output_open(&output, error))
        return false;
    struct saving saving = {.job = job, .tar = output.tar};
    return add_text(&saving, "oci-layout", "{\"imageLayoutVersion\":\"1.0.0\"}", error) &&
           add_header(&saving, "blobs/", 0, error) && add_header(&saving, "blobs/sha256/", 0, error) &&
           add_image(&saving, &record, error) && arena_check(job->arena, error) && tar_output_finish(&output, error);
}
