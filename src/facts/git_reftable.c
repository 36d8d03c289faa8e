/* Reads the object ids in a reftable: those of its references, and those in its logs. The file is untrusted. */
#include "base/library.h"
#include "facts/git.h"

#include <string.h>

#define HEADER_SIZE 24 /* version 2 adds the name of the hash function */
#define HASH_NAME_SIZE 4
#define FOOTER_REST 44 /* after the footer's copy of the header */
#define LOG_POSITION_OFFSET 24
#define BLOCK_HEADER_SIZE 4
#define INFLATED_LIMIT ((size_t)32 << 20)
#define TIME_ZONE_SIZE 2

enum {
    REF_DELETED,
    REF_ID,
    REF_PEELED,
    REF_SYMBOLIC
};

struct span {
    const unsigned char *at, *end;
};

struct table {
    const unsigned char *bytes;
    size_t length; /* without the footer */
    size_t header_size, hash_size;
    struct buffer *ids;
};

static void skip(struct span *span, uint64_t count)
{
    span->at = count < (uint64_t)(span->end - span->at) ? span->at + count : span->end;
}

static uint64_t read_varint(struct span *span)
{
    uint64_t value = 0;
    for (; span->at < span->end; value = (value + 1) << 7) {
        value |= *span->at & 0x7fU;
        if (!(*span->at++ & 0x80))
            break;
    }
    return value;
}

static void skip_text(struct span *span)
{
    skip(span, read_varint(span));
}

static void read_id(const struct table *table, struct span *span)
{
    char id[GIT_ID_SIZE];
    if ((size_t)(span->end - span->at) >= table->hash_size) {
        git_format_id(id, span->at, table->hash_size);
        buffer_format(table->ids, "%s\n", id);
    }
    skip(span, table->hash_size);
}

/* A block ends with a table of three-byte offsets and their count. */
static void read_block(const struct table *table, const unsigned char *start, size_t length, bool is_log)
{
    size_t trailer = length < 2 ? SIZE_MAX : 2 + 3 * git_big_endian(start + length - 2, 2);
    for (struct span span = {start, start + (trailer < length ? length - trailer : 0)}; span.at < span.end;) {
        read_varint(&span); /* how much of the key is shared with the one before */
        uint64_t suffix = read_varint(&span);
        uint64_t type = suffix & 7;
        skip(&span, suffix >> 3);
        if (!is_log) {
            read_varint(&span); /* the update's number */
            if (type == REF_SYMBOLIC)
                skip_text(&span);
            for (uint64_t i = 0; type <= REF_PEELED && i < type; i++)
                read_id(table, &span);
        } else if (type != REF_DELETED) {
            read_id(table, &span);
            read_id(table, &span);
            skip_text(&span);   /* name */
            skip_text(&span);   /* email */
            read_varint(&span); /* time */
            skip(&span, TIME_ZONE_SIZE);
            skip_text(&span); /* message */
        }
    }
}

/* The size of the block's content, or 0. The first block counts the file's header as its own. */
static size_t content_size(const struct table *table, size_t at, unsigned char type)
{
    if (at > table->length || table->length - at < BLOCK_HEADER_SIZE || table->bytes[at] != type)
        return 0;
    size_t size = git_big_endian(table->bytes + at + 1, 3);
    size_t before = BLOCK_HEADER_SIZE + (at == table->header_size ? at : 0);
    return size > before ? size - before : 0;
}

static void read_references(const struct table *table)
{
    for (size_t at = table->header_size, size; (size = content_size(table, at, 'r'));) {
        at += BLOCK_HEADER_SIZE;
        if (size > table->length - at)
            return;
        read_block(table, table->bytes + at, size, false);
        for (at += size; at < table->length && !table->bytes[at];)
            at++;
    }
}

/* A log block is deflated, and states only its inflated size. */
static void read_logs(const struct table *table, size_t at)
{
    int (*uncompress)(unsigned char *, unsigned long *, const unsigned char *, unsigned long *) = NULL;
    if (!library_load("libz.so.1", "", LIBRARY_NAME(uncompress2), &uncompress))
        return;
    for (size_t total = 0, size; (size = content_size(table, at, 'g')) && (total += size) <= INFLATED_LIMIT;) {
        at += BLOCK_HEADER_SIZE;
        auto_free unsigned char *content = malloc(size);
        unsigned long inflated = size;
        unsigned long used = table->length - at;
        if (!content || uncompress(content, &inflated, table->bytes + at, &used) != 0 || table->ids->failed)
            return;
        read_block(table, content, inflated, true);
        at += used;
    }
}

void git_reftable_ids(const char *bytes, size_t length, struct buffer *ids)
{
    if (length < 2 * HEADER_SIZE + FOOTER_REST || memcmp(bytes, "REFT", 4) != 0)
        return;
    bool names_hash = bytes[4] == 2;
    struct table table = {(const unsigned char *)bytes, .header_size = HEADER_SIZE + (names_hash ? HASH_NAME_SIZE : 0),
                          .ids = ids};
    table.hash_size = names_hash && memcmp(bytes + HEADER_SIZE, "s256", 4) == 0 ? GIT_SHA256_SIZE : GIT_SHA1_SIZE;
    table.length = length - table.header_size - FOOTER_REST;
    read_references(&table);
    size_t logs = git_big_endian(table.bytes + length - FOOTER_REST + LOG_POSITION_OFFSET, 8);
    read_logs(&table, logs ? logs : table.header_size);
}
