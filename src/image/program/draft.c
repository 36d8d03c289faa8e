#include "image/program/draft.h"

#include "base/file.h"
#include "base/text.h"
#include "image/manifest.h"
#include "image/program/tar.h"
#include "image/sweep.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

/* Beside LAYER_FILES, with their size in decimal. */
#define LAYER_SIZE "size"

bool draft_open(struct image_draft *draft, struct job *job, cordon_error **error)
{
    *draft = (struct image_draft){.job = job, .work.folder = -1, .size_limit = IMAGE_SIZE_LIMIT};
    const char *chosen = caller_variable(&job->caller, IMAGE_SIZE_VARIABLE);
    if (chosen && chosen[0] && !units_parse_size(chosen, true, &draft->size_limit, error)) {
        error_prefix(error, IMAGE_SIZE_VARIABLE);
        return false;
    }
    if (draft->size_limit == 0 || draft->size_limit > UINT64_MAX / 8)
        draft->size_limit = UINT64_MAX / 8;
    return image_work_make(&draft->work, &job->store, "work/draft", error);
}

static const char *layer_name(const struct image_draft *draft, const char *key)
{
    struct job *job = draft->job;
    return arena_format(job->arena, "%s-%s", key, id_map_tag(job->arena, &job->id_map));
}

static bool add(struct image_draft *draft, struct draft_layer layer, cordon_error **error)
{
    if (draft->layers.count == IMAGE_LAYER_LIMIT) {
        close_fd(&layer.hold);
        return fail(error, ERROR_EXCEEDED, "the image has more than %d layers", IMAGE_LAYER_LIMIT);
    }
    layer.unpacker = NO_IMAGE_CALL;
    list_add(draft->job->arena, &draft->layers, layer);
    return arena_check(draft->job->arena, error);
}

bool draft_add_layer(struct image_draft *draft, const char *diff_id, cordon_error **error)
{
    struct job *job = draft->job;
    struct draft_layer layer = {.hold = -1, .is_needed = true};
    if (!diff_id)
        return add(draft, layer, error);
    if (!digest_hex(diff_id))
        return fail(error, ERROR_INVALID, "the image names a layer '%.100s', which is no SHA-256 digest", diff_id);
    layer.diff_id = arena_copy(job->arena, diff_id);
    layer.stored.name = layer_name(draft, digest_hex(diff_id));
    list_each (other, &draft->layers)
        if (other->diff_id && text_equal(other->diff_id, diff_id))
            layer.is_needed = false;
    if (layer.is_needed)
        layer.hold = image_store_hold(&job->store, arena_format(job->arena, "layers/%s", layer.stored.name), LOCK_SH);
    if (layer.hold >= 0) {
        auto_buffer struct buffer size = BUFFER_UP_TO(32);
        file_read(layer.hold, LAYER_SIZE, &size);
        layer.stored.size = strtoull(buffer_text(&size), NULL, 10);
        layer.is_needed = false;
    }
    return add(draft, layer, error);
}

bool draft_add_stored(struct image_draft *draft, const struct stored_layer *stored, cordon_error **error)
{
    return add(draft, (struct draft_layer){.stored = *stored, .hold = -1}, error);
}

bool draft_needs(const struct image_draft *draft, size_t index)
{
    return draft->layers.items[index].is_needed;
}

/* Root inside may be nobody who owns this folder, and must enter it. The draft's folder keeps others out. */
static bool make_layer_folder(struct image_draft *draft, struct draft_layer *layer, cordon_error **error)
{
    struct arena *arena = draft->job->arena;
    layer->made_at = arena_format(arena, "%s/%td", draft->work.path, layer - draft->layers.items);
    close_fd(&layer->hold);
    return image_remove_tree(layer->made_at, error) &&
           ((mkdir(layer->made_at, 0755) == 0 &&
             (layer->hold = image_store_hold(&draft->job->store, layer->made_at, LOCK_SH)) >= 0) ||
            fail_errno(error, "cannot make a folder in %s", draft->job->store.path));
}

