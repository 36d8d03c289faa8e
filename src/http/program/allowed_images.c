#include "http/program/allowed_images.h"

#include "base/text.h"
#include "http/program/settings.h"
#include "http/program/stored.h"
#include "image/reference.h"

#include <fnmatch.h>

/* The registry is matched by itself, or "python:*" would let in the host of "python:5000/x". */
static bool matches(struct arena *arena, const char *glob, const struct reference *image, const char *version)
{
    if (text_equal(glob, "*"))
        return true;
    const char *first = arena_copy_bytes(arena, glob, strcspn(glob, "/"));
    bool has_host = strchr(glob, '/') && (strpbrk(first, ".:") || text_equal(first, "localhost"));
    const char *rest = has_host ? strchr(glob, '/') + 1 : glob;
    if (fnmatch(has_host ? first : DEFAULT_REGISTRY, image->registry, 0) != 0)
        return false;
    if (text_equal(image->registry, DEFAULT_REGISTRY) && !strchr(rest, '/'))
        rest = arena_format(arena, "library/%s", rest);
    return fnmatch(rest, image->path, 0) == 0 ||
           fnmatch(rest, arena_format(arena, "%s%s", image->path, version), 0) == 0;
}

static bool is_same(struct arena *arena, const char *text, const struct reference *image)
{
    struct reference other;
    return reference_parse(arena, text, &other, NULL) && text_equal(other.registry, image->registry) &&
           text_equal(other.path, image->path) && text_equal(other.version, image->version);
}

bool image_is_allowed(const char *image, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct reference reference;
    if (!reference_parse(&arena, image, &reference, error))
        return false;
    /* An engine also finds an image by the first digits of its id. */
    if (strcasestr(image, STORED_IMAGE_PREFIX) || text_after(image, "docker:") || strstr(image, "sha256:") == image ||
        !image[strspn(image, "0123456789abcdef")])
        return fail_with_hint(error, ERROR_DENIED, "name an image as [REGISTRY/]NAME:TAG, or use from_template",
                              "'%s' names a snapshot, an id or a source, which a request may not", image);
    const char *version = arena_format(&arena, "%c%s", strchr(image, '@') ? '@' : ':', reference.version);
    bool is_listed = false;
    list_each (template, &settings.templates)
        is_listed |= is_same(&arena, template->image, &reference);
    list_each (glob, &settings.images)
        is_listed |= matches(&arena, *glob, &reference, version);
    return arena_check(&arena, error) &&
           (is_listed || fail_with_hint(error, ERROR_DENIED, "the operator can add it with --allow-image",
                                        "the image '%s' is not on the operator's list", image));
}
