#include "init/file_entries.h"

#include "base/file.h"
#include "base/text.h"
#include "init/attributes.h"
#include "init/files.h"
#include "init/reply.h"

#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define LABEL_PREFIX "user.e2b."
#define COPY_DEPTH_LIMIT 128
#define WATCHED_EVENTS (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF)

static void answer(struct init *init, const struct frame *request, bool succeeded)
{
    struct frame done = frame_new(MESSAGE_DONE, request->id);
    files_answer(init, request, succeeded, &done);
}

void entries_choose_user(struct init *init, struct frame *request)
{
    struct file_user *chosen = &init->file_user;
    const char *name = frame_text(request);
    arena_free(&chosen->arena);
    *chosen = (struct file_user){0};
    uid_t usual = init->users.has_many_ids ? init->users.usual.uid : geteuid();
    auto_error cordon_error *error = NULL;
    if (!user_find(&chosen->user, &chosen->arena, *name ? name : arena_format(&chosen->arena, "%u", usual), &error) &&
        *name) {
        reply_refusal(init, request->id, error);
        return;
    }
    chosen->is_chosen = *name && init->is_helper;
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_text(&done, chosen->user.home ? chosen->user.home : "");
    errno = EPERM;
    files_answer(init, request, !*name || init->users.has_root || chosen->user.uid == usual, &done);
}

static struct strings list_labels(struct arena *arena, const char *path)
{
    struct strings labels = {0};
    ssize_t size = listxattr(path, NULL, 0);
    char *names = size > 0 ? arena_alloc(arena, (size_t)size) : NULL;
    size = names ? listxattr(path, names, (size_t)size) : 0;
    for (ssize_t at = 0; at < size; at += (ssize_t)strlen(names + at) + 1)
        if (text_after(names + at, LABEL_PREFIX))
            strings_add(arena, &labels, names + at);
    return labels;
}

void entries_describe(struct init *init, struct frame *request)
{
    const char *path = frame_text(request);
    struct stat own;
    struct stat followed;
    if (!files_are_in_order(init, request) || lstat(path, &own) != 0) {
        answer(init, request, false);
        return;
    }
    char text[PATH_MAX] = "";
    if (S_ISLNK(own.st_mode) && !realpath(path, text)) {
        ssize_t length = readlink(path, text, sizeof text - 1);
        text[length > 0 ? length : 0] = '\0';
    }
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    const uint64_t numbers[] = {own.st_mode,
                                stat(path, &followed) == 0 ? followed.st_mode : 0,
                                (uint64_t)own.st_size,
                                own.st_uid,
                                own.st_gid,
                                (uint64_t)own.st_mtim.tv_sec,
                                (uint64_t)own.st_mtim.tv_nsec};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        frame_add_number(&done, numbers[i]);
    frame_add_text(&done, text);
    auto_arena struct arena arena = {0};
    struct strings labels = list_labels(&arena, path);
    list_each (name, &labels) {
        ssize_t length = getxattr(path, *name, text, sizeof text);
        if (length >= 0 && done.payload.length < LINK_FILE_LIMIT) {
            frame_add_text(&done, *name + strlen(LABEL_PREFIX));
            frame_add_bytes(&done, text, (size_t)length);
        }
    }
    reply(init, &done);
}

void entries_label(struct init *init, struct frame *request)
{
    auto_arena struct arena arena = {0};
    struct strings pairs = {0};
    const char *path = frame_text(request);
    frame_strings(request, &arena, &pairs);
    struct strings old = list_labels(&arena, path);
    bool is_done = files_are_in_order(init, request);
    list_each (name, &old)
        is_done = is_done && removexattr(path, *name) == 0;
    for (size_t i = 0; is_done && i + 1 < pairs.count; i += 2)
        is_done = setxattr(path, arena_format(&arena, LABEL_PREFIX "%s", pairs.items[i]), pairs.items[i + 1],
                           strlen(pairs.items[i + 1]), 0) == 0;
    answer(init, request, is_done);
}

/* tree_remove changes the mode of each folder that it enters, which must not stay so on one that it cannot remove. */
static bool remove_tree(const char *path)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return errno == ENOENT || errno == ENOTDIR;
    if (tree_remove(AT_FDCWD, path))
        return true;
    int cause = errno;
    if (S_ISDIR(status.st_mode))
        chmod(path, status.st_mode & ALLPERMS);
    errno = cause;
    return false;
}

void entries_remove(struct init *init, struct frame *request)
{
    const char *path = frame_text(request);
    answer(init, request, files_are_in_order(init, request) && remove_tree(path));
}

