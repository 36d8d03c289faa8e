#include "facts/location.h"

#include "base/path.h"
#include "base/text.h"

#include <limits.h>
#include <sys/stat.h>

#define LINK_LIMIT 40

static void give_up(struct arena *arena, struct location *location, const char *rest, int cause)
{
    location->kind = cause == ENOENT || cause == ENOTDIR ? LOCATION_MISSING : LOCATION_UNREADABLE;
    location->cause = cause;
    location->path = path_join(arena, location->path, rest + strspn(rest, "/"));
}

/* Returns what is left to follow, or NULL and errno. */
static const char *cross_link(struct arena *arena, struct location *location, const char *rest)
{
    char content[PATH_MAX];
    errno = ELOOP;
    ssize_t length = location->links.count < LINK_LIMIT ? readlink(location->path, content, sizeof content) : -1;
    if (length <= 0)
        return NULL;
    struct crossed_link link = {location->path, arena_copy_bytes(arena, content, (size_t)length)};
    list_add(arena, &location->links, link);
    location->path = content[0] == '/' ? "/" : location->folder;
    return arena_format(arena, "%s/%s", link.content, rest);
}

struct location locate(struct arena *arena, const char *base, const char *name)
{
    struct location location = {LOCATION_FOLDER, .name = path_join(arena, base, name), .path = base};
    if (name[0] == '/')
        location.path = "/";
    for (const char *rest = name + strspn(name, "/"); *rest; rest += strspn(rest, "/")) {
        if (location.kind != LOCATION_FOLDER) {
            give_up(arena, &location, rest, ENOTDIR);
            return location;
        }
        size_t length = strcspn(rest, "/");
        location.folder = location.path;
        location.path = path_join(arena, location.folder, arena_copy_bytes(arena, rest, length));
        rest += length;
        if (path_within(base, location.path) || path_within(location.folder, location.path))
            continue;

        struct stat status;
        const char *next = lstat(location.path, &status) == 0 ? rest : NULL;
        if (next && S_ISLNK(status.st_mode))
            next = cross_link(arena, &location, rest);
        else if (next && !S_ISDIR(status.st_mode))
            location.kind = S_ISREG(status.st_mode) ? LOCATION_FILE : LOCATION_SPECIAL;
        if (!next) {
            give_up(arena, &location, rest, errno);
            return location;
        }
        rest = next;
    }
    location.folder = path_parent(arena, location.path);
    return location;
}

const struct crossed_link *location_link_within(const struct location *location, const char *folder)
{
    list_each (link, &location->links)
        if (path_within(link->path, folder))
            return link;
    return NULL;
}
