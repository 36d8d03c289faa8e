#include "init/tar.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tar.h>
#include <unistd.h>

#define CHUNK ((size_t)128 << 10)
#define LONG_PATH 'L'
#define LONG_LINK 'K'
#define PAX_RECORDS 'x'
#define PERMISSIONS 01777U

struct header {
    char path[100], mode[8], uid[8], gid[8], size[12], modified[12], checksum[8], type, link[100], magic[8],
        owners_and_device[80], prefix[155], rest[12];
};
_Static_assert(sizeof(struct header) == TAR_BLOCK, "a header is one block");

static char chunk[CHUNK];
static uint64_t written;

static size_t padded(size_t length)
{
    return (length + TAR_BLOCK - 1) / TAR_BLOCK * TAR_BLOCK;
}

static bool get(void *bytes, size_t length)
{
    errno = EPIPE;
    return fread(bytes, 1, length, stdin) == length;
}

static bool put(const void *bytes, size_t length)
{
    written += length;
    return fwrite(bytes, 1, length, stdout) == length;
}

/* Octal, or big-endian binary if the first bit is set. */
static uint64_t get_number(const char *field, size_t size)
{
    bool is_binary = field[0] & 0x80;
    uint64_t number = is_binary && field[0] & 0x40 ? UINT64_MAX : 0;
    for (size_t i = is_binary; i < size && (is_binary || field[i] >= '0'); i++)
        number = is_binary ? number << 8 | (unsigned char)field[i] : number * 8 + (uint64_t)(field[i] - '0');
    return number;
}

static void put_number(char *field, size_t size, uint64_t number)
{
    bool is_binary = number >> 3 * (size - 1);
    for (size_t i = is_binary ? size : size - 1; i-- > 0; number >>= is_binary ? 8 : 3)
        field[i] = (char)(is_binary ? number & 0xff : '0' + (number & 7));
    if (is_binary)
        field[0] = (char)0x80;
}

/* Whole seconds, and perhaps a fraction. */
static struct timespec get_time(const char *text)
{
    char *rest;
    struct timespec time = {.tv_sec = strtoll(text, &rest, 10)};
    for (long unit = SECOND / 10, i = 1; rest[0] == '.' && unit && isdigit((unsigned char)rest[i]); unit /= 10, i++)
        time.tv_nsec += (rest[i] - '0') * unit;
    return time;
}

static bool take_record(struct tar_entry *entry, const char *record)
{
    const char *value;
    errno = ENAMETOOLONG;
    if ((value = text_after(record, "path=")))
        return text_format(entry->path, PATH_MAX, "%s", value);
    if ((value = text_after(record, "linkpath=")))
        return text_format(entry->link, PATH_MAX, "%s", value);
    if ((value = text_after(record, "mtime=")))
        entry->modified = get_time(value);
    else if ((value = text_after(record, "size=")))
        entry->size = strtoull(value, NULL, 10);
    else if ((value = text_after(record, "uid=")))
        entry->uid = (uid_t)strtoul(value, NULL, 10);
    else if ((value = text_after(record, "gid=")))
        entry->gid = (gid_t)strtoul(value, NULL, 10);
    return true;
}

/* The chunk holds pax records, each "LENGTH KEY=VALUE\n". They override the header that follows them. */
static bool take_records(struct tar_entry *entry, size_t size)
{
    chunk[size] = '\0';
    for (size_t at = 0, length; at < size; at += length) {
        char *rest;
        length = strtoul(chunk + at, &rest, 10);
        errno = EBADMSG;
        if (*rest != ' ' || length > size - at || rest + 1 >= chunk + at + length)
            return false;
        chunk[at + length - 1] = '\0';
        if (!take_record(entry, rest + 1))
            return false;
    }
    return true;
}

