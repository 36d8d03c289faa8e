#include "backend/kubernetes/pod_image.h"

#include "backend/link_files.h"

#include <limits.h>
#include <string.h>

/* An image need not have the file. */
static bool read_text(struct arena *arena, struct link *link, const char *path, const char **text, cordon_error **error)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(LINK_FILE_LIMIT);
    auto_error cordon_error *cause = NULL;
    *text = link_read_file(link, path, &content, &cause) ? arena_copy(arena, buffer_text(&content)) : NULL;
    if (*text || cordon_error_errno(cause) == ENOENT)
        return true;
    error_move(error, &cause);
    return false;
}

static unsigned long id_after(const char *status, const char *key)
{
    const char *line = status ? strstr(status, key) : NULL;
    return line ? strtoul(line + strlen(key), NULL, 10) : 0;
}

bool pod_image_inspect(struct arena *arena, struct link *link, const char *user, struct image_config *image,
                       struct account *account, cordon_error **error)
{
    const char *status = NULL;
    const char *passwd = NULL;
    const char *group = NULL;
    auto_buffer struct buffer directory = BUFFER_UP_TO(PATH_MAX);
    mode_t mode = 0;
    if (!read_text(arena, link, "/proc/self/status", &status, error) ||
        !read_text(arena, link, "/etc/passwd", &passwd, error) ||
        !read_text(arena, link, "/etc/group", &group, error) ||
        !link_file_inspect(link, "/proc/self/cwd", false, &mode, &directory, error))
        return false;
    image->directory = arena_copy(arena, buffer_text(&directory));
    unsigned long uid = id_after(status, "\nUid:");
    unsigned long gid = id_after(status, "\nGid:");
    if (uid || gid) {
        /* A group that is named would leave out the account's others. */
        image->user = arena_format(arena, "%lu", uid);
        if (!account_find(arena, passwd, group, image->user, account, NULL) || account->gid != gid)
            image->user = arena_format(arena, "%lu:%lu", uid, gid);
    }
    return account_find(arena, passwd, group,
                        user          ? user
                        : image->user ? image->user
                                      : "0",
                        account, error) &&
           arena_check(arena, error);
}
