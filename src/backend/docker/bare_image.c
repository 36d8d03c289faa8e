/*
 * The image for a run that names none. It holds only the host's links in the root folder, such as /bin, because no
 * mount can make a link there, and a bind in its place would break the relative links below it.
 */
#include "backend/docker/image.h"
#include "base/fd.h"
#include "base/hash.h"
#include "base/places.h"
#include "base/text.h"
#include "storage/libarchive.h"

#include <fcntl.h>

#define ARCHIVE_LIMIT ((size_t)1 << 20)
#define IMPORT_LOCK_TIMEOUT (10 * SECOND)

static bool pack_links(const struct mounts *links, struct buffer *packed, cordon_error **error)
{
    struct libarchive tar;
    if (!libarchive_load(&tar, error))
        return false;
    char *room = buffer_reserve(packed, ARCHIVE_LIMIT);
    struct archive *archive = tar.write_new();
    struct archive_entry *entry = tar.entry_new();
    size_t used = 0;
    bool ok = room && archive && entry && tar.write_set_format_gnutar(archive) == ARCHIVE_OK &&
              tar.write_open_memory(archive, room, ARCHIVE_LIMIT, &used) == ARCHIVE_OK;
    for (size_t i = 0; ok && i < links->count; i++) {
        tar.entry_set_pathname(entry, links->items[i].target + 1);
        tar.entry_set_mode(entry, AE_IFLNK | 0777);
        tar.entry_set_symlink(entry, links->items[i].content);
        ok = tar.write_header(archive, entry) == ARCHIVE_OK;
    }
    ok = ok && tar.write_close(archive) == ARCHIVE_OK;
    tar.entry_free(entry);
    tar.write_free(archive);
    if (ok)
        buffer_advance(packed, used);
    return ok || fail(error, ERROR_SYSTEM, "cannot pack the empty image on which the host's folders are mounted");
}

void bare_image_describe(struct arena *arena, const struct plan *plan, struct image *image)
{
    const char *contents = "";
    list_each (mount, &plan->mounts) {
        if (mount->kind != MOUNT_LINK || strchr(mount->target + 1, '/'))
            continue;
        list_add(arena, &image->links, *mount);
        contents = arena_format(arena, "%s%s\n%s\n", contents, mount->target, mount->content);
    }
    image->name = arena_format(arena, "cordon-bare:%s", fingerprint(arena, contents));
}

/*
 * Saves work when many first runs start at once. Without the lock, as between two users, both import: the name goes
 * to the later of two equal images, and the collector removes the other.
 */
static int lock_imports(struct engine *engine)
{
    const char *folder = place_make_state(engine->arena, engine->address.caller, "docker", NULL);
    int fd = folder ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    fd_lock(fd, engine->cancel_fd, deadline_in(IMPORT_LOCK_TIMEOUT));
    return fd;
}

static void on_import_event(void *context, const char *line, size_t length)
{
    auto_json json_object *event = json_parse(line, length);
    const char *problem = json_get_text(event, "error");
    if (problem)
        error_set(context, ERROR_ENGINE, "cannot import cordon's bare image: %s", problem);
}

bool bare_image_import(struct engine *engine, const struct image *image, cordon_error **error)
{
    struct arena *arena = engine->arena;
    auto_close int lock = lock_imports(engine);
    (void)lock;
    auto_call struct call look = {.purpose = "look up cordon's bare image",
                                  .method = "GET",
                                  .path = arena_format(arena, "/images/%s/json", image->name)};
    if (!engine_call(engine, &look, error))
        return false;
    if (look.status != 404)
        return call_succeeded(&look, error);

    auto_buffer struct buffer packed = BUFFER_UP_TO(2 * ARCHIVE_LIMIT);
    auto_error cordon_error *problem = NULL;
    auto_call struct call import = {
        .purpose = "import cordon's bare image",
        .method = "POST",
        .path = arena_format(arena, "/images/create?fromSrc=-&repo=%s&changes=%s", url_escape(arena, image->name, ""),
                             url_escape(arena, "LABEL " BARE_IMAGE_LABEL, "")),
        .archive = &packed,
        .on_line = on_import_event,
        .context = &problem,
    };
    if (!pack_links(&image->links, &packed, error) || !engine_call(engine, &import, error) ||
        !call_succeeded(&import, error))
        return false;
    bool ok = !problem;
    error_move(error, &problem);
    return ok;
}
