#include "backend/docker/user.h"

#include "backend/docker/container.h"
#include "plan/account.h"
#include "storage/libarchive.h"

#include <sys/mman.h>

#define TABLE_LIMIT ((size_t)1 << 20)
#define BLOCK_SIZE 10240

static bool unpack_text(struct arena *arena, int fd, const char **text, cordon_error **error)
{
    struct libarchive tar;
    if (!libarchive_load(&tar, error))
        return false;
    auto_free char *bytes = malloc(TABLE_LIMIT);
    struct archive *archive = bytes ? tar.read_new() : NULL;
    if (!archive)
        return fail_no_memory(error);
    struct archive_entry *header;
    bool is_open = lseek(fd, 0, SEEK_SET) == 0 && tar.read_support_format_tar(archive) == ARCHIVE_OK &&
                   tar.read_open_fd(archive, fd, BLOCK_SIZE) == ARCHIVE_OK &&
                   tar.read_next_header(archive, &header) >= ARCHIVE_WARN;
    ssize_t length = is_open ? tar.read_data(archive, bytes, TABLE_LIMIT) : -1;
    tar.read_free(archive);
    *text = length < 0 ? NULL : arena_copy_bytes(arena, bytes, (size_t)length);
    return *text || fail(error, ERROR_PROTOCOL, "the engine sent the image's accounts in a broken archive");
}

/* An image need not have the file. */
static bool fetch_text(const struct container *container, const char *path, const char **text, cordon_error **error)
{
    struct arena *arena = container->engine->arena;
    auto_close int fd = memfd_create("accounts", MFD_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot read the image's accounts");
    auto_call struct call get = {.purpose = "read the image's accounts",
                                 .method = "GET",
                                 .path = arena_format(arena, "/containers/%s/archive?path=%s", container->name, path),
                                 .file = &(struct call_file){.fd = fd, .limit = TABLE_LIMIT}};
    return engine_call(container->engine, &get, error) &&
           (get.status == 404 || (call_succeeded(&get, error) && unpack_text(arena, fd, text, error)));
}

/* An engine shows an image's files only through a container. This one is never started. */
bool user_look_up(struct engine *engine, const struct spec *spec, const char *user, struct plan *plan,
                  cordon_error **error)
{
    struct arena *arena = engine->arena;
    struct spec bare = *spec;
    bare.layout = &(struct layout){0};
    auto_json json_object *request = spec_to_json(arena, &bare);
    if (!request)
        return fail_no_memory(error);
    struct container container = {engine, .name = arena_format(arena, CONTAINER_PREFIX "%s-accounts", spec->id)};
    const char *passwd = NULL;
    const char *group = NULL;
    bool is_read = container_create(&container, request, NULL, error) &&
                   fetch_text(&container, "/etc/passwd", &passwd, error) &&
                   fetch_text(&container, "/etc/group", &group, error);
    if (!container_remove(&container, error) || !is_read)
        return false;
    struct account account;
    if (account_find(arena, passwd, group, user, &account, NULL)) {
        plan->uid = account.uid;
        plan->gid = account.gid;
    }
    return true;
}
