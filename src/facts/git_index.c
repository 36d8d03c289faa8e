#include "facts/git_index.h"

#include "base/hash.h"
#include "base/path.h"
#include "base/text.h"
#include "facts/git.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#define INDEX_LIMIT ((off_t)1 << 30)
#define HEADER_SIZE 12
#define STAT_SIZE 40
#define FLAGS_SIZE 2
#define CHANGED_OFFSET 0
#define MODIFIED_OFFSET 8
#define INODE_OFFSET 20
#define MODE_OFFSET 24
#define SIZE_OFFSET 36
#define SUBMODULE_MODE 0160000
#define EXTENDED_FLAG 0x4000
#define STAGE_FLAGS 0x3000
#define LENGTH_MASK 0x0fff
#define NO_FILE_FLAGS 0x6000 /* of the extended flags: skip-worktree and intent-to-add */
#define WORD_BITS 64

/* A position in a file. Several can share a descriptor. */
struct input {
    int fd;
    off_t at, start; /* start is the position of bytes[0] */
    size_t length;
    unsigned char bytes[8192];
};

struct record {
    unsigned char status[STAT_SIZE], id[GIT_SHA256_SIZE];
    unsigned flags, extended_flags;
    size_t length;
    char path[PATH_MAX];
};

/* Goes through the entries of one file. */
struct cursor {
    struct input input;
    unsigned version;
    size_t hash_size;
    uint32_t left;
    struct record record;
};

/* An EWAH bitmap, read bit by bit. Each marker word gives a run of equal words, and how many literal words follow. */
struct bitmap {
    struct input input;
    uint64_t words_left, run_left, literals_left;
    uint64_t word;
    unsigned bits_left;
};

/*
 * A split index names a shared file, and has two bitmaps over that file's entries: the deleted and the replaced. Its
 * own entries are the replacements, which have no paths, and then the additions.
 */
struct reader {
    struct cursor added, replacements, shared;
    struct bitmap deleted, replaced;
    int shared_file;
    bool has_added, has_shared; /* the cursor's record is yet to be returned */
    bool is_damaged;
};

static bool read_bytes(struct input *input, unsigned char *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (input->at < input->start || input->at >= input->start + (off_t)input->length) {
            ssize_t length = pread(input->fd, input->bytes, sizeof input->bytes, input->at);
            if (length <= 0 || input->at > INDEX_LIMIT)
                return false;
            input->start = input->at;
            input->length = (size_t)length;
        }
        bytes[i] = input->bytes[input->at++ - input->start];
    }
    return true;
}

/* 0 at the end of the file. */
static uint64_t read_number(struct input *input, size_t size)
{
    unsigned char bytes[8];
    return read_bytes(input, bytes, size) ? git_big_endian(bytes, size) : 0;
}

static uint32_t status_field(const struct record *record, size_t offset)
{
    return (uint32_t)git_big_endian(record->status + offset, 4);
}

static bool start_cursor(struct cursor *cursor, int fd, size_t hash_size)
{
    *cursor = (struct cursor){.input.fd = fd, .hash_size = hash_size};
    unsigned char header[HEADER_SIZE];
    if (!read_bytes(&cursor->input, header, sizeof header) || memcmp(header, "DIRC", 4) != 0)
        return false;
    cursor->version = (unsigned)git_big_endian(header + 4, 4);
    cursor->left = (uint32_t)git_big_endian(header + 8, 4);
    return cursor->version >= 2 && cursor->version <= 4;
}

/* Version 4 gives each path as the number of bytes to drop from the one before, and what to add. */
static bool keep_shared_prefix(struct cursor *cursor)
{
    size_t dropped = 0;
    for (unsigned char byte; read_bytes(&cursor->input, &byte, 1); dropped = (dropped + 1) << 7) {
        dropped += byte & 0x7fU;
        if (dropped > cursor->record.length)
            return false;
        if (!(byte & 0x80)) {
            cursor->record.length -= dropped;
            return true;
        }
    }
    return false;
}

/* False at the end, and at a damaged entry, where cursor->left stays above 0. */
static bool advance(struct cursor *cursor)
{
    struct input *input = &cursor->input;
    struct record *record = &cursor->record;
    off_t start = input->at;
    if (!cursor->left || !read_bytes(input, record->status, STAT_SIZE) ||
        !read_bytes(input, record->id, cursor->hash_size))
        return false;
    record->flags = (unsigned)read_number(input, FLAGS_SIZE);
    record->extended_flags = record->flags & EXTENDED_FLAG ? (unsigned)read_number(input, FLAGS_SIZE) : 0;
    if (cursor->version < 4)
        record->length = 0;
    else if (!keep_shared_prefix(cursor))
        return false;
    for (;; record->length++) {
        if (record->length == sizeof record->path ||
            !read_bytes(input, (unsigned char *)record->path + record->length, 1))
            return false;
        if (!record->path[record->length])
            break;
    }
    if (cursor->version < 4)
        input->at = start + (input->at - start + 7) / 8 * 8;
    if ((record->flags & LENGTH_MASK) != record->length || !status_field(record, MODE_OFFSET))
        return false;
    record->flags &= ~(unsigned)LENGTH_MASK;
    cursor->left--;
    return true;
}

