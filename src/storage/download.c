/* Brings a parcel back. What differs from the manifest is unpacked in the state folder, and applied from there. */
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "storage/apply.h"
#include "storage/libarchive.h"
#include "storage/upload.h"

#include <locale.h>

#define CHUNK ((size_t)1 << 20)

struct download {
    struct arena *arena;
    struct upload_part *part;
    const struct log *log;
    struct libarchive tar;
    struct archive *archive;
    char *chunk;
    struct strings writable; /* paths; "" is the whole parcel */
    struct strings protected;
    struct application application;
    cordon_error **error;
};

static bool fail_archive(struct download *download, const char *cause)
{
    cause = cause ? cause : download->tar.error_string(download->archive);
    return fail(download->error, ERROR_PROTOCOL, "the engine's archive is unsound: %s",
                cause ? cause : "it breaks off");
}

/* A name in the archive starts with the parcel's number. NULL if the rest is not a plain path. */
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

/* As among mounts, the innermost counts: --write can open a path inside a protected folder. */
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

/* same is what the file was, if it may be unchanged. One that fits in a chunk is then not written at all. */
static bool unpack_file(struct download *download, struct archive_entry *header, const char *path,
                        const struct sent_file *same, bool *differs)
{
    uint64_t digest = HASH_START;
    ssize_t length = read_chunk(download, &digest);
    if (length >= 0 && (size_t)length < CHUNK && same && same->digest == digest)
        return true;
    const char *name;
    auto_close int parent = make_parent(download, path, &name);
    auto_close int fd = parent < 0 ? -1 : openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    for (; fd >= 0 && length > 0; length = read_chunk(download, &digest))
        if (!fd_write_all(fd, download->chunk, (size_t)length))
            close_fd(&fd);
    if (fd < 0 ||
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {download->tar.entry_mtime(header), 0}}) != 0)
        return fail_errno(download->error, "cannot unpack %s", path);
    *differs = !same || same->digest != digest;
    if (!*differs)
        unlinkat(parent, name, 0);
    return length == 0 || fail_archive(download, NULL);
}

/* A hard link comes back as a copy: of the file that was unpacked, or else of the one that was shipped. */
static bool unpack_hard_link(struct download *download, const char *original, struct change *change)
{
    struct entry unpacked;
    const char *name;
    if (!original || !entry_read(download->application.files, original, &unpacked))
        return fail_archive(download, "a hard link leads nowhere");
    const struct sent_file *sent = manifest_find(download->part, original);
    mode_t source = unpacked.mode ? unpacked.mode : sent ? sent->entry.mode : 0;
    if (!S_ISREG(source) && !S_ISLNK(source))
        return fail_archive(download, "a hard link leads to no file");
    change->mode = (source & S_IFMT) | (change->mode & ENTRY_PERMISSIONS);
    auto_close int parent = make_parent(download, change->path, &name);
    int from = unpacked.mode ? download->application.files : download->application.workspace;
    return (parent >= 0 && entry_copy(from, original, (source & S_IFMT) | 0600, parent, name)) ||
           fail_errno(download->error, "cannot unpack %s", change->path);
}

static bool unpack_link(struct download *download, const char *text, const char *path, const struct sent_file *same,
                        bool *differs)
{
    const char *name;
    if (!text)
        return fail_archive(download, "a link has no text");
    *differs = !same || same->digest != hash_add(HASH_START, text, strlen(text));
    auto_close int parent = *differs ? make_parent(download, path, &name) : -1;
    return !*differs || (parent >= 0 && symlinkat(text, parent, name) == 0) ||
           fail_errno(download->error, "cannot unpack %s", path);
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
    struct sent_file *sent = manifest_find(download->part, path);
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
    bool differs = original || !same;
    bool ok = original               ? unpack_hard_link(download, path_in_part(&scratch, original), &change)
              : S_ISREG(change.mode) ? unpack_file(download, header, path, same, &differs)
              : S_ISLNK(change.mode) ? unpack_link(download, tar->entry_symlink(header), path, same, &differs)
                                     : true;
    if (ok && differs) {
        change.path = arena_copy(download->arena, path);
        list_add(download->arena, &download->application.changes, change);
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

/* An engine that fails midway may just stop, and all that is missing would pass for deleted. */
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
    /* The apply knows of no exceptions. */
    list_each (path, protected)
        if (!is_opened_below(download, *path, NULL))
            list_add(download->arena, &download->application.protected, *path);
}

static bool find_changes(struct download *download, int fd)
{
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

bool download_apply(struct upload *upload, struct upload_part *part, int fd, const char *id, const struct log *log,
                    cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *downloads = place_make_state(&arena, "returned", error);
    if (!downloads)
        return false;
    const char *kept = arena_format(&arena, "%s/%s-%zu", downloads, id, (size_t)(part - upload->parts.items));
    const char *files = path_join(&arena, kept, "files");
    if (!folder_make(AT_FDCWD, files, 0700))
        return fail_errno(error, "cannot make %s", files);
    auto_close int workspace = open(part->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int files_fd = open(files, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_close int journal = open(kept, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct download download = {&arena, part, log, .application = {workspace, files_fd, .journal = journal},
                                .error = error};
    find_writable_paths(&download, upload);
    bool is_unpacked = (workspace >= 0 && files_fd >= 0 && journal >= 0) ? find_changes(&download, fd)
                                                                         : fail_errno(error, "cannot open a folder");
    auto_error cordon_error *refusal = NULL;
    if (is_unpacked && !apply_changes(&download.application, &refusal)) {
        error_set(error, refusal->code, "%s", refusal->message);
        error_hint(error, "the files that the command made or changed are in %s", files);
        return false;
    }
    tree_remove(AT_FDCWD, kept);
    return is_unpacked;
}
