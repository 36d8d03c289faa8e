#include "image/program/workers.h"

#include "base/file.h"
#include "base/text.h"
#include "image/layout.h"

#include <iconv.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

bool become_root_inside(struct id_map *map, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    pid_t parent = getppid();
    id_map_find(&arena, map);
    if (!id_map_enter(map, error)) {
        error_hint(error, "images need user namespaces; `cordon doctor` says how to allow them");
        return false;
    }
    /* A change of user clears this setting. */
    return (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent) || fail(error, ERROR_CANCELLED, "cancelled");
}

/*
 * Leaves this process with the layer's folder as its root, no network, and only the capabilities that set files'
 * metadata. The files lie one level down, so none of them can pose as a library or a setting of this program's.
 */
static bool confine(int folder, cordon_error **error)
{
    /* Whatever OpenSSL and iconv load, they load now. */
    char unused[DIGEST_TEXT_SIZE];
    digest_of("", 0, unused);
    iconv_t converter = iconv_open("ASCII", "UTF-8");
    if (converter != (iconv_t)-1) // NOLINT(performance-no-int-to-ptr)
        iconv_close(converter);

    uint32_t kept = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID | 1U << CAP_SETFCAP;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{.effective = kept, .permitted = kept}};
    return (unshare(CLONE_NEWNET | CLONE_NEWIPC) == 0 && fchdir(folder) == 0 && chroot(".") == 0 &&
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(SYS_capset, &header, sets) == 0) ||
           fail_errno(error, "cannot confine the unpacking");
}

static bool has_entry(int folder, const char *name)
{
    struct stat status;
    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

bool holds_image_archive(int folder)
{
    return (has_entry(folder, "oci-layout") || has_entry(folder, "manifest.json")) && !has_entry(folder, "bin") &&
           !has_entry(folder, "etc") && !has_entry(folder, "usr");
}

static bool add_size(const char *path, const struct stat *status, uint64_t *size)
{
    (void)path;
    *size += S_ISREG(status->st_mode) ? (uint64_t)status->st_size / status->st_nlink : 0;
    return true;
}

static bool walk(bool (*visit)(const char *, const struct stat *, uint64_t *), uint64_t *size, cordon_error **error)
{
    auto_archive struct archive *disk = archive_read_disk_new();
    if (!disk)
        return fail_no_memory(error);
    archive_read_disk_set_behavior(disk,
                                   ARCHIVE_READDISK_NO_ACL | ARCHIVE_READDISK_NO_FFLAGS | ARCHIVE_READDISK_NO_XATTR);
    int status = archive_read_disk_open(disk, LAYER_FILES);
    struct archive_entry *entry;
    while (status >= ARCHIVE_WARN && (status = archive_read_next_header(disk, &entry)) != ARCHIVE_EOF) {
        if (status >= ARCHIVE_WARN && !visit(archive_entry_pathname(entry), archive_entry_stat(entry), size))
            return fail_errno(error, "cannot change %.200s", archive_entry_pathname(entry));
        if (status >= ARCHIVE_WARN)
            archive_read_disk_descend(disk);
    }
    return status == ARCHIVE_EOF || tar_fail(disk, "cannot read a layer", error);
}

/* An archive's blobs are read from outside the namespace, whoever its tar says that they belong to. */
static bool make_readable(const char *path, const struct stat *status, uint64_t *size)
{
    (void)size;
    return S_ISLNK(status->st_mode) || chmod(path, 0755) == 0;
}

bool worker_unpack(char **words, struct unpacked *result, cordon_error **error)
{
    struct id_map map;
    if (!become_root_inside(&map, error) || !confine(IMAGE_FD_FOLDER, error))
        return false;
    auto_close int files = open(LAYER_FILES, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (files < 0)
        return fail_errno(error, "cannot open a layer's folder");
    struct unpack_request request = {
        .from = IMAGE_FD_DATA,
        .into = files,
        .form = text_equal(words[0], "overlay") ? TAR_OVERLAY : TAR_OCI,
        .has_one_id = map.kind == ID_MAP_SINGLE,
        .blob_digest = words[1][0] ? words[1] : NULL,
        .blob_size = strtoll(words[2], NULL, 10),
        .size_limit = strtoull(words[3], NULL, 10),
    };
    umask(0);
    return unpack_layer(&request, result, error) &&
           (!text_equal(words[0], "any") || !holds_image_archive(files) || walk(make_readable, NULL, error));
}

static bool pack_folders(const int *folders, size_t count, const struct pack_request *request, struct unpacked *result,
                         cordon_error **error)
{
    auto_digest struct digest digest = digest_new();
    auto_tar_output struct tar_output output = {.fd = IMAGE_FD_DATA,
                                                .digest = request->form == TAR_OCI ? &digest : NULL};
    if (!tar_output_open(&output, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (fchdir(folders[i]) != 0)
            return fail_errno(error, "cannot enter a folder");
        if (!pack_folder(output.tar, request, error))
            return false;
    }
    if (!tar_output_finish(&output, error))
        return false;
    result->size = digest.size;
    digest_finish(&digest, result->diff_id);
    return true;
}

/* The folders are opened first, since root inside may be nobody who can reach them. */
bool worker_pack(char **words, struct unpacked *result, cordon_error **error)
{
    int folders[IMAGE_LAYER_LIMIT + 1];
    size_t count = 0;
    for (char **path = words + 1; *path && count < COUNT_OF(folders); path++)
        if ((folders[count++] = open(*path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
            return fail_errno(error, "cannot open %s", *path);
    struct id_map map;
    struct pack_request request = {.form = text_equal(words[0], "overlay") ? TAR_OVERLAY : TAR_OCI};
    return become_root_inside(&map, error) && pack_folders(folders, count, &request, result, error);
}

bool worker_pack_host(char **words, struct unpacked *result, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct id_map map;
    struct stat left_out;
    id_map_find(&arena, &map);
    struct pack_request request = {TAR_OVERLAY, &map, stat(words[0], &left_out) == 0 ? &left_out : NULL};
    return pack_folders((int[]){IMAGE_FD_FOLDER}, 1, &request, result, error);
}

bool worker_measure(char **words, struct unpacked *result, cordon_error **error)
{
    (void)words;
    struct id_map map;
    return become_root_inside(&map, error) &&
           (fchdir(IMAGE_FD_FOLDER) == 0 || fail_errno(error, "cannot enter a layer")) &&
           walk(add_size, &result->size, error);
}

bool worker_remove(char **words, struct unpacked *result, cordon_error **error)
{
    (void)result;
    struct id_map map;
    if (!become_root_inside(&map, error))
        return false;
    if (tree_remove(AT_FDCWD, words[0]))
        return true;
    error_set_errno(error, "cannot remove %s", words[0]);
    error_hint(error, "its files may belong to subordinate ids that you no longer have; root can remove them");
    return false;
}
