/* Files that another mount would cover never leave this machine: an empty mount point is packed in their place. */
#include "storage/upload.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "storage/git_index.h"
#include "storage/libarchive.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>

#define CHUNK ((size_t)64 << 10)

struct packer {
    struct upload *upload;
    struct libarchive tar;
    struct archive *archive;
    struct archive_entry *header;
    struct upload_part *part;
    int root;
    cordon_error **error;
};

/* The outermost bind that shows the same files at the mount's place. */
static const struct mount *outermost(const struct upload *upload, const struct mount *mount)
{
    const struct mount *around = NULL;
    list_each (other, upload->mounts)
        if (other != mount && path_within(mount->target, other->target))
            around = other;
    if (!around || around->kind != MOUNT_BIND || mount->kind != MOUNT_BIND)
        return mount;
    const char *rest = path_below(mount->source, around->source);
    return rest && text_equal(rest, path_below(mount->target, around->target)) ? outermost(upload, around) : mount;
}

const char *upload_locate(const struct upload *upload, const struct mount *bind)
{
    const struct mount *outer = outermost(upload, bind);
    list_each (part, &upload->parts)
        if (part->mount == outer)
            return arena_format(upload->arena, "%zu/%s", (size_t)(part - upload->parts.items),
                                path_below(bind->source, part->folder));
    return "";
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct sent_file *)a)->path, ((const struct sent_file *)b)->path);
}

void manifest_sort(struct manifest *manifest)
{
    if (manifest->count)
        qsort(manifest->items, manifest->count, sizeof *manifest->items, by_path);
}

struct sent_file *manifest_find(const struct manifest *manifest, const char *path)
{
    const struct sent_file key = {.path = path};
    return manifest->count ? bsearch(&key, manifest->items, manifest->count, sizeof key, by_path) : NULL;
}

static bool is_covered(const struct packer *packer, const char *path)
{
    const struct mount *own = packer->part->mount;
    if (packer->part->only || !path[0])
        return false;
    list_each (mount, packer->upload->mounts) {
        const char *rest = path_below(mount->target, own->target);
        if (rest && text_equal(rest, path))
            return outermost(packer->upload, mount) != own;
    }
    return false;
}

static bool fail_packing(struct packer *packer, const char *path)
{
    const char *cause = packer->tar.error_string(packer->archive);
    return fail(packer->error, ERROR_SYSTEM, "cannot pack %s/%s for upload: %s", packer->part->folder, path,
                cause ? cause : "it changed while it was read");
}

