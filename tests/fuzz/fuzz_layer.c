/* A layer, unpacked with no confinement, so that only the unpacking itself keeps it inside its folder. */
#include "image/manifest.h"
#include "image/program/tar.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>

#define BLOCK 512
#define CHECKSUM_AT 148

/* Without this, nearly every changed header would be refused for its checksum. */
static void mend_checksums(char *bytes, size_t length)
{
    for (char *block = bytes; block + BLOCK <= bytes + length; block += BLOCK) {
        if (memcmp(block + 257, "ustar", 5) != 0)
            continue;
        unsigned sum = 0;
        memset(block + CHECKSUM_AT, ' ', 8);
        for (size_t i = 0; i < BLOCK; i++)
            sum += (unsigned char)block[i];
        text_format(block + CHECKSUM_AT, 7, "%06o", sum);
    }
}

static void require_unchanged(const char *path, const struct stat *before)
{
    struct stat now;
    REQUIRE(lstat(path, &now) == 0 && memcmp(&now.st_ctim, &before->st_ctim, sizeof now.st_ctim) == 0);
    REQUIRE(now.st_nlink == before->st_nlink && now.st_mode == before->st_mode && now.st_size == before->st_size);
}

FUZZ(bytes, length)
{
    REQUIRE(chdir(scratch()) == 0 && folder_make(AT_FDCWD, "around/layer", 0700));
    put_file("around/kept", "kept", 4);
    auto_free char *copy = malloc(length + 1);
    auto_close int from = memfd_create("layer", 0);
    auto_close int into = open("around/layer", O_RDONLY | O_DIRECTORY);
    struct stat around;
    struct stat kept;
    REQUIRE(copy && lstat("around", &around) == 0 && lstat("around/kept", &kept) == 0);
    memcpy(copy, bytes, length);
    mend_checksums(copy, length);
    REQUIRE(pwrite(from, copy, length, 0) == (ssize_t)length);

    auto_error cordon_error *error = NULL;
    struct unpack_request request = {from, into, length % 2 ? TAR_OVERLAY : TAR_OCI, true, NULL, -1, MEBIBYTE};
    struct unpacked result;
    bool ok = unpack_layer(&request, &result, &error);
    REQUIRE(ok == !error && (!ok || (digest_hex(result.diff_id) && result.size <= MEBIBYTE)));
    require_unchanged("around", &around);
    require_unchanged("around/kept", &kept);
    REQUIRE(tree_remove(AT_FDCWD, "around/layer"));
}
