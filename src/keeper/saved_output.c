#include "keeper/saved_output.h"

#include "base/file.h"
#include "keeper/logs.h"
#include "keeper/names.h"
#include "sandbox/long_lived.h"

#include <inttypes.h>

#define SAVED_VERSION 1

/* False, with nothing added, if it does not fit. */
static bool add_process(struct frame *saved, const struct detached *process)
{
    const struct output_ring *ring = process->output;
    auto_frame struct frame pieces = frame_new(0, 0);
    uint64_t position = output_ring_start(ring);
    do {
        struct output_piece piece = output_ring_piece(ring, position, ring->end);
        frame_add_number(&pieces, process->tag.id);
        frame_add_number(&pieces, position);
        frame_add_number(&pieces, piece.stream);
        frame_add_bytes(&pieces, piece.bytes, piece.length);
        position += piece.length;
    } while (position < ring->end);
    return !pieces.payload.failed && pieces.payload.length < saved->payload.limit - saved->payload.length &&
           buffer_append(&saved->payload, pieces.payload.bytes, pieces.payload.length);
}

bool saved_output_write(cordon_sandbox *sandbox, const char *name, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct LIST_OF(const struct detached *) all = {0};
    for (const struct detached *process = sandbox_of(sandbox)->processes.first; process; process = process->next)
        list_add(&arena, &all, process);
    if (all.count == 0)
        return true;
    auto_frame struct frame saved = frame_new(0, 0);
    frame_add_number(&saved, SAVED_VERSION);
    for (size_t i = all.count; i-- > 0;)
        add_process(&saved, all.items[i]);
    const char *path = logs_output_path(&arena, name);
    return arena_check(&arena, error) && (!saved.payload.failed || fail_no_memory(error)) &&
           (file_replace(AT_FDCWD, path, saved.payload.bytes, saved.payload.length, 0600) ||
            fail_errno(error, "cannot save the output of the detached commands in %s", path));
}

bool saved_output_deliver(struct frame *saved, uint64_t id, cordon_cursor *cursor, cordon_output_callback *callback,
                          void *context, cordon_error **error)
{
    bool is_found = false;
    cursor->skipped = 0;
    while (!frame_is_whole(saved)) {
        bool is_meant = frame_number(saved) == id;
        uint64_t position = frame_number(saved);
        cordon_stream stream = frame_number(saved) == CORDON_STDERR ? CORDON_STDERR : CORDON_STDOUT;
        size_t length = 0;
        const char *bytes = frame_bytes(saved, &length);
        if (saved->malformed || position > UINT64_MAX - length)
            return fail(error, ERROR_INVALID, "the saved output is damaged");
        is_found |= is_meant;
        if (!is_meant || position + length <= cursor->position)
            continue;
        size_t known = cursor->position > position ? (size_t)(cursor->position - position) : 0;
        cursor->skipped += position + known - cursor->position;
        cursor->position = position + length;
        if (callback && !callback(context, stream, bytes + known, length - known))
            return true;
    }
    cursor->has_ended = is_found;
    return is_found || fail(error, ERROR_NOT_FOUND, "no output of process %" PRIu64 " was saved", id);
}

bool cordon_sandbox_read_saved_output(const char *text, uint64_t id, cordon_cursor *cursor,
                                      cordon_output_callback *callback, void *context, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_name struct name name = NO_NAME;
    auto_frame struct frame saved = frame_new(0, 0);
    if (!name_open(&name, text, error))
        return false;
    bool is_there = file_read(AT_FDCWD, logs_output_path(&arena, text), &saved.payload);
    if (!is_there && errno != ENOENT)
        return fail_errno(error, "cannot read the saved output of %s", text);
    if (is_there && frame_number(&saved) != SAVED_VERSION)
        return fail(error, ERROR_UNSUPPORTED, "another version of cordon saved the output of %s", text);
    return saved_output_deliver(&saved, id, cursor, callback, context, error);
}
