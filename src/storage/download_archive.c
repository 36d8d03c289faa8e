#include "storage/download_archive.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "storage/git_index.h"

#include <fcntl.h>
#include <limits.h>
#include <locale.h>

#define CHUNK ((size_t)1 << 20)

static bool fail_archive(struct download *download, const char *cause)
{
    cause = cause ? cause : download->tar.error_string(download->archive);
    return fail(download->error, ERROR_PROTOCOL, "the sandbox's archive is unsound: %s",
                cause ? cause : "it breaks off");
}

/* A name in the archive starts with the part's number. NULL if the rest is not a plain path. */
static const char *path_in_part(struct arena *arena, const char *name)
{
    struct strings parts = {0};
    if (!name || name[0] == '/' || strlen(name) >= PATH_MAX)
        return NULL;
    strings_split(arena, &parts, name, "/");
    const char *path = "";
    for (size_t i = 0; i < parts.count; i++) {
        if (text_equal(parts.items[i], ".") || text_equal(parts.items[i], ".."))
            return NULL;
        path = i ? entry_path(arena, path, parts.items[i]) : path;
    }
    return path;
}

/* As with mounts, the innermost path decides: --write can open a path inside a protected folder. */
static bool is_opened_below(const struct download *download, const char *protected, const char *path)
{
    list_each (opened, &download->writable)
        if (entry_within(*opened, protected) && !text_equal(*opened, protected) &&
            (!path || entry_within(path, *opened)))
            return true;
    return false;
}

static bool may_change(const struct download *download, const struct change *change)
{
    bool is_writable = false;
    list_each (path, &download->writable)
        is_writable |= entry_within(change->path, *path);
    list_each (path, &download->protected) {
        is_writable &= S_ISDIR(change->mode) || !entry_within(*path, change->path);
        is_writable &= !entry_within(change->path, *path) || is_opened_below(download, *path, change->path);
    }
    return is_writable;
}

static bool is_withheld(const struct upload_part *part, const char *path)
{
    list_each (withheld, &part->withheld)
        if (entry_within(path, *withheld))
            return true;
    return false;
}

/* Opens the folder that is to hold path, making each one on the way, through no link. */
static int make_parent(struct download *download, const char *path, const char **name)
{
    auto_close int folder = entry_open(download->application.files, "", O_PATH | O_DIRECTORY);
    for (const char *slash; folder >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        auto_free char *step = strndup(path, (size_t)(slash - path));
        auto_close int above = take_fd(&folder);
        if (step && (mkdirat(above, step, 0700) == 0 || errno == EEXIST))
            folder = entry_open(above, step, O_PATH | O_DIRECTORY);
    }
    *name = path;
    return take_fd(&folder);
}

static ssize_t read_chunk(struct download *download, uint64_t *digest)
{
    size_t length = 0;
    ssize_t count = 0;
    while (length < CHUNK &&
           (count = download->tar.read_data(download->archive, download->chunk + length, CHUNK - length)) > 0)
        length += (size_t)count;
    *digest = hash_add(*digest, download->chunk, length);
    return count < 0 ? -1 : (ssize_t)length;
}

static struct timespec time_of(const struct download *download, struct archive_entry *header)
{
    return (struct timespec){download->tar.entry_mtime(header), download->tar.entry_mtime_nsec(header)};
}

/* Only a later time counts, since an engine or a file system may round times down. */
static void note_touch(struct download *download, struct sent_file *sent, struct timespec time)
{
    int64_t seconds = sent->entry.modified / SECOND;
    if (time.tv_sec > 0 &&
        (time.tv_sec > seconds || (time.tv_sec == seconds && time.tv_nsec > sent->entry.modified % SECOND)))
        list_add(download->arena, &download->touches, (struct touch){sent, time});
}

/* same is the uploaded file, if its mode and size match. An unchanged file that fits in one chunk is never written. */
static bool unpack_file(struct download *download, struct archive_entry *header, const char *path,
                        const struct sent_file *same, uint64_t *digest)
{
    ssize_t length = read_chunk(download, digest);
    if (length >= 0 && (size_t)length < CHUNK && same && same->digest == *digest)
        return true;
    const char *name;
    auto_close int parent = make_parent(download, path, &name);
    auto_close int fd = parent < 0 ? -1 : openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    for (; fd >= 0 && length > 0; length = read_chunk(download, digest))
        if (!fd_write_all(fd, download->chunk, (size_t)length))
            close_fd(&fd);
    if (fd < 0 || futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, time_of(download, header)}) != 0)
        return fail_errno(download->error, "cannot unpack %s", path);
    if (same && same->digest == *digest)
        unlinkat(parent, name, 0);
    return length == 0 || fail_archive(download, NULL);
}

