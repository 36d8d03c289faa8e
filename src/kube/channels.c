#include "kube/channels.h"

#include "base/text.h"

#include <sys/param.h>

enum {
    CHANNEL_STDOUT = 1,
    CHANNEL_STDERR,
    CHANNEL_STATUS,
};

/* Appends what fits. */
static void keep(char *text, size_t room, size_t *used, const struct websocket_piece *piece)
{
    size_t count = MIN(piece->length, room - *used);
    memcpy(text + *used, piece->bytes, count);
    *used += count;
}

static void note_ending(const struct kube_channels *channels, struct kube_exec *exec)
{
    auto_json json_object *status = json_parse(channels->status, channels->status_length);
    const char *outcome = json_get_text(status, "status");
    const char *message = json_get_text(status, "message");
    if (!outcome)
        return;
    exec->has_ended = true;
    exec->exit_code = text_equal(outcome, "Success") ? 0 : -1;
    text_format(exec->message, sizeof exec->message, "%s", message ? message : "");
    json_object *causes = json_get(json_get(status, "details"), "causes");
    for (size_t i = 0; i < json_length(causes); i++) {
        const char *reason = json_get_text(json_object_array_get_idx(causes, i), "reason");
        const char *number = json_get_text(json_object_array_get_idx(causes, i), "message");
        long code = reason && number && text_equal(reason, "ExitCode") ? strtol(number, NULL, 10) : 0;
        if (code > 0 && code <= UCHAR_MAX)
            exec->exit_code = (int)code;
    }
}

static void take_data(struct kube_channels *channels, struct websocket_piece *piece, struct buffer *out,
                      struct kube_exec *exec)
{
    channels->awaits_number |= piece->starts_message;
    if (channels->awaits_number) {
        if (piece->length == 0)
            return;
        channels->number = (unsigned char)*piece->bytes++;
        channels->awaits_number = false;
        piece->length--;
    }
    if (channels->number == CHANNEL_STDOUT) {
        buffer_append(out, piece->bytes, piece->length);
    } else if (channels->number == CHANNEL_STDERR) {
        keep(exec->stderr_text, sizeof exec->stderr_text - 1, &channels->stderr_length, piece);
    } else if (channels->number == CHANNEL_STATUS) {
        keep(channels->status, sizeof channels->status, &channels->status_length, piece);
        if (piece->ends_frame && piece->first & WEBSOCKET_FINAL)
            note_ending(channels, exec);
    }
}

bool kube_channels_feed(struct kube_channels *channels, const char *bytes, size_t length, struct buffer *out,
                        struct kube_exec *exec)
{
    const char *end = bytes + length;
    struct websocket_piece piece;
    int outcome;
    while ((outcome = websocket_read(&channels->reader, &bytes, end, &piece)) > 0) {
        int opcode = piece.first & WEBSOCKET_OPCODE;
        if (opcode == WEBSOCKET_CLOSE)
            return false;
        if (opcode == WEBSOCKET_PING) {
            channels->ping_length = channels->is_in_ping ? channels->ping_length : 0;
            keep(channels->ping, sizeof channels->ping, &channels->ping_length, &piece);
            channels->owes_pong = piece.ends_frame;
            channels->is_in_ping = !piece.ends_frame;
        } else if (!(opcode & WEBSOCKET_CONTROL)) {
            take_data(channels, &piece, out, exec);
        }
    }
    return outcome == 0;
}
