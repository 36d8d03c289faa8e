/* A server's error may quote its own credentials, addresses and files. */
#include "base/buffer.h"
#include "base/text.h"
#include "mcp/endpoint.h"

#include <strings.h>

#define MESSAGE_LIMIT 4096
#define WORD_ENDS " \t\r\n\"'`<>()[]{},;"
#define SCHEME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+"

static size_t secret_at(const struct mcp_endpoint *endpoint, const char *at)
{
    size_t longest = 0;
    list_each (secret, &endpoint->secrets)
        if (text_after(at, *secret) && strlen(*secret) > longest)
            longest = strlen(*secret);
    return longest;
}

/* The replacement for the word at `at`, whose length is then set; or NULL. */
static const char *mask_word(const char *at, char before, size_t *length)
{
    *length = strcspn(at, WORD_ENDS);
    if (text_after(at + strspn(at, SCHEME_CHARACTERS), "://"))
        return "[url]";
    if (strncasecmp(at, "Bearer ", 7) == 0) {
        *length = 7 + strcspn(at + 7, WORD_ENDS);
        return "[secret]";
    }
    if (*length < 2 || (at[0] != '/' && !text_after(at, "~/")))
        return NULL;
    /* A path in quotes may hold spaces. */
    const char *closing = strchr("\"'`", before) ? strchr(at, before) : NULL;
    *length = closing ? (size_t)(closing - at) : *length;
    return "[path]";
}

const char *mcp_redact(struct arena *arena, const struct mcp_endpoint *endpoint, const char *text)
{
    auto_buffer struct buffer out = BUFFER_UP_TO(MESSAGE_LIMIT + 16);
    char before = ' ';
    /* The cut comes after the masking, so that it cannot leave half a secret. */
    while (*text && out.length < MESSAGE_LIMIT && !out.failed) {
        size_t length = 0;
        size_t secret = secret_at(endpoint, text);
        const char *mask = strchr(WORD_ENDS "=:", before) ? mask_word(text, before, &length) : NULL;
        if (!mask) {
            mask = secret ? "[secret]" : NULL;
            length = secret ? secret : text_character_length(text, strnlen(text, 4));
        }
        for (size_t i = 0; mask && i < length; i++)
            if (i + secret_at(endpoint, text + i) > length)
                length = i + secret_at(endpoint, text + i);
        if (mask || length == 0)
            buffer_append_text(&out, mask ? mask : "?");
        else
            buffer_append(&out, text, length);
        text += length ? length : 1;
        before = text[-1];
    }
    return arena_format(arena, "%s%s", buffer_text(&out), *text ? "..." : "");
}
