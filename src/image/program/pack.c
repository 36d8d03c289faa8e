/* Writes a folder as a tar. */
#include "base/buffer.h"
#include "base/fd.h"
#include "base/text.h"
#include "image/program/tar.h"

#define BLOCK_SIZE (128 * 1024)
#define PATH_LIMIT 65536

bool tar_fail(struct archive *archive, const char *what, cordon_error **error)
{
    const char *cause = archive_error_string(archive);
    errno = archive_errno(archive);
    if (errno > 0 && errno != EILSEQ && errno != EINVAL)
        return fail_errno(error, "%s", what);
    return fail(error, ERROR_INVALID, "%s: %s", what, cause ? cause : "an entry makes no sense");
}

static la_ssize_t write_block(struct archive *tar, void *context, const void *bytes, size_t length)
{
    struct tar_output *output = context;
    if (output->digest)
        digest_add(output->digest, bytes, length);
    if (fd_write_all(output->fd, bytes, length))
        return (la_ssize_t)length;
    archive_set_error(tar, errno, "cannot write");
    return -1;
}

bool tar_output_open(struct tar_output *output, cordon_error **error)
{
    if (!(output->tar = archive_write_new()))
        return fail_no_memory(error);
    archive_write_set_format_pax_restricted(output->tar);
    archive_write_set_format_option(output->tar, "pax", "xattrheader", "SCHILY");
    archive_write_set_bytes_per_block(output->tar, BLOCK_SIZE);
    archive_write_set_bytes_in_last_block(output->tar, 1);
    return archive_write_open(output->tar, output, NULL, write_block, NULL) == ARCHIVE_OK ||
           tar_fail(output->tar, "cannot write a tar", error);
}

bool tar_output_finish(struct tar_output *output, cordon_error **error)
{
    return archive_write_close(output->tar) == ARCHIVE_OK || tar_fail(output->tar, "cannot write a tar", error);
}

/* An unfinished tar gets no end marker. */
void tar_output_free(struct tar_output *output)
{
    if (output->tar)
        archive_write_fail(output->tar);
    archive_write_free(take(output->tar));
}

static void free_entry(struct archive_entry **entry)
{
    archive_entry_free(*entry);
}

#define auto_entry __attribute__((cleanup(free_entry)))

static la_int64_t id_from_host(la_int64_t id, unsigned own, unsigned first)
{
    if (id == own)
        return 0;
    return first && id >= first && id - first < ID_MAP_COUNT - 1 ? id - first + 1 : id;
}

/* Only what a layer holds, so that the same files give the same tar. */
static struct archive_entry *plain_entry(struct archive_entry *found, const struct pack_request *request,
                                         bool *is_opaque)
{
    struct archive_entry *entry = archive_entry_clone(found);
    if (!entry)
        return NULL;
    archive_entry_copy_pathname(entry, archive_entry_pathname(found) + strlen("./"));
    archive_entry_unset_atime(entry);
    archive_entry_unset_ctime(entry);
    archive_entry_unset_birthtime(entry);
    if (request->form == TAR_OCI)
        archive_entry_sparse_clear(entry);
    const struct id_map *map = request->host_ids;
    if (map) {
        archive_entry_set_uid(entry, id_from_host(archive_entry_uid(found), map->uid, map->first_uid));
        archive_entry_set_gid(entry, id_from_host(archive_entry_gid(found), map->gid, map->first_gid));
    }
    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_clear(entry);
    archive_entry_xattr_reset(found);
    while (archive_entry_xattr_next(found, &name, &value, &size) == ARCHIVE_OK) {
        bool is_marker = !map && text_equal(name, OPAQUE_ATTRIBUTE) && size == 1 && *(const char *)value == 'y';
        *is_opaque |= is_marker;
        if (tar_keeps_attribute(name) || (is_marker && request->form == TAR_OVERLAY))
            archive_entry_xattr_add_entry(entry, name, value, size);
    }
    return entry;
}

/* A warning is about a name that is not ASCII, whose bytes are then written as they are. */
static bool write_header(struct archive *tar, struct archive_entry *entry, cordon_error **error)
{
    return archive_write_header(tar, entry) >= ARCHIVE_WARN || tar_fail(tar, "cannot write a tar", error);
}

static bool write_marker(struct archive *tar, const struct buffer *path, cordon_error **error)
{
    auto_entry struct archive_entry *entry = path->failed ? NULL : archive_entry_new();
    if (!entry)
        return fail_no_memory(error);
    archive_entry_copy_pathname(entry, buffer_text(path));
    archive_entry_set_mode(entry, AE_IFREG | 0600);
    archive_entry_set_size(entry, 0);
    return write_header(tar, entry, error);
}

