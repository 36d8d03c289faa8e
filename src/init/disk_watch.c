#include "init/disk_watch.h"

#include "base/clock.h"
#include "init/commands.h"
#include "init/disk_usage.h"
#include "init/reply.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/vfs.h>

#define BUSY_INTERVAL (10 * MILLISECOND)
#define QUIET_INTERVAL (250 * MILLISECOND)
#define LONGEST_REST SECOND
/* Faster than a disk or its cache takes data. */
#define WRITTEN_PER_NANOSECOND 4
/* The interval grows by this share of the time for which the free space has not moved. */
#define BACKOFF_DIVISOR 8
/* Removing files may make a few: a folder's copy in an overlay, and whiteouts. */
#define CLEAN_UP_ROOM ((uint64_t)1 << 20)
/* A file system is nearly full once it has only this share of the space that was free at the start. */
#define RESERVE_DIVISOR 10

static uint64_t excess(uint64_t amount, uint64_t base)
{
    return amount > base ? amount - base : 0;
}

static struct disk_space free_space(const struct disk_place *place)
{
    struct statfs status;
    if (statfs(place->path, &status) != 0)
        return place->last_free;
    return (struct disk_space){(uint64_t)status.f_bavail * (uint64_t)status.f_bsize, status.f_ffree};
}

static uint64_t loss(struct disk_space before, struct disk_space after)
{
    return excess(before.bytes, after.bytes) + excess(before.inodes, after.inodes) * DISK_INODE_COST;
}

static uint64_t allowed(const struct disk_watch *watch)
{
    return watch->tolerated > watch->limit ? watch->tolerated + CLEAN_UP_ROOM : watch->limit;
}

/*
 * A command can keep a file from view, as in a closed folder, or in a mapping with no name or descriptor. So all that
 * the file system has lost counts as the sandbox's when a folder cannot be read, and when little space is left.
 */
static uint64_t measure_place(const struct disk_watch *watch, const struct disk_place *place, uint64_t enough)
{
    uint64_t most = enough > UINT64_MAX - place->baseline ? UINT64_MAX : enough + place->baseline;
    struct disk_usage usage = disk_usage_of_tree(place->path, watch->since, place->is_overlay, most);
    uint64_t seen = excess(usage.bytes, place->baseline);
    struct disk_space now_free = free_space(place);
    bool is_nearly_full = now_free.bytes < place->first_free.bytes / RESERVE_DIVISOR;
    return usage.is_partial || is_nearly_full ? MAX(seen, loss(place->first_free, now_free)) : seen;
}

static struct process_stats list_commands(struct init *init, struct arena *arena)
{
    return process_stats_take(arena, init->helpers, COUNT_OF(init->helpers));
}

static uint64_t measure(struct init *init, uint64_t enough)
{
    auto_arena struct arena arena = {0};
    struct process_stats stats = list_commands(init, &arena);
    uint64_t used = disk_usage_of_deleted(&stats, init->disk.since);
    list_each (place, &init->disk.places)
        if (used <= enough)
            used += measure_place(&init->disk, place, enough - used);
    return used;
}

/* They are stopped first, so that none can fork past the list. */
static void kill_commands(struct init *init)
{
    auto_arena struct arena arena = {0};
    kill(-1, SIGSTOP);
    struct process_stats stats = list_commands(init, &arena);
    list_each (process, &stats.commands)
        kill(process->pid, SIGKILL);
    if (!init->freezer.is_frozen)
        kill(-1, SIGCONT);
}

static void enforce(struct init *init)
{
    struct disk_watch *watch = &init->disk;
    int64_t start = clock_now();
    watch->suspected = measure(init, allowed(watch));
    /* Measuring takes at most a fifth of the time. */
    watch->next_measurement = deadline_in(earlier(4 * (clock_now() - start), LONGEST_REST));
    if (watch->suspected <= allowed(watch)) {
        watch->tolerated = MIN(watch->tolerated, watch->suspected);
        return;
    }
    kill_commands(init);
    watch->stops++;
    watch->suspected = 0;
    list_each (place, &watch->places)
        watch->suspected += measure_place(watch, place, UINT64_MAX);
    watch->tolerated = watch->suspected;
}

static void check(struct init *init, bool is_urgent)
{
    struct disk_watch *watch = &init->disk;
    int64_t now = clock_now();
    /* Space that was freed counts too, since another program's removal may hide the sandbox's writes. */
    list_each (place, &watch->places) {
        struct disk_space now_free = free_space(place);
        uint64_t movement = loss(now_free, place->last_free) + loss(place->last_free, now_free);
        watch->suspected += movement;
        if (movement)
            watch->last_movement = now;
        place->last_free = now_free;
    }
    if (watch->suspected > allowed(watch) && (is_urgent || now >= watch->next_measurement))
        enforce(init);
    uint64_t room = excess(allowed(watch), watch->suspected);
    int64_t time_to_fill = (int64_t)(room / WRITTEN_PER_NANOSECOND);
    int64_t backoff = (now - watch->last_movement) / BACKOFF_DIVISOR;
    watch->next_check = deadline_in(BUSY_INTERVAL + earlier(MAX(time_to_fill, backoff), QUIET_INTERVAL));
}

int64_t disk_watch_tick(struct init *init)
{
    if (!init->disk.limit || init->freezer.is_frozen)
        return NO_DEADLINE;
    if (clock_now() >= init->disk.next_check)
        check(init, false);
    return init->disk.next_check;
}

static void read_places(struct disk_watch *watch, struct frame *request, bool are_overlays)
{
    auto_arena struct arena arena = {0};
    struct strings paths = {0};
    frame_strings(request, &arena, &paths);
    watch->arena.failed |= arena.failed;
    list_each (path, &paths) {
        struct disk_place place = {arena_copy(&watch->arena, *path), .is_overlay = are_overlays};
        place.baseline = are_overlays ? 0 : disk_usage_of_tree(*path, watch->since, false, UINT64_MAX).bytes;
        place.first_free = place.last_free = free_space(&place);
        list_add(&watch->arena, &watch->places, place);
    }
}

void disk_watch_start(struct init *init, struct frame *request)
{
    struct disk_watch *watch = &init->disk;
    /* Files are stamped by this clock, which lags behind the exact one. */
    clock_gettime(CLOCK_REALTIME_COARSE, &watch->since);
    uint64_t limit = frame_number(request);
    read_places(watch, request, true);
    read_places(watch, request, false);
    if (!frame_is_whole(request) || watch->arena.failed || !init->is_pid_1) {
        reply_failure(init, request->id, EPROTO, "cannot watch the disk");
        return;
    }
    watch->limit = limit;
    watch->last_movement = clock_now();
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    reply(init, &done);
}

void disk_watch_report(struct init *init, struct frame *request)
{
    if (init->disk.limit)
        check(init, true);
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_number(&done, init->disk.stops);
    frame_add_number(&done, frame_number(request) && init->disk.limit ? measure(init, init->disk.limit) : 0);
    reply(init, &done);
}
