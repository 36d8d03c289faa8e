/* Reads git's index, versions 2 to 4, to learn which hidden and protected files git tracks. */
#include "base/path.h"
#include "base/text.h"
#include "facts/git.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define STAT_SIZE 40
#define SHA1_SIZE 20
#define SHA256_SIZE 32
#define FLAGS_SIZE 2
#define MODIFIED_OFFSET 8
#define MODE_OFFSET 24
#define SIZE_OFFSET 36
#define SUBMODULE_MODE 0160000
#define EXTENDED_FLAG 0x40
#define STAGE_FLAGS 0x30
#define NO_FILE_FLAGS 0x60 /* of the extended flags: skip-worktree and intent-to-add */
#define ENTRY_COUNT_LIMIT (1U << 24)

struct index {
    FILE *file;
    unsigned version;
    size_t hash_size;
    char path[PATH_MAX];
    size_t length;
    unsigned char fixed[STAT_SIZE + SHA256_SIZE + 2 * FLAGS_SIZE]; /* the part of the entry before its path */
};

static uint32_t big_endian(const unsigned char *bytes)
{
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

/* Version 4 gives each path as the number of bytes to drop from the one before, and what to add. */
static bool keep_shared_prefix(struct index *index)
{
    size_t dropped = 0;
    for (int byte; (byte = getc(index->file)) != EOF;) {
        dropped += (size_t)byte & 0x7f;
        if (dropped > index->length)
            return false;
        if (!(byte & 0x80)) {
            index->length -= dropped;
            return true;
        }
        dropped = (dropped + 1) << 7;
    }
    return false;
}

static bool next_entry(struct index *index)
{
    unsigned char *fixed = index->fixed;
    size_t size = STAT_SIZE + index->hash_size + FLAGS_SIZE;
    if (fread(fixed, size, 1, index->file) != 1)
        return false;
    if (fixed[size - FLAGS_SIZE] & EXTENDED_FLAG)
        size += fread(fixed + size, 1, FLAGS_SIZE, index->file);
    if (index->version < 4)
        index->length = 0;
    else if (!keep_shared_prefix(index))
        return false;

    for (int byte; (byte = getc(index->file)) != 0; index->path[index->length++] = (char)byte)
        if (byte == EOF || index->length + 1 == sizeof index->path)
            return false;
    index->path[index->length] = '\0';
    size_t padding = index->version < 4 ? 7 - (size + index->length) % 8 : 0;
    char skipped[8];
    return fread(skipped, 1, padding, index->file) == padding;
}

static size_t hash_size(struct arena *arena, const char *common)
{
    struct git_settings settings = {0};
    git_config_read(arena, path_join(arena, common, "config"), &settings);
    list_each (setting, &settings)
        if (git_setting_is(setting, "extensions", "objectformat") && text_equal(setting->value, "sha256"))
            return SHA256_SIZE;
    return SHA1_SIZE;
}

static void add_entry(struct arena *arena, const struct index *index, const char *root, struct git_entries *entries)
{
    const unsigned char *flags = index->fixed + STAT_SIZE + index->hash_size;
    char id[2 * SHA256_SIZE + 1];
    for (size_t i = 0; i < index->hash_size; i++)
        text_format(id + 2 * i, 3, "%02x", index->fixed[STAT_SIZE + i]);
    /* An unmerged path has an entry for each side. The last is the incoming one. */
    if (entries->count && text_equal(entries->items[entries->count - 1].path, index->path))
        entries->count--;
    list_add(arena, entries,
             (struct git_entry){arena_copy(arena, index->path), root, arena_copy(arena, id),
                                big_endian(index->fixed + MODIFIED_OFFSET), big_endian(index->fixed + SIZE_OFFSET),
                                .is_unmerged = flags[0] & STAGE_FLAGS,
                                .has_no_file = big_endian(index->fixed + MODE_OFFSET) == SUBMODULE_MODE ||
                                               ((flags[0] & EXTENDED_FLAG) && (flags[FLAGS_SIZE] & NO_FILE_FLAGS))});
}

/* Adds the entries that lie in the roots, and the roots that hold any. Either list may be NULL. */
static void read_index(struct arena *arena, int fd, const char *common, const struct strings *roots,
                       struct git_entries *entries, struct strings *used)
{
    struct stat status;
    if (!roots->count || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || lseek(fd, 0, SEEK_SET) != 0)
        return;
    auto_close int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    FILE *file = copy < 0 ? NULL : fdopen(copy, "r");
    if (!file)
        return;
    take_fd(&copy);
    unsigned char header[12] = {0};
    bool is_index = fread(header, sizeof header, 1, file) == 1 && memcmp(header, "DIRC", 4) == 0;
    struct index index = {file, big_endian(header + 4), .hash_size = hash_size(arena, common)};
    uint32_t count = is_index ? big_endian(header + 8) : 0;
    for (uint32_t i = 0; i < count && i < ENTRY_COUNT_LIMIT && next_entry(&index); i++) {
        list_each (root, roots) {
            if (!path_within(index.path, *root))
                continue;
            if (used)
                strings_add_once(arena, used, *root);
            if (entries && entries->count < GIT_ENTRY_LIMIT)
                add_entry(arena, &index, *root, entries);
        }
    }
    (void)fclose(file);
}

struct git_entries git_index_entries(struct arena *arena, int index, const char *common, const struct strings *roots)
{
    struct git_entries entries = {0};
    read_index(arena, index, common, roots, &entries, NULL);
    return entries;
}

void git_gather_tracked(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    if (!facts->hide.count || !facts->git.folder)
        return;
    struct strings roots = {0};
    list_each (hidden, &facts->hide) {
        const char *relative = path_below(hidden->path, policy->workspace);
        if (relative && relative[0])
            list_add(arena, &roots, relative);
    }
    const char *path = path_join(arena, facts->git.folder, "index");
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW);
    read_index(arena, fd, facts->git.common, &roots, NULL, &facts->git.tracked);
}
