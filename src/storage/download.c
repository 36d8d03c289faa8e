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

struct homecoming {
    struct arena *arena;
    struct parcel *parcel;
    const struct log *log;
    struct libarchive tar;
    struct archive *archive;
    char *chunk;
    struct strings writable; /* paths; "" is the whole parcel */
    struct strings protected;
    struct application application;
    cordon_error **error;
};

static bool fail_archive(struct homecoming *home, const char *cause)
{
    cause = cause ? cause : home->tar.error_string(home->archive);
    return fail(home->error, ERROR_PROTOCOL, "the engine's archive is unsound: %s", cause ? cause : "it breaks off");
}

/* A name in the archive starts with the parcel's number. NULL if the rest is not a plain path. */
static const char *path_in_parcel(struct arena *arena, const char *name)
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
static bool is_opened_below(const struct homecoming *home, const char *protected, const char *path)
{
    list_each (opened, &home->writable)
        if (entry_within(*opened, protected) && !text_equal(*opened, protected) &&
            (!path || entry_within(path, *opened)))
            return true;
    return false;
}

static bool may_change(const struct homecoming *home, const struct change *change)
{
    bool is_writable = false;
    list_each (path, &home->writable)
        is_writable |= entry_within(change->path, *path);
    list_each (path, &home->protected) {
        is_writable &= S_ISDIR(change->mode) || !entry_within(*path, change->path);
        is_writable &= !entry_within(change->path, *path) || is_opened_below(home, *path, change->path);
    }
    return is_writable;
}

static bool is_withheld(const struct parcel *parcel, const char *path)
{
    list_each (withheld, &parcel->withheld)
        if (entry_within(path, *withheld))
            return true;
    return false;
}

/* Opens the folder that is to hold path, making each one on the way, through no link. */
static int make_parent(struct homecoming *home, const char *path, const char **name)
{
    auto_close int folder = entry_open(home->application.files, "", O_PATH | O_DIRECTORY);
    for (const char *slash; folder >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        auto_free char *part = strndup(path, (size_t)(slash - path));
        auto_close int above = take_fd(&folder);
        if (part && (mkdirat(above, part, 0700) == 0 || errno == EEXIST))
            folder = entry_open(above, part, O_PATH | O_DIRECTORY);
    }
    *name = path;
    return take_fd(&folder);
}

static ssize_t read_chunk(struct homecoming *home, uint64_t *digest)
{
    size_t length = 0;
    ssize_t count = 0;
    while (length < CHUNK && (count = home->tar.read_data(home->archive, home->chunk + length, CHUNK - length)) > 0)
        length += (size_t)count;
    *digest = hash_add(*digest, home->chunk, length);
    return count < 0 ? -1 : (ssize_t)length;
}

/* same is what the file was, if it may be unchanged. One that fits in a chunk is then not written at all. */
static bool unpack_file(struct homecoming *home, struct archive_entry *header, const char *path,
                        const struct shipped *same, bool *differs)
{
    uint64_t digest = HASH_START;
    ssize_t length = read_chunk(home, &digest);
    if (length >= 0 && (size_t)length < CHUNK && same && same->digest == digest)
        return true;
    const char *name;
    auto_close int parent = make_parent(home, path, &name);
    auto_close int fd = parent < 0 ? -1 : openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    for (; fd >= 0 && length > 0; length = read_chunk(home, &digest))
        if (!fd_write_all(fd, home->chunk, (size_t)length))
            close_fd(&fd);
    if (fd < 0 || futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {home->tar.entry_mtime(header), 0}}) != 0)
        return fail_errno(home->error, "cannot unpack %s", path);
    *differs = !same || same->digest != digest;
    if (!*differs)
        unlinkat(parent, name, 0);
    return length == 0 || fail_archive(home, NULL);
}

