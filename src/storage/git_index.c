/* The layout is that of gitformat-index(5), versions 2 to 4. The files are untrusted. */
#include "storage/git_index.h"

#include "base/file.h"
#include "base/hash.h"

#include <string.h>

#define INDEX_LIMIT ((size_t)1 << 30)
#define HEADER_SIZE 12
#define STAT_SIZE 40
#define MODE_OFFSET 24
#define EXTENDED_FLAG 0x40
#define SHA1_SIZE 20
#define SHA256_SIZE 32

static size_t number_at(const char *at)
{
    const unsigned char *bytes = (const unsigned char *)at;
    return (size_t)bytes[0] << 24 | (size_t)bytes[1] << 16 | (size_t)bytes[2] << 8 | bytes[3];
}

/* Where the entry that begins at start ends, or 0 if it is cut short. */
static size_t entry_end(const struct buffer *index, size_t start, size_t hash_size)
{
    bool is_compressed = number_at(index->bytes + 4) == 4;
    size_t at = start + STAT_SIZE + hash_size;
    if (at >= index->length)
        return 0;
    at += index->bytes[at] & EXTENDED_FLAG ? 4 : 2;
    while (is_compressed && at < index->length && (index->bytes[at++] & 0x80))
        continue;
    const char *nul = at < index->length ? memchr(index->bytes + at, 0, index->length - at) : NULL;
    if (!nul)
        return 0;
    size_t size = (size_t)(nul - index->bytes) + 1 - start;
    size_t end = start + (is_compressed ? size : (size + 7) / 8 * 8);
    return end <= index->length ? end : 0;
}

/* Whether extensions and a checksum fill the rest exactly. A split index keeps entries in another file. */
static bool ends_whole(const struct buffer *index, size_t at, size_t hash_size)
{
    while (at + 8 + hash_size <= index->length && memcmp(index->bytes + at, "link", 4) != 0 &&
           number_at(index->bytes + at + 4) < index->length)
        at += 8 + number_at(index->bytes + at + 4);
    return at + hash_size == index->length;
}

static uint64_t digest_entries(const struct buffer *index, size_t hash_size)
{
    uint64_t digest = hash_add(HASH_START, index->bytes, HEADER_SIZE);
    size_t at = HEADER_SIZE;
    for (size_t left = number_at(index->bytes + 8); left > 0; left--) {
        size_t end = entry_end(index, at, hash_size);
        if (!end)
            return 0;
        digest = hash_add(digest, index->bytes + at + MODE_OFFSET, 4);
        digest = hash_add(digest, index->bytes + at + STAT_SIZE, end - at - STAT_SIZE);
        at = end;
    }
    return ends_whole(index, at, hash_size) ? digest : 0;
}

uint64_t git_index_digest(int root, const char *path, const struct entry *expected)
{
    auto_close int fd = entry_open(root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    auto_buffer struct buffer index = BUFFER_UP_TO(INDEX_LIMIT);
    struct stat status;
    char signature[4];
    if (fd < 0 || pread(fd, signature, 4, 0) != 4 || memcmp(signature, "DIRC", 4) != 0 || fstat(fd, &status) != 0)
        return 0;
    struct entry found = entry_of(&status);
    if ((expected && !entry_equal(&found, expected)) || !file_read_fd(fd, &index) || index.length < HEADER_SIZE)
        return 0;
    /* The file does not name its hash function, but only the right size parses to its very end. */
    uint64_t digest = digest_entries(&index, SHA1_SIZE);
    return digest ? digest : digest_entries(&index, SHA256_SIZE);
}

bool git_index_equal(int root, const char *path, int other_root, const char *other_path)
{
    uint64_t digest = git_index_digest(root, path, NULL);
    return digest && digest == git_index_digest(other_root, other_path, NULL);
}
