#include "proxy/decoder.h"

#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

/* Some servers leave zlib's wrapper off deflate. The wrapper's first byte names the method. */
static int window_bits(enum encoding encoding, char first)
{
    if (encoding == ENCODING_GZIP)
        return GZIP_WINDOW_BITS;
    return (first & 0x0f) == Z_DEFLATED ? MAX_WBITS : -MAX_WBITS;
}

/* Only gzip may go on after the end of a stream. */
static bool begin_stream(struct decoder *decoder, char first)
{
    if (decoder->is_started)
        return decoder->encoding == ENCODING_GZIP && inflateReset(&decoder->stream) == Z_OK;
    decoder->is_started = inflateInit2(&decoder->stream, window_bits(decoder->encoding, first)) == Z_OK;
    return decoder->is_started;
}

bool decoder_run(struct decoder *decoder, const char **bytes, size_t *length, char *out, size_t *room)
{
    z_stream *stream = &decoder->stream;
    if (!decoder->is_unfinished) {
        /* Zeros after a stream are padding. */
        for (; decoder->is_started && *length > 0 && **bytes == '\0'; --*length)
            ++*bytes;
        if (*length == 0) {
            *room = 0;
            return true;
        }
        if (!begin_stream(decoder, **bytes))
            return false;
    }
    stream->next_in = (const Bytef *)*bytes;
    stream->avail_in = (uInt)*length;
    stream->next_out = (Bytef *)out;
    stream->avail_out = (uInt)*room;
    int result = inflate(stream, Z_NO_FLUSH);
    *bytes = (const char *)stream->next_in;
    *length = stream->avail_in;
    *room -= stream->avail_out;
    decoder->is_unfinished = result != Z_STREAM_END;
    return result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR;
}

void decoder_free(struct decoder *decoder)
{
    if (decoder->is_started)
        inflateEnd(&decoder->stream);
    *decoder = (struct decoder){0};
}
