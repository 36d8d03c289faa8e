#include "init/files.h"

#include "base/compat.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "init/attributes.h"
#include "init/reply.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

void files_answer(struct init *init, const struct frame *request, bool succeeded, const struct frame *done)
{
    if (succeeded)
        reply(init, done);
    else
        reply_failure(init, request->id, errno, "");
}

bool files_are_in_order(const struct init *init, const struct frame *request)
{
    errno = EPROTO;
    return init->is_helper && frame_is_whole(request);
}

struct stat files_own_program(void)
{
    struct stat program;
    return stat("/proc/self/exe", &program) == 0 ? program : (struct stat){0};
}

/* Files in /proc are refused: they would show the exec helper's own memory and program, which no command may see. */
bool files_is_own(int fd, const struct stat *status, const struct stat *program)
{
    struct statfs system;
    return fstatfs(fd, &system) != 0 || system.f_type == PROC_SUPER_MAGIC ||
           (program->st_mode && program->st_dev == status->st_dev && program->st_ino == status->st_ino);
}

static bool is_own(int fd, const struct stat *status)
{
    struct stat program = files_own_program();
    return files_is_own(fd, status, &program);
}

static bool is_plain(const struct stat *status, bool may_be_folder)
{
    errno = S_ISDIR(status->st_mode) ? EISDIR : EINVAL;
    return S_ISREG(status->st_mode) || (may_be_folder && S_ISDIR(status->st_mode));
}

/* Opening a device or a FIFO has effects of its own, so the kind is checked before as well as after. */
int files_open_plain(const char *path, int flags, mode_t mode, struct stat *status)
{
    if (stat(path, status) == 0 && !is_plain(status, flags & O_DIRECTORY))
        return -1;
    auto_close int fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, mode);
    if (fd < 0 || fstat(fd, status) != 0 || !is_plain(status, flags & O_DIRECTORY))
        return -1;
    if (!is_own(fd, status))
        return take_fd(&fd);
    errno = EACCES;
    return -1;
}

bool files_make_parents(const char *path)
{
    char parent[PATH_MAX];
    const char *slash = strrchr(path, '/');
    errno = ENAMETOOLONG;
    return !slash || slash == path ||
           (text_format(parent, sizeof parent, "%.*s", (int)(slash - path), path) &&
            folder_make(AT_FDCWD, parent, 0777));
}

/* Asked only for the size, an overlay also counts the attributes that it hides. */
static bool has_attributes(int fd)
{
    char names[1024];
    ssize_t size = flistxattr(fd, names, sizeof names);
    return size > 0 || (size < 0 && errno == ERANGE);
}

