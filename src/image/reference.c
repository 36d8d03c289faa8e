#include "image/reference.h"

#include "base/text.h"

#define REFERENCE_LIMIT 512
#define TAG_LIMIT 128
#define LOWER_CASE_OR_DIGIT "abcdefghijklmnopqrstuvwxyz0123456789"
#define ALPHANUMERIC LOWER_CASE_OR_DIGIT "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* Only what could change the meaning of a request is checked here. The engine knows the whole grammar. */
static bool is_plausible(const char *text)
{
    size_t length = strlen(text);
    return length > 0 && length <= REFERENCE_LIMIT && strspn(text, ALPHANUMERIC "._-/:@+[]") == length &&
           strchr(ALPHANUMERIC "[", text[0]) && !strchr(":@/", text[length - 1]) && !strstr(text, "/.") &&
           !strstr(text, "//") && !strstr(text, ":@");
}

bool reference_parse(struct arena *arena, const char *text, struct reference *reference, cordon_error **error)
{
    if (!is_plausible(text))
        return fail_with_hint(error, ERROR_INVALID, "write it as [REGISTRY/]NAME[:TAG][@DIGEST]",
                              "\"%s\" is not the name of an image", text);

    const char *digest = strchr(text, '@');
    const char *name = arena_copy_bytes(arena, text, strcspn(text, "@"));
    const char *last_slash = strrchr(name, '/');
    const char *tag = strchr(last_slash ? last_slash : name, ':');
    reference->repository = tag ? arena_copy_bytes(arena, name, (size_t)(tag - name)) : name;
    reference->version = digest ? digest + 1 : tag ? tag + 1 : "latest";

    const char *first = arena_copy_bytes(arena, name, strcspn(name, "/"));
    bool is_host = last_slash && (strpbrk(first, ".:") || text_equal(first, "localhost"));
    reference->registry = is_host && !text_equal(first, "index." DEFAULT_REGISTRY) ? first : DEFAULT_REGISTRY;

    bool is_default = text_equal(reference->registry, DEFAULT_REGISTRY);
    const char *path = is_host && !arena->failed ? reference->repository + strlen(first) + 1 : reference->repository;
    reference->host = is_default ? "registry-1." DEFAULT_REGISTRY : first;
    reference->path = is_default && !strchr(path, '/') ? arena_format(arena, "library/%s", path) : path;
    return arena_check(arena, error);
}

/* Words, joined by one slash, one dot, one or two underscores, or any number of hyphens. */
static bool is_portable_path(const char *path)
{
    for (size_t word; (word = strspn(path, LOWER_CASE_OR_DIGIT)) > 0;) {
        path += word;
        if (!path[0])
            return true;
        path += text_after(path, "__") ? 2 : strchr("/._", path[0]) ? 1 : strspn(path, "-");
    }
    return false;
}

bool reference_check_portable(const char *text, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct reference reference;
    if (!reference_parse(&arena, text, &reference, error))
        return false;
    const char *tag = reference.version;
    size_t length = strspn(tag, ALPHANUMERIC "._-");
    if (!is_portable_path(reference.path))
        return fail_with_hint(error, ERROR_INVALID, "use lower-case letters and digits, joined by . _ - or /",
                              "Docker and Podman would refuse the name '%s'", text);
    return (!tag[length] && length <= TAG_LIMIT && !strchr(".-", tag[0])) ||
           fail_with_hint(error, ERROR_INVALID,
                          "a tag has at most 128 letters, digits and . _ -, and starts with neither . nor -",
                          "Docker and Podman would refuse the tag of '%s'", text);
}
