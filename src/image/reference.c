#include "image/reference.h"

#include "base/text.h"

#define REFERENCE_LIMIT 512
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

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