static bool write_content(struct archive *tar, struct archive *disk, struct archive_entry *entry, cordon_error **error)
{
    static char block[BLOCK_SIZE];
    for (la_int64_t left = archive_entry_size(entry); left > 0;) {
        la_ssize_t count = archive_read_data(disk, block, sizeof block);
        if (count < 0)
            return tar_fail(disk, "cannot read it", error);
        if (count == 0)
            break; /* A hole at the end, which the writer fills. */
        if (archive_write_data(tar, block, (size_t)count) < 0)
            return tar_fail(tar, "cannot write a tar", error);
        left -= count;
    }
    return true;
}

struct packing {
    const struct pack_request *request;
    struct archive *tar, *disk;
    struct archive_entry_linkresolver *links;
};

static bool pack_entry(const struct packing *packing, struct archive_entry *found, cordon_error **error)
{
    const struct pack_request *request = packing->request;
    mode_t type = archive_entry_filetype(found);
    bool is_whiteout = type == AE_IFCHR && archive_entry_rdev(found) == 0 && !request->host_ids;
    if (type == AE_IFSOCK || type == AE_IFBLK || (type == AE_IFCHR && !is_whiteout))
        return true;
    bool is_opaque = false;
    auto_entry struct archive_entry *entry = plain_entry(found, request, &is_opaque);
    if (!entry)
        return fail_no_memory(error);
    auto_buffer struct buffer marker = BUFFER_UP_TO(PATH_LIMIT);
    const char *path = archive_entry_pathname(entry);
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    if (request->form == TAR_OCI && text_after(name, WHITEOUT_PREFIX))
        return fail(error, ERROR_INVALID, "an OCI image cannot hold a name that starts with " WHITEOUT_PREFIX);
    if (request->form == TAR_OCI && is_whiteout) {
        buffer_format(&marker, "%.*s" WHITEOUT_PREFIX "%s", (int)(name - path), path, name);
        return write_marker(packing->tar, &marker, error);
    }
    buffer_format(&marker, "%s/" OPAQUE_MARKER, path);
    struct archive_entry *unused = NULL;
    if (!is_whiteout)
        archive_entry_linkify(packing->links, &entry, &unused);
    return write_header(packing->tar, entry, error) &&
           (type != AE_IFREG || archive_entry_hardlink(entry) ||
            write_content(packing->tar, packing->disk, entry, error)) &&
           (!is_opaque || request->form != TAR_OCI || write_marker(packing->tar, &marker, error));
}

static bool pack_entries(const struct packing *packing, cordon_error **error)
{
    const struct stat *left_out = packing->request->left_out;
    for (;;) {
        struct archive_entry *found;
        int status = archive_read_next_header(packing->disk, &found);
        if (status == ARCHIVE_EOF)
            return true;
        if (status < ARCHIVE_WARN) {
            const char *cause = archive_error_string(packing->disk);
            errno = archive_errno(packing->disk);
            return fail_errno(error, "cannot read the folder: %s", cause ? cause : "it changed");
        }
        if (left_out && archive_entry_dev(found) == left_out->st_dev &&
            (ino_t)archive_entry_ino64(found) == left_out->st_ino)
            continue;
        archive_read_disk_descend(packing->disk);
        if (!text_equal(archive_entry_pathname(found), ".") && !pack_entry(packing, found, error)) {
            error_prefix(error, "%.200s", archive_entry_pathname(found) + 1);
            return false;
        }
    }
}

bool pack_folder(struct archive *tar, const struct pack_request *request, cordon_error **error)
{
    auto_archive struct archive *disk = archive_read_disk_new();
    struct packing packing = {request, tar, disk, disk ? archive_entry_linkresolver_new() : NULL};
    if (!packing.links)
        return fail_no_memory(error);
    archive_entry_linkresolver_set_strategy(packing.links, ARCHIVE_FORMAT_TAR_PAX_RESTRICTED);
    archive_read_disk_set_symlink_physical(disk);
    archive_read_disk_set_behavior(disk, ARCHIVE_READDISK_NO_ACL | ARCHIVE_READDISK_NO_FFLAGS |
                                             (request->host_ids ? ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS : 0));
    bool is_packed =
        (archive_read_disk_open(disk, ".") == ARCHIVE_OK || tar_fail(disk, "cannot read the folder", error)) &&
        pack_entries(&packing, error);
    archive_entry_linkresolver_free(packing.links);
    return is_packed;
}
