#include "http/program/tls.h"

#include "base/file.h"
#include "http/program/settings.h"

#include <openssl/pem.h>

#define PEM_LIMIT ((size_t)1 << 20)

static char *read_pem(const char *path, cordon_error **error)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(PEM_LIMIT);
    if (!file_read(AT_FDCWD, path, &content)) {
        error_set_errno(error, "cannot read %s", path);
        return NULL;
    }
    char *text = (char *)arena_copy(&settings.arena, buffer_text(&content));
    return arena_check(&settings.arena, error) ? text : NULL;
}

static X509 *parse_certificate(const char *text)
{
    BIO *source = BIO_new_mem_buf(text, -1);
    X509 *certificate = source ? PEM_read_bio_X509(source, NULL, NULL, "") : NULL;
    BIO_free(source);
    return certificate;
}

/* The empty passphrase keeps libcrypto from asking the terminal for one. */
static EVP_PKEY *parse_key(const char *text)
{
    BIO *source = BIO_new_mem_buf(text, -1);
    EVP_PKEY *key = source ? PEM_read_bio_PrivateKey(source, NULL, NULL, "") : NULL;
    BIO_free(source);
    return key;
}

static bool check_pair(X509 *certificate, EVP_PKEY *key, cordon_error **error)
{
    if (!certificate)
        return fail_with_hint(error, ERROR_INVALID, "give --tls-cert the chain in PEM, with the server's own first",
                              "%s holds no certificate", settings.tls_certificate);
    if (!key)
        return fail_with_hint(error, ERROR_INVALID, "give --tls-key one in PEM, without a passphrase",
                              "%s holds no private key that can be read", settings.tls_key);
    if (X509_check_private_key(certificate, key) != 1)
        return fail_with_hint(error, ERROR_INVALID, "put the server's own certificate first, and give its key",
                              "%s is not the key of the first certificate in %s", settings.tls_key,
                              settings.tls_certificate);
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0)
        log_warning(settings.log, "the certificate in %s has expired, so clients will refuse it",
                    settings.tls_certificate);
    return true;
}

bool tls_load(char **certificate, char **key, cordon_error **error)
{
    if (!(*certificate = read_pem(settings.tls_certificate, error)) || !(*key = read_pem(settings.tls_key, error)))
        return false;
    X509 *parsed_certificate = parse_certificate(*certificate);
    EVP_PKEY *parsed_key = parse_key(*key);
    bool is_pair = check_pair(parsed_certificate, parsed_key, error);
    X509_free(parsed_certificate);
    EVP_PKEY_free(parsed_key);
    return is_pair;
}