bool tar_read_header(struct tar_entry *entry)
{
    struct header header;
    if (!get(&header, sizeof header))
        return false;
    uint64_t records = header.type == PAX_RECORDS ? get_number(header.size, sizeof header.size) : 0;
    errno = EBADMSG;
    if (records >= CHUNK || (records && (!get(chunk, padded((size_t)records)) || !get(&header, sizeof header))))
        return false;
    text_format(entry->path, PATH_MAX, "%.*s%s%.*s", (int)sizeof header.prefix, header.prefix,
                header.prefix[0] ? "/" : "", (int)sizeof header.path, header.path);
    text_format(entry->link, PATH_MAX, "%.*s", (int)sizeof header.link, header.link);
    mode_t kind = header.type == DIRTYPE ? S_IFDIR : header.type == SYMTYPE ? S_IFLNK : S_IFREG;
    entry->mode = entry->path[0] ? kind | (get_number(header.mode, sizeof header.mode) & PERMISSIONS) : 0;
    entry->size = get_number(header.size, sizeof header.size);
    entry->uid = (uid_t)get_number(header.uid, sizeof header.uid);
    entry->gid = (gid_t)get_number(header.gid, sizeof header.gid);
    entry->modified = (struct timespec){.tv_sec = (time_t)get_number(header.modified, sizeof header.modified)};
    return take_records(entry, (size_t)records);
}

bool tar_read_content(int fd, uint64_t size)
{
    for (size_t step; size > 0; size -= step) {
        step = size < CHUNK ? (size_t)size : CHUNK;
        if (!get(chunk, padded(step)) || !fd_write_all(fd, chunk, step))
            return false;
    }
    return true;
}

static bool put_header(struct header *header, uint64_t size)
{
    put_number(header->size, sizeof header->size, size);
    memcpy(header->magic, "ustar  ", sizeof header->magic);
    memset(header->checksum, ' ', sizeof header->checksum);
    uint64_t sum = 0;
    for (size_t i = 0; i < sizeof *header; i++)
        sum += ((const unsigned char *)header)[i];
    put_number(header->checksum, sizeof header->checksum, sum);
    return put(header, sizeof *header);
}

static bool put_chunk(size_t length)
{
    memset(chunk + length, 0, padded(length) - length);
    return put(chunk, padded(length));
}

/* A name that does not fit its field goes ahead, as an entry of its own. */
static bool put_name(char *field, size_t size, char type, const char *name)
{
    size_t length = strlen(name) + 1;
    memcpy(field, name, length < size ? length : size);
    memcpy(chunk, name, length);
    return length <= size || (put_header(&(struct header){"././@LongLink", .type = type}, length) && put_chunk(length));
}

/* A header holds only whole seconds. Leading zeros give the record a fixed length. */
static bool put_time(struct timespec time)
{
    text_format(chunk, CHUNK, "39 mtime=%019lld.%09ld\n", (long long)time.tv_sec, time.tv_nsec);
    size_t length = strlen(chunk);
    return put_header(&(struct header){"././@PaxHeader", .type = PAX_RECORDS}, length) && put_chunk(length);
}

bool tar_write_header(const struct tar_entry *entry)
{
    mode_t mode = entry->mode;
    struct header header = {.type = S_ISREG(mode)   ? REGTYPE
                                    : S_ISDIR(mode) ? DIRTYPE
                                    : S_ISLNK(mode) ? SYMTYPE
                                                    : FIFOTYPE};
    put_number(header.mode, sizeof header.mode, mode & PERMISSIONS);
    struct timespec modified = entry->modified.tv_sec > 0 ? entry->modified : (struct timespec){0};
    put_number(header.modified, sizeof header.modified, (uint64_t)modified.tv_sec);
    return (!S_ISREG(mode) || !modified.tv_nsec || put_time(modified)) &&
           put_name(header.link, sizeof header.link, LONG_LINK, entry->link) &&
           put_name(header.path, sizeof header.path, LONG_PATH, entry->path) && put_header(&header, entry->size);
}

bool tar_write_content(int fd, uint64_t size)
{
    for (size_t step; size > 0; size -= step) {
        step = size < CHUNK ? (size_t)size : CHUNK;
        errno = ESTALE;
        if (read(fd, chunk, step) != (ssize_t)step || !put_chunk(step))
            return false;
    }
    return true;
}

bool tar_write_end(void)
{
    static const char end[2 * TAR_BLOCK];
    return put(end, sizeof end) && fflush(stdout) == 0;
}

uint64_t tar_bytes_written(void)
{
    return written;
}