/* A hard link comes back as a copy: of the file that was unpacked, or else of the one that was shipped. */
static bool unpack_twin(struct homecoming *home, const char *twin, struct change *change)
{
    struct entry unpacked;
    const char *name;
    if (!twin || !entry_read(home->application.files, twin, &unpacked))
        return fail_archive(home, "a hard link leads nowhere");
    const struct shipped *shipped = parcel_find(home->parcel, twin);
    mode_t source = unpacked.mode ? unpacked.mode : shipped ? shipped->entry.mode : 0;
    if (!S_ISREG(source) && !S_ISLNK(source))
        return fail_archive(home, "a hard link leads to no file");
    change->mode = (source & S_IFMT) | (change->mode & ENTRY_PERMISSIONS);
    auto_close int parent = make_parent(home, change->path, &name);
    int from = unpacked.mode ? home->application.files : home->application.workspace;
    return (parent >= 0 && entry_copy(from, twin, (source & S_IFMT) | 0600, parent, name)) ||
           fail_errno(home->error, "cannot unpack %s", change->path);
}

static bool unpack_link(struct homecoming *home, const char *text, const char *path, const struct shipped *same,
                        bool *differs)
{
    const char *name;
    if (!text)
        return fail_archive(home, "a link has no text");
    *differs = !same || same->digest != hash_add(HASH_START, text, strlen(text));
    auto_close int parent = *differs ? make_parent(home, path, &name) : -1;
    return !*differs || (parent >= 0 && symlinkat(text, parent, name) == 0) ||
           fail_errno(home->error, "cannot unpack %s", path);
}

static bool take_entry(struct homecoming *home, struct archive_entry *header)
{
    auto_arena struct arena scratch = {0};
    const struct libarchive *tar = &home->tar;
    const char *path = path_in_parcel(&scratch, tar->entry_pathname(header));
    if (!path)
        return fail_archive(home, "a name leads out of its folder");
    if (!path[0] || is_withheld(home->parcel, path))
        return arena_check(&scratch, home->error);
    struct shipped *shipped = parcel_find(home->parcel, path);
    const char *twin = tar->entry_hardlink(header);
    struct change change = {.path = path, .mode = tar->entry_mode(header) & (S_IFMT | ENTRY_PERMISSIONS)};
    if (!twin && !S_ISREG(change.mode) && !S_ISDIR(change.mode) && !S_ISLNK(change.mode)) {
        log_warning(home->log, "%s was not brought back: it is not a file, folder or link", path);
        return true;
    }
    if (shipped) {
        shipped->has_returned = true;
        change.before = shipped->entry;
    }
    bool is_alike = shipped && change.before.mode == change.mode &&
                    (!S_ISREG(change.mode) || change.before.size == (uint64_t)tar->entry_size(header));
    if (!may_change(home, &change)) {
        if (!is_alike)
            log_warning(home->log, "%s was not brought back: it is protected", path);
        return true;
    }

    const struct shipped *same = is_alike ? shipped : NULL;
    bool differs = twin || !same;
    bool ok = twin                   ? unpack_twin(home, path_in_parcel(&scratch, twin), &change)
              : S_ISREG(change.mode) ? unpack_file(home, header, path, same, &differs)
              : S_ISLNK(change.mode) ? unpack_link(home, tar->entry_symlink(header), path, same, &differs)
                                     : true;
    if (ok && differs) {
        change.path = arena_copy(home->arena, path);
        list_add(home->arena, &home->application.changes, change);
    }
    return ok && arena_check(&scratch, home->error) && arena_check(home->arena, home->error);
}

