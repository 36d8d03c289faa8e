/* Lists the paths in git's index, versions 2 to 4, to warn when a hidden file is in the history too. */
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
#define EXTENDED_FLAG 0x40
#define ENTRY_COUNT_LIMIT (1U << 24)

struct index {
    FILE *file;
    unsigned version;
    size_t hash_size;
    char path[PATH_MAX];
    size_t length;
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
    unsigned char fixed[STAT_SIZE + SHA256_SIZE + FLAGS_SIZE];
    size_t size = STAT_SIZE + index->hash_size + FLAGS_SIZE;
    if (fread(fixed, size, 1, index->file) != 1)
        return false;
    if (fixed[size - FLAGS_SIZE] & EXTENDED_FLAG)
        size += fread(fixed, 1, FLAGS_SIZE, index->file);
    if (index->version < 4)
        index->length = 0;
    else if (!keep_shared_prefix(index))
        return false;

    for (int byte; (byte = getc(index->file)) != 0; index->path[index->length++] = (char)byte)
        if (byte == EOF || index->length + 1 == sizeof index->path)
            return false;
    index->path[index->length] = '\0';
    size_t padding = index->version < 4 ? 7 - (size + index->length) % 8 : 0;
    return fread(fixed, 1, padding, index->file) == padding;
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

static void match_entries(struct arena *arena, const struct policy *policy, struct facts *facts, FILE *file)
{
    unsigned char header[12];
    if (fread(header, sizeof header, 1, file) != 1 || memcmp(header, "DIRC", 4) != 0)
        return;
    struct index index = {file, big_endian(header + 4), .hash_size = hash_size(arena, facts->git.common)};
    uint32_t count = big_endian(header + 8);
    for (uint32_t i = 0; i < count && i < ENTRY_COUNT_LIMIT && next_entry(&index); i++) {
        list_each (hidden, &facts->hide) {
            const char *relative = path_below(hidden->path, policy->workspace);
            if (relative && relative[0] && path_within(index.path, relative))
                strings_add_once(arena, &facts->git.tracked, relative);
        }
    }
}

void git_gather_tracked(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    if (!facts->hide.count || !facts->git.folder)
        return;
    const char *path = path_join(arena, facts->git.folder, "index");
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW);
    struct stat status;
    FILE *file = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? fdopen(fd, "r") : NULL;
    if (!file)
        return;
    take_fd(&fd);
    match_entries(arena, policy, facts, file);
    (void)fclose(file);
}
