#include "backend/link_entries.h"

#include <sys/stat.h>

static struct frame frame_about(struct link *helper, uint16_t type, const char *text)
{
    struct frame frame = frame_new(type, ++helper->last_id);
    frame_add_text(&frame, text);
    return frame;
}

bool link_file_user(struct link *helper, const char *user, struct arena *arena, const char **home, cordon_error **error)
{
    auto_frame struct frame frame = frame_about(helper, MESSAGE_FILE_USER, user);
    if (!link_ask(helper, &frame, MESSAGE_DONE, error))
        return false;
    *home = arena_copy(arena, frame_text(&frame));
    return link_check_whole(&frame, error) && arena_check(arena, error);
}

bool link_file_describe(struct link *helper, const char *path, struct arena *arena, struct file_entry *entry,
                        cordon_error **error)
{
    auto_frame struct frame frame = frame_about(helper, MESSAGE_FILE_DESCRIBE, path);
    if (!link_ask(helper, &frame, MESSAGE_DONE, error))
        return false;
    *entry = (struct file_entry){.mode = (mode_t)frame_number(&frame)};
    entry->followed_mode = (mode_t)frame_number(&frame);
    entry->size = frame_number(&frame) & INT64_MAX;
    entry->uid = (uint32_t)frame_number(&frame);
    entry->gid = (uint32_t)frame_number(&frame);
    entry->modified.tv_sec = (time_t)frame_number(&frame);
    entry->modified.tv_nsec = (long)(frame_number(&frame) % 1000000000);
    entry->target = arena_copy(arena, frame_text(&frame));
    while (!frame.malformed && !frame_is_whole(&frame)) {
        size_t length = 0;
        strings_add(arena, &entry->labels, frame_text(&frame));
        const char *value = frame_bytes(&frame, &length);
        list_add(arena, &entry->labels, arena_copy_bytes(arena, value, length));
    }
    return link_check_whole(&frame, error) && arena_check(arena, error);
}

bool link_file_label(struct link *helper, const char *path, const struct strings *labels, cordon_error **error)
{
    auto_frame struct frame frame = frame_about(helper, MESSAGE_FILE_LABEL, path);
    frame_add_strings(&frame, labels);
    return link_ask(helper, &frame, MESSAGE_DONE, error);
}

bool link_file_move(struct link *helper, const char *from, const char *to, cordon_error **error)
{
    auto_frame struct frame frame = frame_about(helper, MESSAGE_FILE_MOVE, from);
    frame_add_text(&frame, to);
    return link_ask(helper, &frame, MESSAGE_DONE, error);
}

bool link_file_remove(struct link *helper, const char *path, cordon_error **error)
{
    auto_frame struct frame frame = frame_about(helper, MESSAGE_FILE_REMOVE, path);
    return link_ask(helper, &frame, MESSAGE_DONE, error);
}

static bool ask_watch(struct link *helper, struct frame *frame, int *watch, cordon_error **error)
{
    frame_add_number(frame, (uint64_t)*watch);
    if (!link_ask(helper, frame, MESSAGE_DONE, error))
        return false;
    *watch = (int)(frame_number(frame) & INT32_MAX);
    return link_check_whole(frame, error);
}

int link_file_open_watches(struct link *helper, cordon_error **error)
{
    auto_frame struct frame frame = frame_about(helper, MESSAGE_FILE_WATCH, "");
    if (!ask_watch(helper, &frame, &(int){0}, error))
        return -1;
    auto_close int bell = frame_take_fd(&frame, 0, S_IFIFO);
    return link_check_whole(&frame, error) ? take_fd(&bell) : -1;
}

bool link_file_watch(struct link *helper, const char *path, int *watch, cordon_error **error)
{
    auto_frame struct frame frame = frame_about(helper, MESSAGE_FILE_WATCH, path);
    *watch = 0;
    return ask_watch(helper, &frame, watch, error);
}

bool link_file_unwatch(struct link *helper, int watch, cordon_error **error)
{
    auto_frame struct frame frame = frame_about(helper, MESSAGE_FILE_WATCH, "");
    return ask_watch(helper, &frame, &watch, error);
}

bool link_file_changes(struct link *helper, struct arena *arena, struct file_changes *changes, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_FILE_CHANGES, ++helper->last_id);
    if (!link_ask(helper, &frame, MESSAGE_DONE, error))
        return false;
    while (!frame.malformed && !frame_is_whole(&frame)) {
        struct file_change change = {.watch = (int)(frame_number(&frame) & INT32_MAX)};
        change.mask = (uint32_t)frame_number(&frame);
        change.cookie = (uint32_t)frame_number(&frame);
        change.name = arena_copy(arena, frame_text(&frame));
        list_add(arena, changes, change);
    }
    return link_check_whole(&frame, error) && arena_check(arena, error);
}
