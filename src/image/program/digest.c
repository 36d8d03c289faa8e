#include "image/program/digest.h"

#include "base/text.h"

#define HEX_LENGTH 64

struct digest digest_new(void)
{
    struct digest digest = {.context = EVP_MD_CTX_new()};
    if (digest.context && !EVP_DigestInit_ex(digest.context, EVP_sha256(), NULL))
        digest_free(&digest);
    return digest;
}

void digest_add(struct digest *digest, const void *bytes, size_t length)
{
    digest->size += length;
    if (digest->context && !EVP_DigestUpdate(digest->context, bytes, length))
        digest_free(digest);
}

const char *digest_finish(struct digest *digest, char out[DIGEST_TEXT_SIZE])
{
    unsigned char sum[EVP_MAX_MD_SIZE];
    out[0] = '\0';
    if (digest->context && EVP_DigestFinal_ex(digest->context, sum, NULL)) {
        text_format(out, DIGEST_TEXT_SIZE, DIGEST_PREFIX);
        for (size_t i = 0; i < HEX_LENGTH / 2; i++)
            text_format(out + strlen(DIGEST_PREFIX) + 2 * i, 3, "%02x", sum[i]);
    }
    digest_free(digest);
    return out;
}

void digest_free(struct digest *digest)
{
    EVP_MD_CTX_free(take(digest->context));
}

const char *digest_of(const void *bytes, size_t length, char out[DIGEST_TEXT_SIZE])
{
    struct digest digest = digest_new();
    digest_add(&digest, bytes, length);
    return digest_finish(&digest, out);
}
