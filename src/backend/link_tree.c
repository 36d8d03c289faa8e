#include "backend/link_tree.h"

static bool fail_with_number(uint64_t number, cordon_error **error)
{
    errno = (int)(number & 0xfff);
    return fail_errno(error, "%s", "");
}

static bool ask_for_batch(struct link *helper, const char *path, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_TREE_READ, ++helper->last_id);
    frame_add_text(&frame, path);
    return link_send(helper, &frame, error);
}

bool tree_reader_open(struct tree_reader *reader, struct link *helper, const char *path, cordon_error **error)
{
    *reader = (struct tree_reader){.helper = helper};
    return ask_for_batch(helper, path, error);
}

bool tree_reader_next(struct tree_reader *reader, struct tree_record *record, cordon_error **error)
{
    struct link *helper = reader->helper;
    struct frame *batch = &reader->batch;
    if (frame_is_whole(batch) &&
        !(link_await(helper, helper->last_id, batch, error) && ask_for_batch(helper, "", error)))
        return false;
    uint64_t cause = frame_number(batch);
    if (cause)
        return fail_with_number(cause, error);
    record->number = frame_number(batch);
    record->bytes = frame_bytes(batch, &record->length);
    return !batch->malformed || link_check_whole(batch, error);
}

void tree_reader_free(struct tree_reader *reader)
{
    frame_free(&reader->batch);
}

static const char *path_at(struct frame *batch, uint64_t index)
{
    size_t length = 0;
    batch->position = 0;
    frame_number(batch);
    for (; index > 0; index--) {
        frame_text(batch);
        frame_number(batch);
        frame_bytes(batch, &length);
    }
    return frame_text(batch);
}

static bool await_sent(struct tree_writer *writer, cordon_error **error)
{
    struct tree_batch *sent = &writer->sent;
    if (sent->count == 0)
        return true;
    auto_frame struct frame reply = {0};
    bool has_reply = link_await(writer->helper, sent->frame.id, &reply, error);
    uint64_t written = frame_number(&reply);
    uint64_t cause = frame_number(&reply);
    reply.malformed |= cause ? written >= sent->count : written != sent->count;
    bool is_sound = has_reply && link_check_whole(&reply, error);
    sent->count = 0;
    if (is_sound && !cause)
        return true;
    writer->failed_path = path_at(&sent->frame, is_sound ? written : 0);
    return is_sound && fail_with_number(cause, error);
}

/* A batch goes only when the one before it has succeeded, so that nothing is written after a failure. */
static bool send_next(struct tree_writer *writer, cordon_error **error)
{
    if (writer->failed_path || !await_sent(writer, error))
        return false;
    if (writer->next.count == 0)
        return true;
    frame_free(&writer->sent.frame);
    writer->sent = writer->next;
    writer->next = (struct tree_batch){0};
    writer->sent.frame.id = ++writer->helper->last_id;
    if (link_send(writer->helper, &writer->sent.frame, error))
        return true;
    writer->failed_path = path_at(&writer->sent.frame, 0);
    return false;
}

bool tree_writer_add(struct tree_writer *writer, const char *path, mode_t mode, const char *bytes, size_t length,
                     cordon_error **error)
{
    struct tree_batch *next = &writer->next;
    if (next->count++ == 0) {
        next->frame = frame_new(MESSAGE_TREE_WRITE, 0);
        frame_add_number(&next->frame, caller_umask(writer->helper->caller));
    }
    frame_add_text(&next->frame, path);
    frame_add_number(&next->frame, mode);
    frame_add_bytes(&next->frame, bytes, length);
    return (next->count < LINK_BATCH_STEP_LIMIT && next->frame.payload.length < LINK_FILE_LIMIT) ||
           send_next(writer, error);
}

bool tree_writer_flush(struct tree_writer *writer, cordon_error **error)
{
    return send_next(writer, error) && await_sent(writer, error);
}

void tree_writer_free(struct tree_writer *writer)
{
    frame_free(&writer->next.frame);
    frame_free(&writer->sent.frame);
}
