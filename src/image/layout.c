#include "image/layout.h"

#include "base/clock.h"
#include "base/compat.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"

#include <sys/file.h>
#include <sys/stat.h>

#define STORE_NAME "images"
/* Only a sweep takes away what was just made, so a few attempts are plenty. */
#define ATTEMPT_LIMIT 16
/* A lock can be held for a whole pull, which has its own bounds on silence. */
#define LOCK_TIMEOUT (6 * 3600 * SECOND)

/* The version is written last, so a store that has one is whole. */
static bool set_up(const struct image_store *store)
{
    static const char *const folders[] = {"names", "records", "layers", "uppers", "work", "locks"};
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (!folder_make(store->folder, folders[i], 0700))
            return false;
    const char *version = arena_format(store->arena, "%d\n", IMAGE_STORE_VERSION);
    return file_replace(store->folder, "version", version, strlen(version), 0600);
}

bool image_store_open(struct image_store *store, struct arena *arena, const struct caller *caller, cordon_error **error)
{
    *store = (struct image_store){arena, place_make_state(arena, caller, STORE_NAME, error), -1};
    if (!store->path)
        return false;
    struct stat status;
    store->folder = open(store->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->folder < 0 || fstat(store->folder, &status) != 0)
        return fail_errno(error, "cannot open %s", store->path);
    if (status.st_uid != geteuid())
        return fail_with_hint(error, ERROR_DENIED, "set XDG_STATE_HOME to a folder of your own",
                              "the image store %s belongs to another user", store->path);
    /* Layers hold setuid programs, which nobody else may reach. */
    if ((status.st_mode & 077) && fchmod(store->folder, 0700) != 0)
        return fail_errno(error, "cannot make %s private", store->path);

    auto_buffer struct buffer text = BUFFER_UP_TO(64);
    if (!file_read(store->folder, "version", &text))
        return (errno == ENOENT && set_up(store)) || fail_errno(error, "cannot set up the image store %s", store->path);
    long version = strtol(buffer_text(&text), NULL, 10);
    if (version > IMAGE_STORE_VERSION)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use the later cordon that made it",
                              "the image store %s has format version %ld, and this cordon knows up to %d", store->path,
                              version, IMAGE_STORE_VERSION);
    return version > 0 ||
           fail_with_hint(error, ERROR_INVALID, "remove that file", "%s/version is damaged", store->path);
}

bool image_store_exists(const struct caller *caller)
{
    auto_arena struct arena arena = {0};
    const char *state = place_state(&arena, caller);
    return state && access(path_join(&arena, state, STORE_NAME), F_OK) == 0;
}

void image_store_close(struct image_store *store)
{
    close_fd(&store->folder);
}

int image_store_lock(const struct image_store *store, const char *name, int cancel_fd, cordon_error **error)
{
    const char *path = arena_format(store->arena, "locks/%s", name);
    for (int64_t deadline = deadline_in(LOCK_TIMEOUT);;) {
        auto_close int fd = openat(store->folder, path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0 || !fd_lock(fd, cancel_fd, deadline))
            break;
        if (fd_is_at(fd, store->folder, path, 0))
            return take_fd(&fd);
    }
    if (errno == ECANCELED)
        error_set(error, ERROR_CANCELLED, "cancelled while waiting for an image");
    error_set_errno(error, "cannot lock %s/%s", store->path, path);
    return -1;
}

int image_store_hold(const struct image_store *store, const char *path, int operation)
{
    for (int attempt = 0; attempt < ATTEMPT_LIMIT; attempt++) {
        auto_close int fd = openat(store->folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, operation)) != 0)
            return -1;
        if (fd_is_at(fd, store->folder, path, 0))
            return take_fd(&fd);
    }
    return -1;
}

bool image_work_make(struct image_work *work, const struct image_store *store, const char *prefix, cordon_error **error)
{
    *work = (struct image_work){.folder = -1};
    for (int attempt = 0; attempt < ATTEMPT_LIMIT; attempt++) {
        char unique[13];
        if (!text_random(unique, sizeof unique))
            break;
        const char *path = arena_format(store->arena, "%s/%s-%s", store->path, prefix, unique);
        if (mkdir(path, 0700) != 0)
            break;
        if ((work->folder = image_store_hold(store, path, LOCK_EX)) >= 0) {
            work->path = path;
            return true;
        }
        if (errno != ENOENT)
            break;
    }
    return fail_errno(error, "cannot make a folder in %s", store->path);
}