static uint64_t room_left(const struct image_draft *draft)
{
    uint64_t left = draft->size_limit;
    list_each (layer, &draft->layers)
        if (layer->made_at)
            left -= layer->stored.size < left ? layer->stored.size : left;
    return left;
}

bool draft_unpack_start(struct image_draft *draft, size_t index, const struct layer_source *source,
                        cordon_error **error)
{
    struct job *job = draft->job;
    struct draft_layer *layer = &draft->layers.items[index];
    image_call_abandon(&layer->unpacker);
    if (source->digest && !digest_hex(source->digest))
        return fail(error, ERROR_INVALID, "the image names a layer '%.100s', which is no SHA-256 digest",
                    source->digest);
    if (!make_layer_folder(draft, layer, error))
        return false;
    if (mkdirat(layer->hold, LAYER_FILES, 0755) != 0 ||
        fchownat(layer->hold, LAYER_FILES, job->id_map.uid, job->id_map.gid, 0) != 0)
        return fail_errno(error, "cannot make a folder in %s", job->store.path);
    /* The child gets a description of its own, so that it cannot drop the lock. */
    auto_close int folder = openat(layer->hold, ".", O_PATH | O_CLOEXEC);
    const char *const *words = IMAGE_WORDS(
        "unpack", source->form ? source->form : "oci", source->digest ? source->digest : "",
        arena_format(job->arena, "%" PRId64, source->size), arena_format(job->arena, "%" PRIu64, room_left(draft)));
    return arena_check(job->arena, error) &&
           image_call_start(&layer->unpacker, &(struct image_request){words, NULL, source->fd, folder}, error);
}

static bool complete(struct image_draft *draft, struct draft_layer *layer, const char *key, uint64_t size,
                     cordon_error **error)
{
    const char *text = arena_format(draft->job->arena, "%" PRIu64 "\n", size);
    if (!file_create(layer->hold, LAYER_SIZE, text, strlen(text), 0600))
        return fail_errno(error, "cannot write to %s", draft->job->store.path);
    layer->stored = (struct stored_layer){layer_name(draft, key), size};
    layer->is_needed = false;
    return true;
}

bool draft_unpack_finish(struct image_draft *draft, size_t index, cordon_error **error)
{
    struct draft_layer *layer = &draft->layers.items[index];
    const char *found = layer->unpacker.digest;
    char limit[UNITS_TEXT_SIZE];
    if (!image_call_finish(&layer->unpacker, NULL, -1, error))
        return false;
    if (!digest_hex(found) || (layer->diff_id && !text_equal(found, layer->diff_id)))
        return fail(error, ERROR_PROTOCOL, "the layer's digest when unpacked is %s, not the %s that the image states",
                    found, layer->diff_id ? layer->diff_id : "one");
    if (layer->unpacker.size > room_left(draft))
        return fail_with_hint(error, ERROR_EXCEEDED, "if you trust it, raise " IMAGE_SIZE_VARIABLE,
                              "the image unpacks to more than the limit of %s",
                              units_format_size(limit, draft->size_limit));
    layer->diff_id = arena_copy(draft->job->arena, found);
    return complete(draft, layer, digest_hex(found), layer->unpacker.size, error);
}

bool draft_unpack_from(struct image_draft *draft, size_t index, const char *const *words, int folder,
                       cordon_error **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot make a pipe");
    auto_image_call struct image_call packer = NO_IMAGE_CALL;
    bool is_started = image_call_start(&packer, &(struct image_request){words, NULL, ends[1], folder}, error) &&
                      draft_unpack_start(draft, index, &(struct layer_source){ends[0], NULL, -1, "overlay"}, error);
    close(ends[0]);
    close(ends[1]);
    if (!is_started)
        return false;
    /* A broken pipe only says that the unpacker failed first. */
    auto_error cordon_error *pack_error = NULL;
    bool is_packed = image_call_finish(&packer, NULL, -1, &pack_error);
    if (!is_packed && pack_error->number == EPIPE)
        draft_unpack_finish(draft, index, error);
    error_move(error, &pack_error);
    return is_packed && draft_unpack_finish(draft, index, error);
}