/* A hard link comes back as a copy: of the file that was unpacked, or else of the one that was uploaded. */
static bool unpack_hard_link(struct download *download, const char *original, struct change *change)
{
    struct entry unpacked;
    const char *name;
    if (!original || !entry_read(download->application.files, original, &unpacked))
        return fail_archive(download, "a hard link leads nowhere");
    const struct sent_file *sent = manifest_find(&download->part->manifest, original);
    mode_t source = unpacked.mode ? unpacked.mode : sent ? sent->entry.mode : 0;
    if (!S_ISREG(source) && !S_ISLNK(source))
        return fail_archive(download, "a hard link leads to no file");
    struct entry local;
    if (!unpacked.mode && entry_read(download->application.workspace, original, &local) && local.mode &&
        !entry_equal(&local, &sent->entry))
        log_warning(download->log,
                    "%s was a hard link to %s, which has changed here meanwhile; it comes back as a copy of the "
                    "changed file, and not as the sandbox had it",
                    change->path, original);
    change->mode = (source & S_IFMT) | (change->mode & ENTRY_PERMISSIONS);
    auto_close int parent = make_parent(download, change->path, &name);
    int from = unpacked.mode ? download->application.files : download->application.workspace;
    return (parent >= 0 && entry_copy(from, original, (source & S_IFMT) | 0600, parent, name)) ||
           fail_errno(download->error, "cannot unpack %s", change->path);
}

static bool unpack_link(struct download *download, const char *text, const char *path, const struct sent_file *same,
                        uint64_t *digest)
{
    const char *name;
    if (!text)
        return fail_archive(download, "a link has no text");
    *digest = hash_add(*digest, text, strlen(text));
    if (same && same->digest == *digest)
        return true;
    auto_close int parent = make_parent(download, path, &name);
    return (parent >= 0 && symlinkat(text, parent, name) == 0) || fail_errno(download->error, "cannot unpack %s", path);
}

static bool take_entry(struct download *download, struct archive_entry *header)
{
    auto_arena struct arena scratch = {0};
    const struct libarchive *tar = &download->tar;
    const char *path = path_in_part(&scratch, tar->entry_pathname(header));
    if (!path)
        return fail_archive(download, "a name leads out of its folder");
    if (!path[0] || is_withheld(download->part, path))
        return arena_check(&scratch, download->error);
    struct sent_file *sent = manifest_find(&download->part->manifest, path);
    const char *original = tar->entry_hardlink(header);
    struct change change = {.path = path, .mode = tar->entry_mode(header) & (S_IFMT | ENTRY_PERMISSIONS)};
    if (!original && !S_ISREG(change.mode) && !S_ISDIR(change.mode) && !S_ISLNK(change.mode)) {
        log_warning(download->log, "%s was not brought back: it is not a file, folder or link", path);
        return true;
    }
    if (sent) {
        sent->is_in_archive = true;
        change.before = sent->entry;
    }
    bool is_alike = sent && change.before.mode == change.mode &&
                    (!S_ISREG(change.mode) || change.before.size == (uint64_t)tar->entry_size(header));
    if (!may_change(download, &change)) {
        if (!is_alike)
            log_warning(download->log, "%s was not brought back: it is protected", path);
        return true;
    }

    const struct sent_file *same = is_alike ? sent : NULL;
    uint64_t digest = HASH_START;
    bool ok = original               ? unpack_hard_link(download, path_in_part(&scratch, original), &change)
              : S_ISREG(change.mode) ? unpack_file(download, header, path, same, &digest)
              : S_ISLNK(change.mode) ? unpack_link(download, tar->entry_symlink(header), path, same, &digest)
                                     : true;
    uint64_t index_digest = ok && text_equal(path_name(path), path_name(GIT_INDEX))
                                ? git_index_digest(download->application.files, path, NULL)
                                : 0;
    /* An index that was only refreshed holds the sandbox's file times, which are of no use here. */
    bool is_refreshed = index_digest && sent && sent->index_digest == index_digest;
    if (ok && !is_refreshed && (original || !same || same->digest != digest)) {
        change.path = arena_copy(download->arena, path);
        list_add(download->arena, &download->application.changes, change);
        /* A hard link's content was not read, so it gets a digest that matches nothing. */
        list_add(download->arena, &download->next,
                 (struct sent_file){change.path, .digest = original ? 0 : digest, .index_digest = index_digest});
    } else if (ok && !is_refreshed && S_ISREG(change.mode)) {
        note_touch(download, sent, time_of(download, header));
    }
    return ok && arena_check(&scratch, download->error) && arena_check(download->arena, download->error);
}