static bool copy_tree(const struct filter *filter, const char *from, const char *to, unsigned depth)
{
    auto_arena struct arena arena = {0};
    struct stat status;
    if (lstat(from, &status) != 0)
        return false;
    if (S_ISLNK(status.st_mode)) {
        char *target = arena_alloc(&arena, PATH_MAX);
        return target && readlink(from, target, PATH_MAX - 1) > 0 && symlink(target, to) == 0;
    }
    if (S_ISDIR(status.st_mode)) {
        errno = ELOOP;
        auto_dir DIR *folder = depth < COPY_DEPTH_LIMIT ? opendir(from) : NULL;
        if (!folder || mkdir(to, 0700) != 0)
            return false;
        for (const struct dirent *entry; (entry = folder_next(folder));)
            if (!copy_tree(filter, arena_format(&arena, "%s/%s", from, entry->d_name),
                           arena_format(&arena, "%s/%s", to, entry->d_name), depth + 1))
                return false;
        if (errno)
            return false;
    } else if (!files_copy(from, to)) {
        return false;
    }
    struct strings labels = list_labels(&arena, from);
    list_each (name, &labels) {
        char value[PATH_MAX];
        ssize_t length = getxattr(from, *name, value, sizeof value);
        if (length < 0 || setxattr(to, *name, value, (size_t)length, 0) != 0)
            return false;
    }
    auto_close int copy = open(to, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    /* Only root can keep another's ownership. */
    return (lchown(to, status.st_uid, status.st_gid) == 0 || errno == EPERM || errno == EINVAL) &&
           attributes_set_own_mode(filter, copy, status.st_mode & ACCESSPERMS) == 0 &&
           utimensat(AT_FDCWD, to, (struct timespec[]){status.st_atim, status.st_mtim}, 0) == 0;
}

/* Between mounts it copies, as mv does. The source goes only once the whole copy is in place. */
static bool move(const struct filter *filter, const char *from, const char *to)
{
    struct stat status;
    if (lstat(from, &status) != 0 || !files_make_parents(to))
        return false;
    if (rename(from, to) == 0)
        return true;
    char draft[PATH_MAX];
    if (errno != EXDEV || !files_name_draft(draft, to))
        return false;
    if (copy_tree(filter, from, draft, 0) && rename(draft, to) == 0)
        return remove_tree(from);
    int cause = errno;
    remove_tree(draft);
    errno = cause;
    return false;
}

void entries_move(struct init *init, struct frame *request)
{
    const char *from = frame_text(request);
    const char *to = frame_text(request);
    umask(022);
    answer(init, request, files_are_in_order(init, request) && move(&init->filter, from, to));
}

void entries_watch(struct init *init, struct frame *request)
{
    struct file_watch *watch = &init->file_watch;
    const char *path = frame_text(request);
    int number = (int)frame_number(request);
    bool is_done = files_are_in_order(init, request);
    int bell[2] = {-1, -1};
    if (is_done && !watch->is_open) {
        auto_close int inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        is_done = inotify >= 0 && pipe2(bell, O_NONBLOCK | O_CLOEXEC) == 0;
        if (is_done)
            *watch = (struct file_watch){.is_open = true, .inotify = take_fd(&inotify), .bell = bell[1]};
    }
    auto_close int far = bell[0];
    if (is_done && *path)
        is_done = (number = inotify_add_watch(watch->inotify, path, WATCHED_EVENTS | IN_ONLYDIR)) >= 0;
    else if (is_done)
        inotify_rm_watch(watch->inotify, number);
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_number(&done, (uint64_t)number);
    if (far >= 0)
        frame_add_fd(&done, far);
    files_answer(init, request, is_done, &done);
}

void entries_report_changes(struct init *init, struct frame *request)
{
    struct file_watch *watch = &init->file_watch;
    _Alignas(struct inotify_event) char events[LINK_FILE_LIMIT / 2];
    ssize_t length = watch->is_open ? read(watch->inotify, events, sizeof events) : 0;
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    for (ssize_t at = 0; at < length;) {
        const struct inotify_event *event = (const void *)(events + at);
        frame_add_number(&done, (uint32_t)event->wd);
        frame_add_number(&done, event->mask);
        frame_add_number(&done, event->cookie);
        frame_add_text(&done, event->len ? event->name : "");
        at += (ssize_t)(sizeof *event + event->len);
    }
    watch->has_rung = false;
    reply(init, &done);
}

int entries_awaited(const struct init *init)
{
    return init->file_watch.is_open && !init->file_watch.has_rung ? init->file_watch.inotify : -1;
}

void entries_ring(struct init *init)
{
    init->file_watch.has_rung = true;
    if (write(init->file_watch.bell, "", 1) < 0)
        return; /* it is full of earlier rings, or nobody listens */
}