bool draft_adopt(struct image_draft *draft, size_t index, int parent, const char *name, cordon_error **error)
{
    struct draft_layer *layer = &draft->layers.items[index];
    char key[65];
    if (!make_layer_folder(draft, layer, error))
        return false;
    if (!text_random(key, sizeof key) || renameat(parent, name, layer->hold, LAYER_FILES) != 0)
        return fail_errno(error, "cannot move the sandbox's files into %s", draft->job->store.path);
    return image_call_start(&layer->unpacker, &(struct image_request){IMAGE_WORDS("measure"), NULL, -1, layer->hold},
                            error) &&
           image_call_finish(&layer->unpacker, NULL, -1, error) &&
           complete(draft, layer, key, layer->unpacker.size, error);
}

/* If another draft has stored the same layer meanwhile, that one serves. */
static bool move_into_store(const struct image_store *store, const struct draft_layer *layer, cordon_error **error)
{
    const char *path = arena_format(store->arena, "layers/%s", layer->stored.name);
    return renameat(AT_FDCWD, layer->made_at, store->folder, path) == 0 || errno == ENOTEMPTY || errno == EEXIST ||
           fail_errno(error, "cannot write to %s", store->path);
}

bool draft_publish(struct image_draft *draft, const char *config, size_t length, cordon_error **error)
{
    struct job *job = draft->job;
    struct arena *arena = job->arena;
    auto_json json_object *parsed = length <= IMAGE_CONFIG_LIMIT ? json_parse(config, length) : NULL;
    if (!json_object_is_type(parsed, json_type_object))
        return fail(error, ERROR_INVALID, "the image's configuration is no JSON object of at most 4M");
    if (draft->layers.count == 0)
        return fail(error, ERROR_INVALID, "the image has no layers, so there is nothing to run in it");
    char id[DIGEST_TEXT_SIZE];
    struct image_record record = {
        .name = image_full_name(arena, job->name, error),
        .id = digest_of(config, length, id),
        .id_map = id_map_tag(arena, &job->id_map),
        .is_own = job->is_own,
        .is_pulled = job->is_pulled,
        .config = arena_copy_bytes(arena, config, length),
    };
    bool has_new_files = false;
    list_each (layer, &draft->layers) {
        if (layer->is_needed)
            return fail(error, ERROR_PROTOCOL, "a layer of the image is missing");
        has_new_files |= layer->made_at != NULL;
        list_add(arena, &record.layers, layer->stored);
    }
    if (!record.name || !arena_check(arena, error))
        return false;
    /* The files reach the disk before any name does, so that a power cut leaves nothing that only looks whole. */
    if (has_new_files && syncfs(draft->work.folder) != 0)
        return fail_errno(error, "cannot write to %s", job->store.path);

    auto_close int lock = image_store_lock(&job->store, IMAGE_RECORDS_LOCK, -1, error);
    if (lock < 0)
        return false;
    list_each (layer, &draft->layers)
        if (layer->made_at && !move_into_store(&job->store, layer, error))
            return false;
    return image_record_publish(&job->store, &record, error);
}

void draft_close(struct image_draft *draft)
{
    if (!draft->job)
        return;
    list_each (layer, &draft->layers) {
        image_call_abandon(&layer->unpacker);
        close_fd(&layer->hold);
    }
    auto_error cordon_error *left_to_gc = NULL;
    if (draft->work.path)
        image_remove_tree(draft->work.path, &left_to_gc);
    close_fd(&draft->work.folder);
    draft->job = NULL;
}
