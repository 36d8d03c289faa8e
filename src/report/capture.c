#include "report/capture.h"

#include "base/text.h"

#include <inttypes.h>

#define MARKER "\n[... %" PRIu64 " bytes truncated ...]\n"
#define LONGEST_CHARACTER 4

struct capture capture_new(size_t limit)
{
    return (struct capture){.head = BUFFER_UP_TO(limit), .tail = BUFFER_UP_TO(limit)};
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

void capture_add(struct capture *capture, const char *bytes, size_t length)
{
    capture->total += length;
    size_t first = smaller(length, capture->head.limit - capture->head.length);
    if (first > 0)
        buffer_append(&capture->head, bytes, first);

    /* Only half the limit is ever shown from the end; the other half is slack that makes moves rare. */
    struct buffer *tail = &capture->tail;
    size_t shown = tail->limit / 2;
    size_t last = smaller(length - first, shown);
    if (last == 0)
        return;
    if (last > tail->limit - tail->length)
        buffer_consume(tail, tail->length - (shown - last));
    buffer_append(tail, bytes + length - last, last);
}

bool capture_is_truncated(const struct capture *capture)
{
    return capture->total > capture->head.limit;
}

/* Counts through the head and on into the tail. They join whenever the tail alone is too short to show. */
static char byte_at(const struct capture *capture, size_t index)
{
    size_t head = capture->head.length;
    return *(index < head ? &capture->head.bytes[index] : &capture->tail.bytes[index - head]);
}

static bool is_continuation(const struct capture *capture, size_t index)
{
    return (byte_at(capture, index) & 0xc0) == 0x80;
}

bool capture_render(const struct capture *capture, struct buffer *out)
{
    const struct buffer *head = &capture->head;
    if (head->failed || capture->tail.failed)
        return false;
    if (!capture_is_truncated(capture) || head->length == 0)
        return buffer_append(out, head->bytes, head->length);

    char marker[64];
    text_format(marker, sizeof marker, MARKER, capture->total);
    bool has_marker = strlen(marker) < head->limit;
    /* The byte after the cut must lie in the head, to show whether a character goes on there. */
    size_t room = head->limit - (has_marker ? strlen(marker) : 1);
    size_t end = head->length + capture->tail.length;
    size_t resume = has_marker ? end - room / 2 : end;
    size_t cut = room - (end - resume);
    for (int i = 1; i < LONGEST_CHARACTER && cut > 0 && cut < end && is_continuation(capture, cut); i++)
        cut--;
    for (int i = 1; i < LONGEST_CHARACTER && resume < end && is_continuation(capture, resume); i++)
        resume++;

    buffer_append(out, head->bytes, cut);
    if (has_marker)
        buffer_format(out, MARKER, capture->total - cut - (end - resume));
    if (resume < head->length) {
        buffer_append(out, head->bytes + resume, head->length - resume);
        resume = head->length;
    }
    return buffer_append(out, buffer_text(&capture->tail) + (resume - head->length), end - resume);
}

static bool mentions(const struct buffer *text, const char *words)
{
    return text->length && memmem(text->bytes, text->length, words, strlen(words));
}

bool capture_mentions(const struct capture *capture, const char *words)
{
    return capture && (mentions(&capture->head, words) || mentions(&capture->tail, words));
}

void capture_free(struct capture *capture)
{
    buffer_free(&capture->head);
    buffer_free(&capture->tail);
}
