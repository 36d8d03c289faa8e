/* The layout is that of gitformat-index(5), versions 2 to 4. Both files are untrusted. */
#include "storage/git_index.h"

#include "storage/entry.h"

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

static bool entries_equal(const struct buffer *one, const struct buffer *other, size_t hash_size)
{
    size_t at = HEADER_SIZE;
    for (size_t left = number_at(one->bytes + 8); left > 0; left--) {
        size_t end = entry_end(one, at, hash_size);
        if (!end || end > other->length ||
            memcmp(one->bytes + at + MODE_OFFSET, other->bytes + at + MODE_OFFSET, 4) != 0 ||
            memcmp(one->bytes + at + STAT_SIZE, other->bytes + at + STAT_SIZE, end - at - STAT_SIZE) != 0)
            return false;
        at = end;
    }
    return ends_whole(one, at, hash_size) && ends_whole(other, at, hash_size);
}

bool git_index_equal(int root, const char *path, int other_root, const char *other_path)
{
    auto_buffer struct buffer one = BUFFER_UP_TO(INDEX_LIMIT);
    auto_buffer struct buffer other = BUFFER_UP_TO(INDEX_LIMIT);
    /* The file does not name its hash function, but only the right size parses to its very end. */
    return entry_content(root, path, S_IFREG, &one) && entry_content(other_root, other_path, S_IFREG, &other) &&
           one.length >= HEADER_SIZE && other.length >= HEADER_SIZE && memcmp(one.bytes, "DIRC", 4) == 0 &&
           memcmp(one.bytes, other.bytes, HEADER_SIZE) == 0 &&
           (entries_equal(&one, &other, SHA1_SIZE) || entries_equal(&one, &other, SHA256_SIZE));
}
