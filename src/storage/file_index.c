#include "storage/file_index.h"

#include "base/clock.h"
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

struct census {
    int workspace;
    int64_t since;
    pthread_t thread;
    atomic_bool is_stopped;
    sem_t wake;
    size_t folders;
    bool is_sorted;
    /* Of each path; and with a slash after it, of each folder that was listed whole and had not changed. */
    struct buffer hashes;
};

/* Takes fd over. hash is that of the folder's path and a slash. */
static void count_folder(struct census *census, int fd, uint64_t hash, unsigned depth)
{
    auto_dir DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir) {
        close_fd(&fd);
        return;
    }
    if (census->folders++ == FIRST_FOLDERS) {
        int64_t end = deadline_in(PAUSE);
        sem_clockwait(&census->wake, CLOCK_MONOTONIC, &(struct timespec){end / SECOND, end % SECOND});
    }
    auto_arena struct arena arena = {0};
    struct strings folders = {0};
    const struct dirent *found;
    for (errno = 0; !census->is_stopped && (found = readdir(dir)); errno = 0) {
        if (text_equal(found->d_name, ".") || text_equal(found->d_name, ".."))
            continue;
        uint64_t named = hash_add(hash, found->d_name, strlen(found->d_name));
        if (!buffer_append(&census->hashes, &named, sizeof named))
            return;
        if (depth < DEPTH_LIMIT && (found->d_type == DT_DIR || found->d_type == DT_UNKNOWN))
            strings_add(&arena, &folders, found->d_name);
    }
    struct stat status;
    if (!census->is_stopped && !errno && fstat(fd, &status) == 0 && entry_of(&status).changed <= census->since)
        buffer_append(&census->hashes, &hash, sizeof hash);
    list_each (name, &folders)
        if (!census->is_stopped && !census->hashes.failed)
            count_folder(census, entry_open(fd, *name, O_RDONLY | O_DIRECTORY),
                         hash_add(hash_add(hash, *name, strlen(*name)), "/", 1), depth + 1);
}

static void *count(void *context)
{
    struct census *census = context;
    count_folder(census, entry_open(census->workspace, "", O_RDONLY | O_DIRECTORY), HASH_START, 0);
    return NULL;
}

struct census *census_start(int workspace, int64_t since)
{
    auto_free struct census *census = malloc(sizeof *census);
    if (!census)
        return NULL;
    *census = (struct census){workspace, since, .hashes = BUFFER_UP_TO(NAME_LIMIT * sizeof(uint64_t))};
    sem_init(&census->wake, 0, 0);
    return thread_start(&census->thread, count, census) ? take(census) : NULL;
}

static int by_bytes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

void census_stop(struct census *census)
{
    if (!census || atomic_exchange(&census->is_stopped, true))
        return;
    sem_post(&census->wake);
    pthread_join(census->thread, NULL);
    sem_destroy(&census->wake);
}

static bool holds(const struct census *census, const char *path, size_t length)
{
    uint64_t hash = hash_add(HASH_START, path, length);
    return census->hashes.length &&
           bsearch(&hash, census->hashes.bytes, census->hashes.length / sizeof hash, sizeof hash, by_bytes);
}

enum presence census_ask(struct census *census, const char *path)
{
    if (census && !census->is_sorted && census->hashes.length) {
        qsort(census->hashes.bytes, census->hashes.length / sizeof(uint64_t), sizeof(uint64_t), by_bytes);
        census->is_sorted = true;
    }
    for (size_t start = 0; census;) {
        size_t end = start + strcspn(path + start, "/");
        if (!holds(census, path, end))
            return holds(census, path, start) ? PRESENCE_ABSENT : PRESENCE_UNKNOWN;
        if (!path[end])
            return PRESENCE_PRESENT;
        start = end + 1;
    }
    return PRESENCE_UNKNOWN;
}

void census_free(struct census *census)
{
    census_stop(census);
    if (census)
        buffer_free(&census->hashes);
    free(census);
}
