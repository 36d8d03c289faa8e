/* What a registry sends: a manifest or an index, a configuration, and a challenge. */
#include "image/challenge.h"
#include "image/layout.h"
#include "image/manifest.h"
#include "tests/fuzz/fuzz.h"

/* A digest goes into URLs and paths as it is. */
static void require_digest(const char *digest)
{
    REQUIRE(strlen(digest) == 71 && strspn(digest, "sh:0123456789abcdef") == 71);
}

static void require_descriptor(const struct descriptor *descriptor, uint64_t limit)
{
    require_digest(descriptor->digest);
    REQUIRE(descriptor->size >= 0 && (uint64_t)descriptor->size <= limit);
}

static void read_config(struct arena *arena, struct parts config, size_t layer_count)
{
    auto_error cordon_error *error = NULL;
    struct strings diff_ids;
    bool ok = manifest_read_config(arena, config.bytes, config.length, layer_count, &diff_ids, &error);
    REQUIRE(ok == !error && (!ok || diff_ids.count == layer_count));
    list_each (id, &diff_ids)
        require_digest(*id);
}

FUZZ(bytes, length)
{
    auto_arena struct arena arena = {0};
    auto_error cordon_error *error = NULL;
    struct parts rest = {bytes, length};
    struct parts document = next_part(&rest);
    struct manifest manifest;
    bool ok = manifest_read(&arena, document.bytes, document.length, &manifest, &error);
    REQUIRE(ok == !error && manifest.layers.count <= IMAGE_LAYER_LIMIT);
    if (ok && manifest.is_index)
        require_descriptor(&manifest.chosen, MANIFEST_LIMIT);
    else if (ok)
        require_descriptor(&manifest.config, IMAGE_CONFIG_LIMIT);
    list_each (layer, &manifest.layers)
        require_descriptor(layer, INT64_MAX);
    read_config(&arena, next_part(&rest), manifest.layers.count);

    struct challenge challenge = challenge_parse(&arena, next_text(&arena, &rest));
    REQUIRE((challenge.scheme == CHALLENGE_BEARER) == (challenge.realm != NULL));
}
