/* Reads a named sandbox's log as it grows. It never calls the keeper, so it does not keep the sandbox from idling. */
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "keeper/logs.h"
#include "keeper/names.h"

#include <poll.h>
#include <sys/stat.h>

#define LOOK_INTERVAL (50 * MILLISECOND)

struct cordon_follower {
    struct arena arena;
    struct name name;
    const char *path;
    bool as_json, has_ended;
    int fd;
    struct buffer content; /* of that file, as far as it has been read */
    size_t delivered;
};

void cordon_follower_free(cordon_follower *follower)
{
    if (!follower)
        return;
    name_close(&follower->name);
    close_fd(&follower->fd);
    buffer_free(&follower->content);
    arena_free(&follower->arena);
    free(follower);
}

cordon_follower *cordon_follower_new(const char *name, bool as_json, cordon_error **error)
{
    cordon_follower *follower = malloc(sizeof *follower);
    if (!follower) {
        error_set_no_memory(error);
        return NULL;
    }
    *follower =
        (cordon_follower){.name = NO_NAME, .as_json = as_json, .fd = -1, .content = BUFFER_UP_TO(LOGS_READ_LIMIT)};
    if (name_open(&follower->name, name ? arena_copy(&follower->arena, name) : NULL, error)) {
        follower->path = logs_path(&follower->arena, name);
        follower->fd = open(follower->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (follower->fd >= 0)
            return follower;
        logs_fail_to_read(name, error);
    }
    cordon_follower_free(follower);
    return NULL;
}

/* Adds the whole lines that are new. */
static void take_lines(cordon_follower *follower, struct buffer *text)
{
    const char *start = buffer_text(&follower->content) + follower->delivered;
    const char *last = memrchr(start, '\n', follower->content.length - follower->delivered);
    if (!last)
        return;
    auto_buffer struct buffer lines = BUFFER_UP_TO(LOGS_READ_LIMIT);
    buffer_append(&lines, start, (size_t)(last + 1 - start));
    follower->delivered += lines.length;
    follower->has_ended |= logs_have_end(&lines);
    if (follower->as_json)
        buffer_append(text, buffer_text(&lines), lines.length);
    else
        logs_render(&lines, text);
    text->failed |= lines.failed;
}

static bool is_replaced(const cordon_follower *follower)
{
    struct stat held;
    struct stat named;
    return fstat(follower->fd, &held) == 0 && stat(follower->path, &named) == 0 && held.st_ino != named.st_ino;
}

/* A log that has grown too long is replaced by a file that starts with its later lines. Those were delivered. */
static bool follow_replacement(cordon_follower *follower)
{
    auto_buffer struct buffer before = follower->content;
    follower->content = BUFFER_UP_TO(LOGS_READ_LIMIT);
    follower->delivered = 0;
    close_fd(&follower->fd);
    follower->fd = open(follower->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (follower->fd < 0 || !file_read_fd(follower->fd, &follower->content))
        return false;
    const char *kept = logs_later_half(&before);
    if (kept && text_after(buffer_text(&follower->content), kept))
        follower->delivered = strlen(kept);
    return true;
}

/* Both facts are noted before the reading, so that nothing written in between is missed. */
static bool look(cordon_follower *follower, struct buffer *text)
{
    bool has_keeper = name_is_taken(&follower->name);
    bool was_replaced = is_replaced(follower);
    if (!file_read_fd(follower->fd, &follower->content))
        return false;
    take_lines(follower, text);
    if (was_replaced && !follower->has_ended) {
        if (!follow_replacement(follower))
            return false;
        take_lines(follower, text);
    }
    follower->has_ended |= !has_keeper;
    return true;
}

char *cordon_follower_read(cordon_follower *follower, uint32_t wait_ms, bool *has_ended, cordon_error **error)
{
    auto_buffer struct buffer text = BUFFER_UP_TO(2 * LOGS_READ_LIMIT);
    for (int64_t deadline = deadline_in(wait_ms * MILLISECOND); !follower->has_ended;) {
        if (!look(follower, &text)) {
            logs_fail_to_read(follower->name.text, error);
            return NULL;
        }
        if (text.length > 0 || follower->has_ended || clock_now() >= deadline)
            break;
        poll(NULL, 0, deadline_timeout(earlier(deadline, deadline_in(LOOK_INTERVAL))));
    }
    *has_ended = follower->has_ended;
    char *copy = text.failed ? NULL : strdup(buffer_text(&text));
    if (!copy)
        error_set_no_memory(error);
    return copy;
}
