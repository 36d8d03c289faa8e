#include "image/manifest.h"

#include "base/json.h"
#include "base/text.h"
#include "image/layout.h"

/* The variants are those that every such machine runs. */
#if defined(__x86_64__)
#define ARCHITECTURE "amd64"
#define KERNEL_ARCHITECTURE "x86_64"
#define BASE_VARIANT "v1"
#elif defined(__aarch64__)
#define ARCHITECTURE "arm64"
#define KERNEL_ARCHITECTURE "aarch64"
#define BASE_VARIANT "v8"
#else
#error "name this architecture as OCI does"
#endif

#define PLATFORM "linux/" ARCHITECTURE
#define PLATFORM_HINT "use an image that was built for " PLATFORM
#define PLATFORMS_SHOWN 12

const char *digest_hex(const char *text)
{
    const char *hex = text ? text_after(text, "sha256:") : NULL;
    return hex && strspn(hex, "0123456789abcdef") == 64 && !hex[64] ? hex : NULL;
}

static const char *text_or_empty(json_object *object, const char *key)
{
    const char *text = json_get_text(object, key);
    return text ? text : "";
}

static bool read_descriptor(struct arena *arena, json_object *object, const char *subject,
                            struct descriptor *descriptor, cordon_error **error)
{
    const char *digest = text_or_empty(object, "digest");
    if (!digest_hex(digest))
        return fail(error, ERROR_PROTOCOL, "the digest of %s is not a SHA-256 digest: \"%.140s\"", subject, digest);
    *descriptor = (struct descriptor){arena_copy(arena, digest), json_get_number(object, "size")};
    if (!json_object_is_type(json_get(object, "size"), json_type_int) || descriptor->size < 0)
        return fail(error, ERROR_PROTOCOL, "the size of %s is missing or malformed", subject);
    return arena_check(arena, error);
}

static bool is_this_platform(json_object *platform)
{
    const char *architecture = text_or_empty(platform, "architecture");
    return text_equal(text_or_empty(platform, "os"), "linux") &&
           (text_equal(architecture, ARCHITECTURE) || text_equal(architecture, KERNEL_ARCHITECTURE));
}

static const char *platform_name(struct arena *arena, json_object *platform)
{
    const char *variant = text_or_empty(platform, "variant");
    return arena_format(arena, "%.20s/%.20s%s%.20s", text_or_empty(platform, "os"),
                        text_or_empty(platform, "architecture"), variant[0] ? "/" : "", variant);
}

/* Higher is better, and 0 does not fit. An entry with no platform is judged later, by its configuration. */
static int fitness(json_object *entry)
{
    json_object *platform = json_get(entry, "platform");
    if (!platform)
        return json_get(entry, "artifactType") ? 0 : 1;
    if (!is_this_platform(platform))
        return 0;
    const char *variant = text_or_empty(platform, "variant");
    return !variant[0] || text_equal(variant, BASE_VARIANT) ? 3 : 2;
}

static bool fail_no_platform(struct arena *arena, json_object *entries, cordon_error **error)
{
    struct strings names = {0};
    for (size_t i = 0; i < json_length(entries) && names.count < PLATFORMS_SHOWN; i++) {
        json_object *platform = json_get(json_object_array_get_idx(entries, i), "platform");
        /* Attestations claim the platform unknown/unknown. */
        if (platform && !text_equal(text_or_empty(platform, "os"), "unknown"))
            strings_add_once(arena, &names, platform_name(arena, platform));
    }
    const char *list = "";
    list_each (name, &names)
        list = arena_format(arena, "%s%s%s", list, list[0] ? ", " : ", only for ", *name);
    return fail_with_hint(error, ERROR_UNSUPPORTED, PLATFORM_HINT, "its index has no image for " PLATFORM "%s", list);
}

static bool read_index(struct arena *arena, json_object *entries, struct manifest *manifest, cordon_error **error)
{
    json_object *best = NULL;
    int best_fitness = 0;
    for (size_t i = 0; i < json_length(entries); i++) {
        json_object *entry = json_object_array_get_idx(entries, i);
        if (fitness(entry) > best_fitness) {
            best = entry;
            best_fitness = fitness(entry);
        }
    }
    if (best_fitness == 0)
        return fail_no_platform(arena, entries, error);
    manifest->is_index = true;
    return read_descriptor(arena, best, "a manifest", &manifest->chosen, error) &&
           ((uint64_t)manifest->chosen.size <= MANIFEST_LIMIT ||
            fail(error, ERROR_PROTOCOL, "its manifest is over %zu MiB", MANIFEST_LIMIT >> 20));
}

