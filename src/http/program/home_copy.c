#include "http/program/home_copy.h"

#include "base/file.h"
#include "base/text.h"
#include "storage/entry.h"

#define DEPTH_LIMIT 250
/* What an entry costs beside its bytes, so that empty files are not free. */
#define ENTRY_COST 512

struct copier {
    uint64_t limit, size;
    cordon_error **error;
};

static bool copy_folder(struct copier *copier, int from, int to, unsigned depth);

/* fd has O_PATH. */
static bool set_mode(int fd, mode_t mode)
{
    char path[32];
    return text_format(path, sizeof path, "/proc/self/fd/%d", fd) && chmod(path, mode & 07777) == 0;
}

static bool copy_subfolder(struct copier *copier, int source, const struct stat *status, int to, const char *name,
                           unsigned depth)
{
    auto_close int copy = mkdirat(to, name, 0700) == 0 ? entry_open(to, name, O_RDONLY | O_DIRECTORY) : -1;
    return copy >= 0 && copy_folder(copier, source, copy, depth + 1) &&
           futimens(copy, (struct timespec[]){status->st_atim, status->st_mtim}) == 0 &&
           fchmod(copy, status->st_mode & ENTRY_PERMISSIONS) == 0;
}

/* What its owner may not read is opened up meanwhile. */
static bool copy_entry(struct copier *copier, int from, int to, const char *name, unsigned depth)
{
    struct stat status;
    auto_close int source = entry_open(from, name, O_PATH | O_NOFOLLOW);
    if (source < 0 || fstat(source, &status) != 0)
        return errno == ENOENT;
    mode_t mode = status.st_mode, needed = S_ISDIR(mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
    if (!S_ISDIR(mode) && !S_ISREG(mode) && !S_ISLNK(mode))
        return true;
    copier->size += ENTRY_COST + (uint64_t)status.st_size;
    bool is_shut = geteuid() != 0 && (mode & needed) != needed;
    if (copier->size > copier->limit || (is_shut && !set_mode(source, mode | needed)))
        return false;
    bool is_copied = S_ISDIR(mode) ? copy_subfolder(copier, source, &status, to, name, depth)
                                   : entry_copy(from, name, mode, to, name);
    return (!is_shut || set_mode(source, mode)) && is_copied &&
           (geteuid() != 0 || fchownat(to, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) == 0);
}

static bool copy_folder(struct copier *copier, int from, int to, unsigned depth)
{
    auto_arena struct arena arena = {0};
    struct strings names = {0};
    if (depth > DEPTH_LIMIT)
        return fail(copier->error, ERROR_INVALID, "the home has folders more than %d deep", DEPTH_LIMIT);
    if (!entry_list(&arena, from, "", &names) || !arena_check(&arena, copier->error))
        return fail_errno(copier->error, "cannot list a folder of the home");
    list_each (name, &names)
        if (!copy_entry(copier, from, to, *name, depth))
            return copier->size <= copier->limit && fail_errno(copier->error, "cannot copy '%s' of the home", *name);
    return true;
}

bool home_copy(const char *from, const char *to, uint64_t limit, uint64_t *size, cordon_error **error)
{
    auto_close int source = open(from, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_close int target = source < 0 ? -1 : open(to, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (target < 0)
        return fail_errno(error, "cannot copy the home");
    struct copier copier = {limit, *size, error};
    bool is_copied = copy_folder(&copier, source, target, 0);
    *size = copier.size;
    return is_copied;
}
