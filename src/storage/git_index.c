#include "storage/git_index.h"

#include <fcntl.h>

uint64_t git_index_digest(int root, const char *path, const struct entry *expected)
{
    const char *name;
    auto_close int folder = entry_open_parent(root, path, &name);
    auto_close int fd = entry_open(root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return 0;
    struct entry found = entry_of(&status);
    return !expected || entry_equal(&found, expected) ? git_index_hash(&(struct git_index){fd, {folder, -1}}) : 0;
}
