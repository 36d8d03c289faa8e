#include "storage/file_index.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/thread.h"
#include "storage/entry.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#define NAME_LIMIT ((size_t)2 << 20)
#define DEPTH_LIMIT 64
/* After this many folders it pauses once, so that it does not compete with the start of the sandbox. */
#define FIRST_FOLDERS 64
#define PAUSE (100 * MILLISECOND)

struct file_index {
    int workspace;
    int64_t since;
    pthread_t thread;
    atomic_bool is_stopped;
    sem_t wake;
    size_t folders;
    bool is_sorted;
    /* The hash of each path. A folder that was listed whole and had not changed has a second, with a slash added. */
    struct buffer hashes;
};

/* Takes fd over. hash is that of the folder's path and a slash. */
static void index_folder(struct file_index *file_index, int fd, uint64_t hash, unsigned depth)
{
    auto_dir DIR *dir = folder_from_fd(fd);
    if (!dir)
        return;
    if (file_index->folders++ == FIRST_FOLDERS) {
        /* A step of the wall clock only changes the pause, and stopping still ends it. */
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        int64_t end = now.tv_sec * SECOND + now.tv_nsec + PAUSE;
        sem_timedwait(&file_index->wake, &(struct timespec){end / SECOND, end % SECOND});
    }
    auto_arena struct arena arena = {0};
    struct strings folders = {0};
    const struct dirent *found;
    for (errno = 0; !file_index->is_stopped && (found = folder_next(dir)); errno = 0) {
        uint64_t named = hash_add(hash, found->d_name, strlen(found->d_name));
        if (!buffer_append(&file_index->hashes, &named, sizeof named))
            return;
        if (depth < DEPTH_LIMIT && (found->d_type == DT_DIR || found->d_type == DT_UNKNOWN))
            strings_add(&arena, &folders, found->d_name);
    }
    struct stat status;
    if (!file_index->is_stopped && !errno && fstat(fd, &status) == 0 && entry_of(&status).changed <= file_index->since)
        buffer_append(&file_index->hashes, &hash, sizeof hash);
    list_each (name, &folders)
        if (!file_index->is_stopped && !file_index->hashes.failed)
            index_folder(file_index, entry_open(fd, *name, O_RDONLY | O_DIRECTORY),
                         hash_add(hash_add(hash, *name, strlen(*name)), "/", 1), depth + 1);
}

static void *run_indexer(void *context)
{
    struct file_index *file_index = context;
    index_folder(file_index, entry_open(file_index->workspace, "", O_RDONLY | O_DIRECTORY), HASH_START, 0);
    return NULL;
}

struct file_index *file_index_start(int workspace, int64_t since)
{
    auto_free struct file_index *file_index = malloc(sizeof *file_index);
    if (!file_index)
        return NULL;
    *file_index = (struct file_index){workspace, since, .hashes = BUFFER_UP_TO(NAME_LIMIT * sizeof(uint64_t))};
    sem_init(&file_index->wake, 0, 0);
    return thread_start(&file_index->thread, run_indexer, file_index) ? take(file_index) : NULL;
}

static int by_bytes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

void file_index_stop(struct file_index *file_index)
{
    if (!file_index || atomic_exchange(&file_index->is_stopped, true))
        return;
    sem_post(&file_index->wake);
    pthread_join(file_index->thread, NULL);
    sem_destroy(&file_index->wake);
}

static bool holds(const struct file_index *file_index, const char *path, size_t length)
{
    uint64_t hash = hash_add(HASH_START, path, length);
    return file_index->hashes.length &&
           bsearch(&hash, file_index->hashes.bytes, file_index->hashes.length / sizeof hash, sizeof hash, by_bytes);
}

enum presence file_index_lookup(struct file_index *file_index, const char *path)
{
    if (file_index && !file_index->is_sorted && file_index->hashes.length) {
        qsort(file_index->hashes.bytes, file_index->hashes.length / sizeof(uint64_t), sizeof(uint64_t), by_bytes);
        file_index->is_sorted = true;
    }
    for (size_t start = 0; file_index;) {
        size_t end = start + strcspn(path + start, "/");
        if (!holds(file_index, path, end))
            return holds(file_index, path, start) ? PRESENCE_ABSENT : PRESENCE_UNKNOWN;
        if (!path[end])
            return PRESENCE_PRESENT;
        start = end + 1;
    }
    return PRESENCE_UNKNOWN;
}

void file_index_free(struct file_index *file_index)
{
    file_index_stop(file_index);
    if (file_index)
        buffer_free(&file_index->hashes);
    free(file_index);
}
