/* From the bytes that an editor saved to plain UTF-8 text. */
#include "policy/document.h"

#include "base/file.h"
#include "base/text.h"

#include <iconv.h>

#define ENCODING_HINT "save the file as UTF-8"

static bool append_utf16(struct buffer *text, const char *bytes, size_t length, const char *encoding,
                         cordon_error **error)
{
    /* Two bytes of UTF-16 become at most three of UTF-8. */
    size_t size = length / 2 * 3;
    size_t left = size;
    char *room = buffer_reserve(text, size);
    if (!room)
        return fail_no_memory(error);
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return fail_with_hint(error, ERROR_UNAVAILABLE, ENCODING_HINT, "this system's iconv cannot read UTF-16");
    bool is_converted = iconv(converter, (char **)&bytes, &length, &room, &left) != (size_t)-1;
    iconv_close(converter);
    buffer_advance(text, size - left);
    return is_converted || fail_with_hint(error, ERROR_INVALID, ENCODING_HINT, "the file is broken UTF-16");
}

static void normalise_lines(struct buffer *text)
{
    while (text_after(buffer_text(text), "\xef\xbb\xbf"))
        buffer_consume(text, 3);
    size_t used = 0;
    for (size_t at = 0; at < text->length; at++) {
        bool is_return = text->bytes[at] == '\r';
        if (!is_return || text->bytes[at + 1] != '\n')
            text->bytes[used++] = (char)(is_return ? '\n' : text->bytes[at]);
    }
    /* DOS tools end a file with Ctrl-Z. */
    if (used > 0 && text->bytes[used - 1] == '\x1a')
        used--;
    if (text->bytes)
        text->bytes[used] = '\0';
    text->length = used;
}

bool document_decode(const char *bytes, size_t length, struct buffer *text, cordon_error **error)
{
    const unsigned char *at = (const unsigned char *)bytes;
    bool is_little = length >= 2 && ((at[0] == 0xff && at[1] == 0xfe) || (at[0] && !at[1]));
    bool is_big = length >= 2 && ((at[0] == 0xfe && at[1] == 0xff) || (!at[0] && at[1]));
    if (!is_little && !is_big)
        buffer_append(text, bytes, length);
    else if (!append_utf16(text, bytes, length, is_little ? "UTF-16LE" : "UTF-16BE", error))
        return false;
    if (text->failed)
        return fail_no_memory(error);
    if (strlen(buffer_text(text)) != text->length)
        return fail_with_hint(error, ERROR_INVALID, ENCODING_HINT, "the file holds a NUL byte, so it is not text");
    normalise_lines(text);
    return true;
}

bool document_read(const char *path, const char *kind, struct buffer *text, cordon_error **error)
{
    auto_buffer struct buffer bytes = BUFFER_UP_TO(DOCUMENT_LIMIT);
    if (file_read(AT_FDCWD, path, &bytes)) {
        if (document_decode(buffer_text(&bytes), bytes.length, text, error))
            return true;
        error_prefix(error, "%s", path);
        return false;
    }
    if (errno == EFBIG)
        return fail_with_hint(error, ERROR_INVALID, "check that it is the right file, or shorten it",
                              "the %s %s is larger than 1 MiB", kind, path);
    if (errno == EINVAL || errno == EISDIR)
        return fail_with_hint(error, ERROR_INVALID, "name a file, not a folder, pipe or device",
                              "the %s %s is not a regular file", kind, path);
    error_set_errno(error, "cannot read the %s %s", kind, path);
    error_hint(error, "check its path and its permissions");
    return false;
}
