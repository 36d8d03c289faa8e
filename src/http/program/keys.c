#include "http/program/keys.h"

#include "base/file.h"
#include "base/text.h"
#include "http/program/settings.h"
#include "policy/document.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#define KEY_LEAST 16
/* Text that is pasted off a web page has these. */
#define NO_BREAK_SPACE "\xc2\xa0"
/* Some releases of the SDK take only this prefix, and then hex digits. */
#define OWN_KEY_PREFIX "e2b_"
#define OWN_KEY_DIGITS 40

static struct LIST_OF(struct key) keys;

static void digest_text(const char *text, unsigned char digest[SHA256_DIGEST_LENGTH])
{
    SHA256((const unsigned char *)text, strlen(text), digest);
}

const struct key *key_find(const char *text)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    const struct key *found = NULL;
    digest_text(text ? text : "", digest);
    list_each (key, &keys)
        if (CRYPTO_memcmp(key->digest, digest, sizeof digest) == 0)
            found = key;
    return found;
}

bool token_matches(const char *text, const char *token)
{
    return text && strlen(text) == strlen(token) && CRYPTO_memcmp(text, token, strlen(token)) == 0;
}

const struct key *key_with_id(const char *id)
{
    list_each (key, &keys)
        if (id && text_equal(key->id, id))
            return key;
    return NULL;
}

static bool is_key(const char *text)
{
    for (const char *at = text; *at; at++)
        if (*at <= ' ' || *at > '~' || strchr("\"',", *at))
            return false;
    return strlen(text) >= KEY_LEAST && !text_after(text, "E2B_API_KEY=");
}

static void add_key(const char *text)
{
    struct key key = {0};
    digest_text(text, key.digest);
    for (size_t i = 0; 2 * i < KEY_ID_SIZE - 1; i++)
        text_format(key.id + 2 * i, 3, "%02x", key.digest[i]);
    if (!key_find(text))
        list_add(&settings.arena, &keys, key);
}

/* A bad line is named by its number, since it may be a key. */
static bool read_keys(const char *path, const char **last, cordon_error **error)
{
    auto_buffer struct buffer text = DOCUMENT_TEXT;
    if (!document_read(path, "key file", &text, error))
        return false;
    char *rest = (char *)arena_copy(&settings.arena, buffer_text(&text));
    if (!arena_check(&settings.arena, error))
        return false;
    for (unsigned number = 1; rest; number++) {
        char *line = strsep(&rest, "\n");
        for (char *blank; (blank = strstr(line, NO_BREAK_SPACE));)
            memset(blank, ' ', strlen(NO_BREAK_SPACE));
        line += strspn(line, " \t");
        for (size_t length = strlen(line); length > 0 && strchr(" \t", line[length - 1]);)
            line[--length] = '\0';
        if (!line[0] || line[0] == '#')
            continue;
        if (!is_key(line))
            return fail_with_hint(error, ERROR_INVALID, "make one with: echo e2b_$(openssl rand -hex 20)",
                                  "%s:%u: a key has at least %d ASCII characters, and stands alone on its line, "
                                  "with no blank, quote, comma or variable's name",
                                  path, number, KEY_LEAST);
        add_key(*last = line);
    }
    return keys.count > 0 || fail(error, ERROR_INVALID, "the key file %s holds no key", path);
}

bool keys_load(const char **own, cordon_error **error)
{
    if (settings.key_file)
        return read_keys(settings.key_file, &(const char *){NULL}, error);
    const char *path = arena_format(&settings.arena, "%s/key", settings.state);
    char digits[OWN_KEY_DIGITS + 1];
    if (access(path, F_OK) != 0) {
        if (!text_random(digits, sizeof digits))
            return fail_errno(error, "cannot make a key");
        const char *line = arena_format(&settings.arena, OWN_KEY_PREFIX "%s\n", digits);
        if (!file_replace(AT_FDCWD, path, line, strlen(line), 0600))
            return fail_errno(error, "cannot save the key in %s", path);
    }
    return read_keys(path, own, error);
}