static bool unpack(struct download *download, int fd)
{
    const struct libarchive *tar = &download->tar;
    if (!libarchive_load(&download->tar, download->error))
        return false;
    /* In a UTF-8 locale, libarchive would normalise names. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    locale_t before = uselocale(plain);
    auto_free char *chunk = download->chunk = malloc(CHUNK);
    download->archive = tar->read_new();
    bool ok = (chunk && download->archive) || fail_no_memory(download->error);
    if (ok && (tar->read_support_format_tar(download->archive) || tar->read_open_fd(download->archive, fd, CHUNK)))
        ok = fail_archive(download, NULL);
    struct archive_entry *header;
    size_t count = 0;
    for (int outcome; ok && (outcome = tar->read_next_header(download->archive, &header)) != ARCHIVE_EOF; count++)
        ok = outcome == ARCHIVE_OK || outcome == ARCHIVE_WARN ? take_entry(download, header)
                                                              : fail_archive(download, NULL);
    tar->read_free(download->archive);
    uselocale(before);
    if (plain)
        freelocale(plain);
    return ok && (count > 0 || fail_archive(download, "it is empty"));
}

/* An engine that fails midway may just end the archive, and the missing files would then count as deleted. */
static bool check_end(struct download *download, int fd)
{
    static const char zeros[1024];
    char end[sizeof zeros];
    off_t size = lseek(fd, 0, SEEK_END);
    return (size % 512 == 0 && pread(fd, end, sizeof end, size - (off_t)sizeof end) == sizeof end &&
            memcmp(end, zeros, sizeof end) == 0 && lseek(fd, 0, SEEK_SET) == 0) ||
           fail_archive(download, "it breaks off");
}

static void find_writable_paths(struct download *download, const struct upload *upload)
{
    const struct upload_part *part = download->part;
    struct strings *protected = &download->protected;
    list_each (mount, upload->mounts) {
        const char *rest = path_below(mount->target, part->mount->target);
        if (!rest || mount->kind != MOUNT_BIND)
            continue;
        bool lies_in_writable = false;
        list_each (path, &download->writable)
            lies_in_writable |= entry_within(rest, *path);
        if (mount->writable)
            list_add(download->arena, &download->writable, part->only ? part->only : rest);
        else if (lies_in_writable)
            list_add(download->arena, protected, rest);
    }
    const char *workspace = upload->plan->policy->workspace;
    list_each (watch, &upload->plan->watches) {
        const char *below = path_below(watch->path, workspace);
        const char *inside = below ? path_join(download->arena, upload->plan->workspace, below) : watch->path;
        const char *rest = path_below(inside, part->mount->target);
        rest = rest ? rest : path_below(watch->path, part->folder);
        if (rest && rest[0])
            list_add(download->arena, protected, rest);
    }
    list_each (path, &part->withheld)
        list_add(download->arena, protected, *path);
    /* apply_changes cannot exempt a path inside a protected folder, so may_change alone guards such folders. */
    list_each (path, protected)
        if (!is_opened_below(download, *path, NULL))
            list_add(download->arena, &download->application.protected, *path);
}

bool download_find_changes(struct download *download, const struct upload *upload, int fd)
{
    find_writable_paths(download, upload);
    list_each (sent, &download->part->manifest)
        sent->is_in_archive = false;
    if (!check_end(download, fd) || !unpack(download, fd))
        return false;
    list_each (sent, &download->part->manifest) {
        struct change deletion = {.path = sent->path, .before = sent->entry};
        if (!sent->is_in_archive && may_change(download, &deletion))
            list_add(download->arena, &download->application.changes, deletion);
    }
    return arena_check(download->arena, download->error);
}