static bool unpack(struct homecoming *home, int fd)
{
    const struct libarchive *tar = &home->tar;
    if (!libarchive_load(&home->tar, home->error))
        return false;
    /* In a UTF-8 locale, libarchive would normalise names. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    locale_t before = uselocale(plain);
    auto_free char *chunk = home->chunk = malloc(CHUNK);
    home->archive = tar->read_new();
    bool ok = (chunk && home->archive) || fail_no_memory(home->error);
    if (ok && (tar->read_support_format_tar(home->archive) || tar->read_open_fd(home->archive, fd, CHUNK)))
        ok = fail_archive(home, NULL);
    struct archive_entry *header;
    size_t count = 0;
    for (int outcome; ok && (outcome = tar->read_next_header(home->archive, &header)) != ARCHIVE_EOF; count++)
        ok = outcome == ARCHIVE_OK || outcome == ARCHIVE_WARN ? take_entry(home, header) : fail_archive(home, NULL);
    tar->read_free(home->archive);
    uselocale(before);
    if (plain)
        freelocale(plain);
    return ok && (count > 0 || fail_archive(home, "it is empty"));
}

/* An engine that fails midway may just stop, and all that is missing would pass for deleted. */
static bool check_end(struct homecoming *home, int fd)
{
    static const char zeros[1024];
    char end[sizeof zeros];
    off_t size = lseek(fd, 0, SEEK_END);
    return (size % 512 == 0 && pread(fd, end, sizeof end, size - (off_t)sizeof end) == sizeof end &&
            memcmp(end, zeros, sizeof end) == 0 && lseek(fd, 0, SEEK_SET) == 0) ||
           fail_archive(home, "it breaks off");
}

static void find_rights(struct homecoming *home, const struct shipment *shipment)
{
    const struct parcel *parcel = home->parcel;
    struct strings *protected = &home->protected;
    list_each (mount, shipment->mounts) {
        const char *rest = path_below(mount->target, parcel->mount->target);
        if (!rest || mount->kind != MOUNT_BIND)
            continue;
        bool lies_in_writable = false;
        list_each (path, &home->writable)
            lies_in_writable |= entry_within(rest, *path);
        if (mount->writable)
            list_add(home->arena, &home->writable, parcel->only ? parcel->only : rest);
        else if (lies_in_writable)
            list_add(home->arena, protected, rest);
    }
    const char *workspace = shipment->plan->policy->workspace;
    list_each (watch, &shipment->plan->watches) {
        const char *below = path_below(watch->path, workspace);
        const char *inside = below ? path_join(home->arena, shipment->plan->workspace, below) : watch->path;
        const char *rest = path_below(inside, parcel->mount->target);
        rest = rest ? rest : path_below(watch->path, parcel->folder);
        if (rest && rest[0])
            list_add(home->arena, protected, rest);
    }
    list_each (path, &parcel->withheld)
        list_add(home->arena, protected, *path);
    /* The apply knows of no exceptions. */
    list_each (path, protected)
        if (!is_opened_below(home, *path, NULL))
            list_add(home->arena, &home->application.protected, *path);
}

static bool find_changes(struct homecoming *home, int fd)
{
    list_each (shipped, &home->parcel->manifest)
        shipped->has_returned = false;
    if (!check_end(home, fd) || !unpack(home, fd))
        return false;
    list_each (shipped, &home->parcel->manifest) {
        struct change deletion = {.path = shipped->path, .before = shipped->entry};
        if (!shipped->has_returned && may_change(home, &deletion))
            list_add(home->arena, &home->application.changes, deletion);
    }
    return arena_check(home->arena, home->error);
}

bool parcel_return(struct shipment *shipment, struct parcel *parcel, int fd, const char *id, const struct log *log,
                   cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *returns = place_make_state(&arena, "returned", error);
    if (!returns)
        return false;
    const char *kept = arena_format(&arena, "%s/%s-%zu", returns, id, (size_t)(parcel - shipment->parcels.items));
    const char *files = path_join(&arena, kept, "files");
    if (!folder_make(AT_FDCWD, files, 0700))
        return fail_errno(error, "cannot make %s", files);
    auto_close int workspace = open(parcel->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int files_fd = open(files, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_close int journal = open(kept, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct homecoming home = {&arena, parcel, log, .application = {workspace, files_fd, .journal = journal},
                              .error = error};
    find_rights(&home, shipment);
    bool is_unpacked = (workspace >= 0 && files_fd >= 0 && journal >= 0) ? find_changes(&home, fd)
                                                                         : fail_errno(error, "cannot open a folder");
    auto_error cordon_error *refusal = NULL;
    if (is_unpacked && !apply_changes(&home.application, &refusal)) {
        error_set(error, refusal->code, "%s", refusal->message);
        error_hint(error, "the files that the command made or changed are in %s", files);
        return false;
    }
    tree_remove(AT_FDCWD, kept);
    return is_unpacked;
}