/* A rename would lose the file's other names, its owner or its attributes, and cannot replace a mount. */
static bool can_be_replaced(int fd, const struct stat *status)
{
    struct statx extended;
    return status->st_nlink == 1 && status->st_uid == (uid_t)setfsuid((uid_t)-1) &&
           status->st_gid == (gid_t)setfsgid((gid_t)-1) && !has_attributes(fd) &&
           statx(fd, "", AT_EMPTY_PATH, 0, &extended) == 0 && !(extended.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

bool files_name_draft(char name[PATH_MAX], const char *path)
{
    char id[DRAFT_ID_LENGTH + 1];
    const char *slash = strrchr(path, '/');
    errno = ENAMETOOLONG;
    return slash && text_random(id, sizeof id) &&
           text_format(name, PATH_MAX, "%.*s/" DRAFT_PREFIX "%s", (int)(slash - path), path, id);
}

static int open_beside(struct draft_file *draft, mode_t mode)
{
    char name[PATH_MAX];
    if (!files_name_draft(name, draft->path) || !(draft->temporary = strdup(name)))
        return -1;
    int fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        free(take(draft->temporary));
    return fd;
}

static int open_to_write(struct init *init, const char *path, mode_t mode, struct stat *status)
{
    struct draft_file *draft = &init->draft;
    /* Writing through a link that leads nowhere makes its target. */
    bool is_link = lstat(path, status) == 0 && S_ISLNK(status->st_mode);
    auto_close int old = files_open_plain(path, O_WRONLY | (is_link ? O_CREAT : 0), mode, status);
    if (old < 0 && text_ends_with(path, "/"))
        errno = EISDIR;
    if (old < 0)
        return errno == ENOENT && files_make_parents(path) && (draft->path = strdup(path)) ? open_beside(draft, mode)
                                                                                           : -1;
    if (!(draft->path = realpath(path, NULL)))
        return -1;
    auto_close int fd = can_be_replaced(old, status) ? open_beside(draft, 0600) : -1;
    if (fd >= 0)
        return attributes_set_own_mode(&init->filter, fd, status->st_mode & ACCESSPERMS) == 0 ? take_fd(&fd) : -1;
    return open("/tmp", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
}

static bool copy_into_place(int from, const char *path, int flags)
{
    struct stat status;
    auto_close int to = files_open_plain(path, O_WRONLY | flags, 0600, &status);
    if (to < 0 || ftruncate(to, 0) != 0)
        return false;
    off_t done = 0;
    ssize_t count = 0;
    while ((count = sendfile(to, from, &done, INT_MAX)) > 0)
        continue;
    return count == 0 && close(take_fd(&to)) == 0;
}

bool files_copy(const char *from, const char *to)
{
    struct stat status;
    auto_close int fd = files_open_plain(from, O_RDONLY | O_NOFOLLOW, 0, &status);
    return fd >= 0 && copy_into_place(fd, to, O_CREAT | O_EXCL);
}

static bool finish_draft(struct init *init)
{
    struct draft_file *draft = &init->draft;
    errno = EBADF;
    if (!draft->path || init->file < 0)
        return false;
    if (!draft->temporary)
        return copy_into_place(init->file, draft->path, 0);
    if (close(take_fd(&init->file)) != 0 || filter_rename(&init->filter, draft->temporary, draft->path) != 0)
        return false;
    free(take(draft->temporary));
    return true;
}

void files_close(struct init *init)
{
    if (init->draft.temporary)
        filter_unlink(&init->filter, init->draft.temporary);
    free(take(init->draft.temporary));
    free(take(init->draft.path));
    close_fd(&init->file);
    if (init->folder)
        closedir(take(init->folder));
}

bool files_write_whole(struct init *init, const char *path, mode_t mode, const char *bytes, size_t length)
{
    struct stat status;
    files_close(init);
    init->file = open_to_write(init, path, mode, &status);
    bool is_written = init->file >= 0 && fd_write_all(init->file, bytes, length) && finish_draft(init);
    int cause = errno;
    files_close(init);
    errno = cause;
    return is_written;
}

void files_open(struct init *init, struct frame *request)
{
    const char *path = frame_text(request);
    uint64_t purpose = frame_number(request);
    mode_t mode = frame_number(request) & ACCESSPERMS;
    mode_t mask = frame_number(request) & ACCESSPERMS;
    struct stat status = {0};
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    if (!files_are_in_order(init, request)) {
        files_answer(init, request, false, &done);
        return;
    }
    files_close(init);
    umask(mask);
    if (purpose == OPEN_TO_WRITE)
        init->file = open_to_write(init, path, mode, &status);
    else
        init->file = files_open_plain(path, O_RDONLY | (purpose == OPEN_TO_LIST ? O_DIRECTORY : 0), 0, &status);
    if (purpose == OPEN_TO_LIST && init->file >= 0 && !(init->folder = fdopendir(init->file)))
        close_fd(&init->file);
    if (init->folder)
        init->file = -1;
    frame_add_number(&done, (uint64_t)status.st_size);
    files_answer(init, request, init->file >= 0 || init->folder, &done);
}

static ssize_t read_names(DIR *folder, char *chunk)
{
    size_t used = 0;
    while (used + NAME_MAX + 1 <= LINK_FILE_LIMIT) {
        const struct dirent *entry = folder_next(folder);
        if (!entry)
            return errno ? -1 : (ssize_t)used;
        size_t size = strlen(entry->d_name) + 1;
        memcpy(chunk + used, entry->d_name, size);
        used += size;
    }
    return (ssize_t)used;
}

void files_get(struct init *init, struct frame *request)
{
    auto_free char *chunk = malloc(LINK_FILE_LIMIT);
    ssize_t length = -1;
    if (chunk && files_are_in_order(init, request))
        length = init->folder ? read_names(init->folder, chunk) : read(init->file, chunk, LINK_FILE_LIMIT);
    if (length <= 0 && init->is_helper) {
        int cause = errno;
        files_close(init);
        errno = cause;
    }
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    if (length >= 0)
        frame_add_bytes(&done, chunk, (size_t)length);
    files_answer(init, request, length >= 0, &done);
}

void files_put(struct init *init, struct frame *request)
{
    size_t length = 0;
    const char *bytes = frame_bytes(request, &length);
    bool is_written =
        files_are_in_order(init, request) && (length ? fd_write_all(init->file, bytes, length) : finish_draft(init));
    int cause = errno;
    if (init->is_helper && (!length || !is_written))
        files_close(init);
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    errno = cause;
    files_answer(init, request, is_written, &done);
}

static bool make_link(const struct init *init, const char *path, const char *target)
{
    return files_make_parents(path) &&
           (symlink(target, path) == 0 ||
            (errno == EEXIST && filter_unlink(&init->filter, path) == 0 && symlink(target, path) == 0));
}

bool files_make_entry(const struct init *init, const char *path, const char *target, mode_t mode)
{
    return *target ? make_link(init, path, target) : files_make_parents(path) && folder_make(AT_FDCWD, path, mode);
}

void files_make(struct init *init, struct frame *request)
{
    const char *path = frame_text(request);
    const char *target = frame_text(request);
    mode_t mode = frame_number(request) & ACCESSPERMS;
    mode_t mask = frame_number(request) & ACCESSPERMS;
    bool is_made = files_are_in_order(init, request);
    if (is_made) {
        umask(mask);
        is_made = files_make_entry(init, path, target, mode);
    }
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    files_answer(init, request, is_made, &done);
}

static bool inspect(const char *path, bool follows, struct stat *status, char target[PATH_MAX])
{
    auto_close int fd = open(path, O_PATH | O_CLOEXEC | (follows ? 0 : O_NOFOLLOW));
    if (fd < 0 || fstat(fd, status) != 0)
        return false;
    if (!is_own(fd, status))
        return !S_ISLNK(status->st_mode) || readlinkat(fd, "", target, PATH_MAX - 1) > 0;
    errno = EACCES;
    return false;
}

void files_inspect(struct init *init, struct frame *request)
{
    const char *path = frame_text(request);
    bool follows = frame_number(request) != 0;
    struct stat status = {0};
    char target[PATH_MAX] = "";
    /* Before any command has run, PID 1 reads links too. That is how the caller learns a pod's working directory. */
    bool is_early = init->is_pid_1 && !init->is_confined && frame_is_whole(request);
    bool is_found = is_early ? readlink(path, target, sizeof target - 1) > 0
                             : files_are_in_order(init, request) && inspect(path, follows, &status, target);
    int cause = errno;
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_number(&done, status.st_mode);
    frame_add_text(&done, target);
    errno = cause;
    files_answer(init, request, is_found, &done);
}