/* Whether entries, extensions and a checksum fill the file exactly. Finds the extension of a split index. */
static bool is_whole(struct cursor *cursor, off_t size, off_t *link, uint64_t *link_size)
{
    while (advance(cursor))
        continue;
    struct input *input = &cursor->input;
    off_t end = size - (off_t)cursor->hash_size;
    *link = 0;
    for (unsigned char name[4]; !cursor->left && input->at + 8 <= end && read_bytes(input, name, 4) && name[0];) {
        uint64_t length = read_number(input, 4);
        if (memcmp(name, "link", 4) == 0) {
            *link = input->at;
            *link_size = length;
        }
        input->at += (off_t)length;
    }
    return !cursor->left && input->at == end;
}

/* Returns the position after the bitmap. */
static off_t start_bitmap(struct bitmap *bitmap, int fd, off_t at)
{
    bitmap->input.fd = fd;
    bitmap->input.at = at + 4; /* past the count of bits */
    bitmap->words_left = read_number(&bitmap->input, 4);
    if (bitmap->words_left > (uint64_t)INDEX_LIMIT / 8)
        bitmap->words_left = 0;
    return bitmap->input.at + (off_t)bitmap->words_left * 8 + 4;
}

static bool next_bit(struct bitmap *bitmap)
{
    while (!bitmap->bits_left) {
        if (bitmap->run_left) {
            bitmap->run_left--;
            bitmap->bits_left = WORD_BITS;
            break;
        }
        if (!bitmap->words_left)
            return false;
        bitmap->words_left--;
        uint64_t word = read_number(&bitmap->input, 8);
        if (bitmap->literals_left) {
            bitmap->literals_left--;
            bitmap->word = word;
            bitmap->bits_left = WORD_BITS;
        } else {
            bitmap->word = word & 1 ? UINT64_MAX : 0;
            bitmap->run_left = word >> 1 & UINT32_MAX;
            bitmap->literals_left = word >> 33;
        }
    }
    return bitmap->word >> (WORD_BITS - bitmap->bits_left--) & 1;
}