static bool put_header(struct packer *packer, const char *path, const struct stat *status, const char *link)
{
    const struct libarchive *tar = &packer->tar;
    const struct upload *upload = packer->upload;
    auto_arena struct arena arena = {0};
    bool is_own = (upload->caller_is_root_inside || upload->plan->has_root_inside) && status->st_uid == geteuid();
    bool is_account = upload->plan->has_root_inside;
    struct archive_entry *header = tar->entry_clear(packer->header);
    tar->entry_set_pathname(header, arena_format(&arena, "%zu/%s", (size_t)(packer->part - upload->parts.items), path));
    tar->entry_set_mode(header, status->st_mode & (S_IFMT | ENTRY_PERMISSIONS));
    tar->entry_set_size(header, S_ISREG(status->st_mode) ? status->st_size : 0);
    tar->entry_set_uid(header, !is_own ? status->st_uid : is_account ? upload->plan->uid : 0);
    tar->entry_set_gid(header, !is_own ? status->st_gid : is_account ? upload->plan->gid : 0);
    tar->entry_set_mtime(header, status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    if (S_ISLNK(status->st_mode))
        tar->entry_set_symlink(header, link);
    return (!arena.failed && tar->write_header(packer->archive, header) >= ARCHIVE_WARN) || fail_packing(packer, path);
}

static bool put_content(struct packer *packer, int fd, struct sent_file *sent)
{
    auto_free char *chunk = malloc(CHUNK);
    for (uint64_t left = sent->entry.size; left > 0;) {
        ssize_t count = chunk ? read(fd, chunk, left < CHUNK ? left : CHUNK) : -1;
        if (count <= 0 || packer->tar.write_data(packer->archive, chunk, (size_t)count) != count)
            return fail_packing(packer, sent->path);
        sent->digest = hash_add(sent->digest, chunk, (size_t)count);
        left -= (uint64_t)count;
    }
    return true;
}

/* Adds a folder's entries to pending. An entry that the caller cannot read is packed empty and unreadable. */
static bool put_entry(struct packer *packer, const char *path, struct strings *pending)
{
    struct arena *arena = packer->upload->arena;
    struct upload_part *part = packer->part;
    struct stat status;
    auto_close int place = entry_open(packer->root, path, O_PATH | O_NOFOLLOW);
    if (place < 0 && !path[0] && errno == EACCES)
        place = fcntl(packer->root, F_DUPFD_CLOEXEC, 0);
    if (place < 0 || fstat(place, &status) != 0)
        return errno == ENOENT || errno == EACCES || fail_errno(packer->error, "cannot read %s/%s", part->folder, path);

    struct strings names = {0};
    auto_buffer struct buffer link = BUFFER_UP_TO(PATH_MAX);
    auto_close int fd = -1;
    bool is_whole = !is_covered(packer, path);
    if (is_whole && S_ISREG(status.st_mode))
        is_whole = (fd = entry_open(packer->root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY)) >= 0;
    else if (is_whole && S_ISDIR(status.st_mode))
        is_whole = entry_list(arena, packer->root, path, &names);
    else if (is_whole)
        is_whole = S_ISLNK(status.st_mode) && entry_content(packer->root, path, status.st_mode, &link);
    if (!is_whole) {
        list_add(arena, &part->withheld, path);
        status.st_size = 0;
        /* runc gives a tmpfs the mode of its mount point. */
        if (!is_covered(packer, path))
            status.st_mode &= S_ISDIR(status.st_mode) ? S_IFMT | 0111 : S_IFMT;
        return (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) || put_header(packer, path, &status, NULL);
    }
    list_each (name, &names)
        list_add(arena, pending, entry_path(arena, path, *name));
    struct sent_file sent = {path, entry_of(&status), .digest = hash_add(HASH_START, link.bytes, link.length)};
    if (text_equal(path_name(path), path_name(GIT_INDEX)))
        sent.index_digest = git_index_digest(packer->root, path, &sent.entry);
    if (!put_header(packer, path, &status, buffer_text(&link)) || (fd >= 0 && !put_content(packer, fd, &sent)))
        return false;
    if (path[0])
        list_add(arena, &part->manifest, sent);
    return true;
}

static bool put_part(struct packer *packer)
{
    struct upload_part *part = packer->part;
    struct upload *upload = packer->upload;
    auto_close int root = packer->root = open(part->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return fail_errno(packer->error, "cannot read %s", part->folder);
    struct strings pending = {0};
    list_add(upload->arena, &pending, part->only ? part->only : "");
    while (pending.count > 0) {
        if (fd_wait(upload->cancel_fd, POLLIN, -1, 0))
            return fail(packer->error, ERROR_CANCELLED, "cancelled while packing %s", part->folder);
        if (!put_entry(packer, pending.items[--pending.count], &pending) || !arena_check(upload->arena, packer->error))
            return false;
    }
    manifest_sort(&part->manifest);
    return true;
}

static bool pack(struct upload *upload, int fd, cordon_error **error)
{
    struct packer packer = {.upload = upload, .error = error};
    const struct libarchive *tar = &packer.tar;
    if (!libarchive_load(&packer.tar, error))
        return false;
    packer.archive = tar->write_new();
    packer.header = tar->entry_new();
    /* Only pax keeps fractions of a second, which make compares. Names stay bytes, whatever the locale. */
    bool ok = packer.archive && packer.header && tar->write_set_format_pax(packer.archive) == ARCHIVE_OK &&
              tar->write_set_options(packer.archive, "hdrcharset=BINARY") == ARCHIVE_OK &&
              tar->write_open_fd(packer.archive, fd) == ARCHIVE_OK;
    for (size_t i = 0; ok && i < upload->parts.count; i++) {
        packer.part = &upload->parts.items[i];
        ok = put_part(&packer);
    }
    ok = ok && tar->write_close(packer.archive) == ARCHIVE_OK;
    tar->entry_free(packer.header);
    tar->write_free(packer.archive);
    return ok || fail_errno(error, "cannot pack the files for upload");
}

static bool find_parts(struct upload *upload, cordon_error **error)
{
    list_each (mount, upload->mounts) {
        struct stat status;
        if (mount->kind != MOUNT_BIND || outermost(upload, mount) != mount)
            continue;
        if (stat(mount->source, &status) != 0)
            return fail_errno(error, "cannot read %s", mount->source);
        if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
            return fail_with_hint(error, ERROR_UNSUPPORTED, "leave it out, or run the sandbox on this machine",
                                  "%s is neither a file nor a folder, so a remote sandbox cannot have it",
                                  mount->source);
        struct upload_part part = {.mount = mount, .folder = mount->source};
        if (S_ISREG(status.st_mode))
            part = (struct upload_part){mount, path_parent(upload->arena, mount->source),
                                        .only = path_name(mount->source)};
        list_add(upload->arena, &upload->parts, part);
    }
    return true;
}

int upload_open_spool(const struct upload *upload, cordon_error **error)
{
    char path[PATH_MAX];
    int fd = text_format(path, sizeof path, "%s/spool-XXXXXX", upload->spool_folder) ? mkostemp(path, O_CLOEXEC) : -1;
    if (fd < 0)
        error_set_errno(error, "cannot make a file in %s", upload->spool_folder);
    else
        unlink(path);
    return fd;
}

int upload_pack(struct upload *upload, cordon_error **error)
{
    auto_close int fd = upload_open_spool(upload, error);
    return fd >= 0 && find_parts(upload, error) && pack(upload, fd, error) ? take_fd(&fd) : -1;
}

void upload_free(struct upload *upload)
{
    list_each (part, &upload->parts)
        arena_free(&part->manifest_arena);
}
