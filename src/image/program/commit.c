/* Makes an image out of another and a sandbox's upper folder. */
#include "base/text.h"
#include "image/program/draft.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

/* Each layer slows every look-up, so a longer run of snapshots is merged into one layer. The base stays shared. */
#define SNAPSHOT_LAYER_LIMIT 32
/* In the configuration: how many of the top layers snapshots made. */
#define SNAPSHOT_LAYERS_KEY "cordon_snapshot_layers"

static size_t count_to_merge(size_t layers, size_t of_snapshots)
{
    if (of_snapshots >= SNAPSHOT_LAYER_LIMIT && of_snapshots <= layers)
        return of_snapshots;
    return layers >= IMAGE_LAYER_LIMIT ? SNAPSHOT_LAYER_LIMIT : 0;
}

static bool add_top_layer(struct image_draft *draft, const struct image_record *base, size_t merged, bool may_move,
                          int upper, cordon_error **error)
{
    struct job *job = draft->job;
    size_t index = draft->layers.count;
    if (!draft_add_layer(draft, NULL, error))
        return false;
    /* Moving a folder takes the right to write to it, which root inside may have given away. */
    if (may_move && merged == 0 && faccessat(upper, "upper", W_OK, 0) == 0)
        return draft_adopt(draft, index, upper, "upper", error);

    struct strings words = {0};
    strings_split(job->arena, &words, "pack overlay", " ");
    for (size_t i = base->layers.count - merged; i < base->layers.count; i++)
        list_add(job->arena, &words,
                 arena_format(job->arena, "%s/layers/%s/" LAYER_FILES, job->store.path, base->layers.items[i].name));
    list_add(job->arena, &words, arena_format(job->arena, "/proc/self/fd/%d/upper", IMAGE_FD_FOLDER));
    /* What the sandbox wrote was capped by --disk, and may hold sparse files of any size. */
    draft->size_limit = UINT64_MAX / 8;
    return arena_check(job->arena, error) && draft_unpack_from(draft, index, words.items, upper, error);
}

/* The layers' names stand in for their digests, which `image save` works out. They make the image's id its own. */
static bool publish(struct image_draft *draft, json_object *config, size_t of_snapshots, cordon_error **error)
{
    bool failed = false;
    char now[TEXT_TIME_SIZE];
    json_object_object_del(config, "history");
    json_object_object_del(config, "rootfs");
    json_put_text(&failed, config, "created", text_time_now(now, true));
    json_put_number(&failed, config, SNAPSHOT_LAYERS_KEY, (int64_t)of_snapshots);
    json_object *names = json_put_array(&failed, json_put_object(&failed, config, "rootfs"), "layers");
    list_each (layer, &draft->layers)
        json_put_text(&failed, names, NULL, layer->stored.name);
    const char *text = failed ? NULL : json_text(config);
    return text ? draft_publish(draft, text, strlen(text), error) : fail_no_memory(error);
}

bool commit_image(struct job *job, const char *record_file, const char *way, int upper, cordon_error **error)
{
    struct image_record base;
    auto_close int hold = image_store_hold(&job->store, arena_format(job->arena, "records/%s", record_file), LOCK_SH);
    if (hold < 0)
        return fail_errno(error, "cannot open the sandbox's image in %s", job->store.path);
    auto_draft struct image_draft draft = {0};
    if (!image_record_read(&job->store, hold, &base, error) || !draft_open(&draft, job, error))
        return false;
    auto_json json_object *config = json_parse(base.config, strlen(base.config));
    if (!json_object_is_type(config, json_type_object))
        return fail(error, ERROR_INVALID, "the configuration of the image %s is damaged", base.name);

    bool has_upper = !text_equal(way, "none");
    size_t of_snapshots = (size_t)json_get_number(config, SNAPSHOT_LAYERS_KEY);
    size_t merged = has_upper ? count_to_merge(base.layers.count, of_snapshots) : 0;
    for (size_t i = 0; i < base.layers.count - merged; i++)
        if (!draft_add_stored(&draft, &base.layers.items[i], error))
            return false;
    if (!has_upper)
        return draft_publish(&draft, base.config, strlen(base.config), error);
    size_t top = draft.layers.count;
    if (add_top_layer(&draft, &base, merged, text_equal(way, "move"), upper, error) &&
        publish(&draft, config, merged ? 1 : of_snapshots + 1, error))
        return true;
    /* The sandbox goes on after a failure, so it gets its folder back before the draft is removed. */
    if (top < draft.layers.count && faccessat(upper, "upper", F_OK, 0) != 0)
        renameat(draft.layers.items[top].hold, LAYER_FILES, upper, "upper");
    return false;
}
