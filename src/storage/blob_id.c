/* The usual builds of libgit2 know only SHA-1, so SHA-256 comes from OpenSSL. */
#include "storage/blob_id.h"

#include "base/library.h"
#include "base/text.h"
#include "storage/libgit2.h"

/* clang-format off */
#define CRYPTO_FUNCTIONS(each) \
    each(MD_CTX_new, void *, void) \
    each(MD_CTX_free, void, void *) \
    each(sha256, const void *, void) \
    each(DigestInit, int, void *, const void *) \
    each(DigestUpdate, int, void *, const void *, size_t) \
    each(DigestFinal, int, void *, unsigned char *, unsigned *)
/* clang-format on */

static bool hash_sha256(const struct buffer *content, unsigned char *hash, cordon_error **error)
{
    struct {
        CRYPTO_FUNCTIONS(LIBRARY_MEMBER)
    } evp;
    const char *names = CRYPTO_FUNCTIONS(LIBRARY_NAME);
    if (!library_load("libcrypto.so.3", "EVP_", names, &evp) && !library_load("libcrypto.so.1.1", "EVP_", names, &evp))
        return fail_with_hint(error, ERROR_UNAVAILABLE, "install OpenSSL",
                              "cannot load libcrypto, which names the objects of a SHA-256 repository");
    char header[32];
    text_format(header, sizeof header, "blob %zu", content->length);
    void *state = evp.MD_CTX_new();
    bool is_hashed =
        state && evp.DigestInit(state, evp.sha256()) && evp.DigestUpdate(state, header, strlen(header) + 1) &&
        evp.DigestUpdate(state, buffer_text(content), content->length) && evp.DigestFinal(state, hash, NULL);
    evp.MD_CTX_free(state);
    return is_hashed || fail(error, ERROR_SYSTEM, "libcrypto could not hash a file");
}

bool blob_id(const struct buffer *content, bool is_sha256, char id[GIT_ID_SIZE], cordon_error **error)
{
    unsigned char hash[LIBGIT2_HASH_SIZE];
    if (!(is_sha256 ? hash_sha256(content, hash, error) : libgit2_hash(content, hash, error)))
        return false;
    git_format_id(id, hash, is_sha256 ? GIT_SHA256_SIZE : GIT_SHA1_SIZE);
    return true;
}
