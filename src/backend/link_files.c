#include "backend/link_files.h"

static bool ask(struct link *helper, struct frame *frame, cordon_error **error)
{
    return link_ask(helper, frame, MESSAGE_DONE, error);
}

static bool take_bytes(struct frame *frame, struct buffer *into, cordon_error **error)
{
    size_t length = 0;
    const char *bytes = frame_bytes(frame, &length);
    buffer_clear(into);
    return link_check_whole(frame, error) && (buffer_append(into, bytes, length) || fail_no_memory(error));
}

bool link_file_open(struct link *helper, const char *path, enum open_purpose purpose, mode_t mode, uint64_t *size,
                    cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_FILE_OPEN, ++helper->last_id);
    frame_add_text(&frame, path);
    frame_add_number(&frame, purpose);
    frame_add_number(&frame, mode);
    frame_add_number(&frame, purpose == OPEN_TO_WRITE ? caller_umask(helper->caller) : 0);
    if (!ask(helper, &frame, error))
        return false;
    uint64_t told = frame_number(&frame);
    if (size)
        *size = told;
    return link_check_whole(&frame, error);
}

bool link_file_get(struct link *helper, struct buffer *chunk, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_FILE_GET, ++helper->last_id);
    return ask(helper, &frame, error) && take_bytes(&frame, chunk, error);
}

static bool put(struct link *helper, const char *bytes, size_t length, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_FILE_PUT, ++helper->last_id);
    frame_add_bytes(&frame, bytes, length);
    return ask(helper, &frame, error);
}

bool link_file_put(struct link *helper, const char *bytes, size_t length, cordon_error **error)
{
    for (size_t done = 0; done < length; done += LINK_FILE_LIMIT)
        if (!put(helper, bytes + done, length - done < LINK_FILE_LIMIT ? length - done : LINK_FILE_LIMIT, error))
            return false;
    return true;
}

bool link_file_finish(struct link *helper, cordon_error **error)
{
    return put(helper, "", 0, error);
}

bool link_file_make(struct link *helper, const char *path, const char *target, mode_t mode, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_FILE_MAKE, ++helper->last_id);
    frame_add_text(&frame, path);
    frame_add_text(&frame, target);
    frame_add_number(&frame, mode);
    frame_add_number(&frame, caller_umask(helper->caller));
    return ask(helper, &frame, error);
}

bool link_file_inspect(struct link *helper, const char *path, bool follows, mode_t *mode, struct buffer *target,
                       cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_FILE_INSPECT, ++helper->last_id);
    frame_add_text(&frame, path);
    frame_add_number(&frame, follows);
    if (!ask(helper, &frame, error))
        return false;
    *mode = (mode_t)frame_number(&frame);
    return take_bytes(&frame, target, error);
}
