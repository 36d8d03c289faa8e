/* SHA-256 digests, in the form that OCI writes them. */
#pragma once

#include <openssl/evp.h>
#include <stdbool.h>
#include <stdint.h>

#define DIGEST_PREFIX "sha256:"
#define DIGEST_TEXT_SIZE 72

/* Failure is sticky, and gives the text "". */
struct digest {
    EVP_MD_CTX *context;
    uint64_t size;
};

struct digest digest_new(void);
void digest_add(struct digest *digest, const void *bytes, size_t length);
/* Returns out. Nothing can be added afterwards. */
const char *digest_finish(struct digest *digest, char out[DIGEST_TEXT_SIZE]);
void digest_free(struct digest *digest);
const char *digest_of(const void *bytes, size_t length, char out[DIGEST_TEXT_SIZE]);

#define auto_digest __attribute__((cleanup(digest_free)))
