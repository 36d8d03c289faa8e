#include "facts/layers.h"

#include "base/file.h"
#include "base/path.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define LAYER_FILE_LIMIT ((size_t)1 << 20)
#define LINK_LIMIT 16

static bool is_opaque(const char *folder)
{
    char value = 0;
    return lgetxattr(folder, "user.overlay.opaque", &value, 1) == 1 && value == 'y';
}

/*
 * Replaces a folder's places in the layers, highest first, with those of the name in it. Only folders merge, so
 * anything else has one place. Returns the mode of the highest, or 0 if there is none.
 */
static mode_t descend(struct arena *arena, struct strings *places, const char *name)
{
    struct strings below = {0};
    mode_t mode = 0;
    list_each (place, places) {
        const char *path = path_join(arena, *place, name);
        struct stat status;
        if (lstat(path, &status) != 0)
            continue;
        if (mode && !S_ISDIR(status.st_mode))
            break;
        mode = mode ? mode : status.st_mode;
        list_add(arena, &below, path);
        if (!S_ISDIR(status.st_mode) || is_opaque(path))
            break;
    }
    *places = below;
    return below.count ? mode : 0;
}

/* The host's path of the regular file at a normal path, or NULL. If a link is in the way, *next is where it leads. */
static const char *find(struct arena *arena, const struct strings *layers, const char *path, const char **next)
{
    struct strings places = {0};
    for (size_t i = layers->count; i-- > 0;)
        list_add(arena, &places, layers->items[i]);
    for (const char *rest = path; *rest;) {
        const char *name = rest + 1;
        rest = name + strcspn(name, "/");
        mode_t mode = descend(arena, &places, arena_copy_bytes(arena, name, (size_t)(rest - name)));
        if (S_ISLNK(mode)) {
            char content[PATH_MAX];
            ssize_t length = readlink(places.items[0], content, sizeof content);
            const char *folder = arena_copy_bytes(arena, path, (size_t)(name - path));
            if (length > 0)
                *next = path_join(arena, folder, arena_format(arena, "%.*s%s", (int)length, content, rest));
        }
        if (!S_ISDIR(mode))
            return S_ISREG(mode) && !*rest ? places.items[0] : NULL;
    }
    return NULL;
}

const char *layers_read(struct arena *arena, const struct strings *layers, const char *path)
{
    auto_arena struct arena scratch = {0};
    const char *file = NULL;
    for (unsigned links = 0; path && links <= LINK_LIMIT; links++) {
        const char *next = NULL;
        file = find(&scratch, layers, path, &next);
        path = next;
    }
    auto_buffer struct buffer content = BUFFER_UP_TO(LAYER_FILE_LIMIT);
    arena->failed |= scratch.failed;
    return file && !scratch.failed && file_read(AT_FDCWD, file, &content) ? arena_copy(arena, buffer_text(&content))
                                                                          : NULL;
}