static off_t size_of_regular(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

static bool start_split(struct reader *reader, const struct git_index *index, off_t link, uint64_t link_size)
{
    size_t hash_size = reader->added.hash_size;
    unsigned char id[GIT_SHA256_SIZE];
    char hex[GIT_ID_SIZE];
    char name[sizeof "sharedindex." + GIT_ID_SIZE];
    if (link_size < hash_size || pread(index->file, id, hash_size, link) != (ssize_t)hash_size)
        return false;
    git_format_id(hex, id, hash_size);
    if (!hex[strspn(hex, "0")])
        return true;
    text_format(name, sizeof name, "sharedindex.%s", hex);
    for (size_t i = 0; i < COUNT_OF(index->folders) && reader->shared_file < 0; i++)
        reader->shared_file = git_open(index->folders[i], name);
    if (link_size > hash_size)
        start_bitmap(&reader->replaced, index->file,
                     start_bitmap(&reader->deleted, index->file, link + (off_t)hash_size));
    reader->replacements = reader->added;
    return size_of_regular(reader->shared_file) && start_cursor(&reader->shared, reader->shared_file, hash_size);
}

static void stop_reader(struct reader *reader)
{
    close_fd(&reader->shared_file);
}

#define auto_reader __attribute__((cleanup(stop_reader)))

/* The file does not name its hash function, but only the right size parses to its very end. */
static void start_reader(struct reader *reader, const struct git_index *index)
{
    static const size_t hash_sizes[] = {GIT_SHA1_SIZE, GIT_SHA256_SIZE};
    *reader = (struct reader){.shared_file = -1, .is_damaged = true};
    off_t size = size_of_regular(index->file);
    for (size_t i = 0; size && i < COUNT_OF(hash_sizes); i++) {
        off_t link = 0;
        uint64_t link_size = 0;
        if (!start_cursor(&reader->added, index->file, hash_sizes[i]) ||
            !is_whole(&reader->added, size, &link, &link_size))
            continue;
        reader->is_damaged = !start_cursor(&reader->added, index->file, hash_sizes[i]) ||
                             (link && !start_split(reader, index, link, link_size));
        return;
    }
}

static bool advance_shared(struct reader *reader)
{
    struct record *record = &reader->shared.record;
    while (advance(&reader->shared)) {
        if (next_bit(&reader->replaced)) {
            reader->is_damaged |= !advance(&reader->replacements);
            memcpy(record, &reader->replacements.record, offsetof(struct record, length));
        }
        if (!next_bit(&reader->deleted))
            return true;
    }
    reader->is_damaged |= reader->shared.left != 0;
    return false;
}

/* The entries come in git's order: by path, then by stage. NULL at the end, and after damage. */
static const struct record *next_record(struct reader *reader)
{
    const struct record *added = &reader->added.record;
    const struct record *shared = &reader->shared.record;
    while (!reader->is_damaged && !reader->has_added && advance(&reader->added))
        reader->has_added = added->length != 0;
    if (!reader->is_damaged && !reader->has_shared)
        reader->has_shared = advance_shared(reader);
    reader->is_damaged |= !reader->has_added && reader->added.left;
    if (reader->is_damaged || (!reader->has_added && !reader->has_shared))
        return NULL;
    int order = !reader->has_added ? 1 : !reader->has_shared ? -1 : strcmp(added->path, shared->path);
    if (order == 0)
        order = (int)(added->flags & STAGE_FLAGS) - (int)(shared->flags & STAGE_FLAGS);
    reader->has_added &= order > 0;
    reader->has_shared &= order < 0;
    return order <= 0 ? added : shared;
}

static struct git_entry entry_of(struct arena *arena, const struct record *record, size_t hash_size, const char *root)
{
    char id[GIT_ID_SIZE];
    git_format_id(id, record->id, hash_size);
    return (struct git_entry){arena_copy(arena, record->path),
                              root,
                              arena_copy(arena, id),
                              status_field(record, MODIFIED_OFFSET),
                              status_field(record, SIZE_OFFSET),
                              .is_unmerged = record->flags & STAGE_FLAGS,
                              .has_no_file = status_field(record, MODE_OFFSET) == SUBMODULE_MODE ||
                                             (record->extended_flags & NO_FILE_FLAGS)};
}

struct git_entries git_index_entries(struct arena *arena, const struct git_index *index, const struct strings *roots)
{
    struct git_entries entries = {0};
    if (!roots->count)
        return entries;
    auto_reader struct reader reader;
    start_reader(&reader, index);
    for (const struct record *record; entries.count < GIT_ENTRY_LIMIT && (record = next_record(&reader));) {
        list_each (root, roots) {
            if (!path_within(record->path, *root))
                continue;
            /* An unmerged path has an entry for each side. The last is the incoming one. */
            if (entries.count && text_equal(entries.items[entries.count - 1].path, record->path))
                entries.count--;
            list_add(arena, &entries, entry_of(arena, record, reader.added.hash_size, *root));
        }
    }
    return entries;
}

struct strings git_index_used_roots(struct arena *arena, const struct git_index *index, const struct strings *roots)
{
    struct strings used = {0};
    auto_reader struct reader reader;
    start_reader(&reader, index);
    for (const struct record *record; (record = next_record(&reader));)
        list_each (root, roots)
            if (path_within(record->path, *root))
                strings_add_once(arena, &used, *root);
    return used;
}

bool git_index_each(const struct git_index *index, void (*visit)(void *context, const char *path), void *context)
{
    auto_reader struct reader reader;
    start_reader(&reader, index);
    for (const struct record *record; (record = next_record(&reader));)
        visit(context, record->path);
    return !reader.is_damaged;
}

uint64_t git_index_hash(const struct git_index *index)
{
    auto_reader struct reader reader;
    start_reader(&reader, index);
    uint64_t hash = HASH_START;
    for (const struct record *record; (record = next_record(&reader));) {
        const unsigned numbers[] = {status_field(record, MODE_OFFSET), record->flags, record->extended_flags};
        unsigned char bytes[sizeof numbers];
        memcpy(bytes, numbers, sizeof bytes);
        hash = hash_add(hash, bytes, sizeof bytes);
        hash = hash_add(hash, record->id, reader.added.hash_size);
        hash = hash_add(hash, record->path, record->length + 1);
    }
    return reader.is_damaged ? 0 : hash;
}

bool git_index_equal(const struct git_index *one, const struct git_index *other)
{
    uint64_t hash = git_index_hash(one);
    return hash && hash == git_index_hash(other);
}

/* A file deeper down would prove nothing: a folder can be moved without changing the times of what it holds. */
bool git_index_describes(const struct git_index *index, int checkout)
{
    auto_reader struct reader reader;
    start_reader(&reader, index);
    struct stat status;
    for (const struct record *record; (record = next_record(&reader));)
        if (!strchr(record->path, '/') && fstatat(checkout, record->path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(status.st_mode) && (uint32_t)status.st_ino == status_field(record, INODE_OFFSET) &&
            (uint32_t)status.st_ctim.tv_sec == status_field(record, CHANGED_OFFSET))
            return true;
    return false;
}