static bool read_layers(struct arena *arena, json_object *layers, struct manifest *manifest, cordon_error **error)
{
    if (json_length(layers) > IMAGE_LAYER_LIMIT)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "squash the image's layers",
                              "it has %zu layers, and the limit is %d", json_length(layers), IMAGE_LAYER_LIMIT);
    for (size_t i = 0; i < json_length(layers); i++) {
        json_object *layer = json_object_array_get_idx(layers, i);
        if (text_ends_with(text_or_empty(layer, "mediaType"), "+encrypted"))
            return fail_with_hint(error, ERROR_UNSUPPORTED, "decrypt it with skopeo, and import the result",
                                  "its layers are encrypted");
        struct descriptor descriptor;
        if (!read_descriptor(arena, layer, "a layer", &descriptor, error))
            return false;
        list_add(arena, &manifest->layers, descriptor);
    }
    return arena_check(arena, error);
}

/* Old registries label a configuration as plain bytes. */
static bool is_config_type(const char *type)
{
    return !type[0] || text_equal(type, "application/vnd.oci.image.config.v1+json") ||
           text_equal(type, "application/vnd.docker.container.image.v1+json") ||
           text_equal(type, "application/octet-stream");
}

bool manifest_read(struct arena *arena, const char *bytes, size_t length, struct manifest *manifest,
                   cordon_error **error)
{
    *manifest = (struct manifest){0};
    auto_json json_object *document = json_parse(bytes, length);
    if (json_get_number(document, "schemaVersion") == 1)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "push the image again with a current Docker or Podman",
                              "its manifest has the obsolete schema 1");
    json_object *entries = json_get(document, "manifests");
    json_object *config = json_get(document, "config");
    /* A document that is both could be one image to a scanner and another here. */
    if (json_get_number(document, "schemaVersion") != 2 || !entries == !config)
        return fail(error, ERROR_PROTOCOL, "its manifest is malformed");
    if (entries)
        return read_index(arena, entries, manifest, error);

    const char *type = text_or_empty(config, "mediaType");
    if (!is_config_type(type))
        return fail(error, ERROR_UNSUPPORTED, "it is not a container image, but of the type %.100s", type);
    if (!read_descriptor(arena, config, "the configuration", &manifest->config, error))
        return false;
    if ((uint64_t)manifest->config.size > IMAGE_CONFIG_LIMIT)
        return fail(error, ERROR_PROTOCOL, "its configuration is over %zu MiB", IMAGE_CONFIG_LIMIT >> 20);
    return read_layers(arena, json_get(document, "layers"), manifest, error);
}

bool manifest_read_config(struct arena *arena, const char *bytes, size_t length, size_t layer_count,
                          struct strings *diff_ids, cordon_error **error)
{
    *diff_ids = (struct strings){0};
    auto_json json_object *config = json_parse(bytes, length);
    if (!json_object_is_type(config, json_type_object))
        return fail(error, ERROR_PROTOCOL, "its configuration is not a JSON object");
    /* Docker runs an image that states no architecture, and some builders make them. */
    if (text_or_empty(config, "architecture")[0] && !is_this_platform(config))
        return fail_with_hint(error, ERROR_UNSUPPORTED, PLATFORM_HINT, "it is for %s, and this machine is " PLATFORM,
                              platform_name(arena, config));
    json_object *ids = json_get(json_get(config, "rootfs"), "diff_ids");
    if (json_length(ids) != layer_count)
        return fail(error, ERROR_PROTOCOL, "its manifest lists %zu layers, and its configuration %zu", layer_count,
                    json_length(ids));
    for (size_t i = 0; i < layer_count; i++) {
        json_object *id = json_object_array_get_idx(ids, i);
        if (!json_object_is_type(id, json_type_string) || !digest_hex(json_object_get_string(id)))
            return fail(error, ERROR_PROTOCOL, "its configuration has no SHA-256 digest for layer %zu", i + 1);
        strings_add(arena, diff_ids, json_object_get_string(id));
    }
    return arena_check(arena, error);
}
