#include "proxy/authority.h"

#include "base/text.h"

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#define LEAF_CACHE_SIZE 64
#define DAY (24L * 3600)
#define VALIDITY (365 * DAY)
#define COMMON_NAME_LIMIT 64

struct extension {
    int id;
    const char *value;
};

struct leaf {
    char host[HOST_NAME_LIMIT + 1];
    X509 *certificate;
};

static EVP_PKEY *authority_key, *leaf_key;
static X509 *authority;
static struct leaf leaves[LEAF_CACHE_SIZE];
static size_t leaves_made;

static bool set_serial(X509 *certificate)
{
    uint64_t serial;
    return RAND_bytes((unsigned char *)&serial, sizeof serial) == 1 &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial >> 1 | 1);
}

static bool add_name(X509 *certificate, const char *field, const char *value)
{
    return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_ASC,
                                      (const unsigned char *)value, -1, -1, 0);
}

static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extensions, size_t count)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    bool added = true;
    for (size_t i = 0; added && i < count; i++) {
        X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, extensions[i].id, extensions[i].value);
        added = extension && X509_add_ext(certificate, extension, -1);
        X509_EXTENSION_free(extension);
    }
    return added;
}

/* The first certificate that is issued signs itself. It starts a day ago, for clients whose clock is behind. */
static X509 *issue(EVP_PKEY *key, const char *name, const struct extension *extensions, size_t count)
{
    X509 *certificate = X509_new();
    X509 *issuer = authority ? authority : certificate;
    if (certificate && X509_set_version(certificate, X509_VERSION_3) && set_serial(certificate) &&
        X509_gmtime_adj(X509_getm_notBefore(certificate), -DAY) &&
        X509_gmtime_adj(X509_getm_notAfter(certificate), VALIDITY) && add_name(certificate, "O", "cordon") &&
        (strlen(name) > COMMON_NAME_LIMIT || add_name(certificate, "CN", name)) &&
        X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) && X509_set_pubkey(certificate, key) &&
        add_extensions(certificate, issuer, extensions, count) && X509_sign(certificate, authority_key, EVP_sha256()))
        return certificate;
    X509_free(certificate);
    return NULL;
}

bool authority_start(struct buffer *certificate)
{
    /* Strict clients require all of these extensions, in the CA and in leaf certificates. */
    static const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
    };
    char id[17];
    char name[COMMON_NAME_LIMIT];
    authority_key = EVP_EC_gen("P-256");
    if (!authority_key || !text_random(id, sizeof id) || !text_format(name, sizeof name, "cordon sandbox %s", id))
        return false;
    authority = issue(authority_key, name, extensions, COUNT_OF(extensions));

    BIO *memory = BIO_new(BIO_s_mem());
    char *text = NULL;
    long length = authority && memory && PEM_write_bio_X509(memory, authority) ? BIO_get_mem_data(memory, &text) : 0;
    bool written = length > 0 && buffer_append(certificate, text, (size_t)length);
    BIO_free(memory);
    return written;
}

static X509 *find_leaf(const struct destination *destination)
{
    for (size_t i = 0; i < LEAF_CACHE_SIZE; i++)
        if (leaves[i].certificate && text_equal(leaves[i].host, destination->host))
            return leaves[i].certificate;

    /* destination_parse admits no comma, which would start another name here. */
    char names[HOST_NAME_LIMIT + sizeof "DNS:"];
    text_format(names, sizeof names, "%s:%s", destination->is_address ? "IP" : "DNS", destination->host);
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {NID_subject_alt_name, names},
    };
    struct leaf *leaf = &leaves[leaves_made++ % LEAF_CACHE_SIZE];
    X509_free(leaf->certificate);
    memcpy(leaf->host, destination->host, sizeof leaf->host);
    leaf->certificate = issue(leaf_key, destination->host, extensions, COUNT_OF(extensions));
    return leaf->certificate;
}

void authority_warm_up(void)
{
    leaf_key = EVP_EC_gen("P-256");
    X509 *copy = X509_dup(authority);
    if (copy)
        X509_verify(copy, X509_get0_pubkey(copy));
    X509_free(copy);
}

bool authority_certify(SSL *connection, const struct destination *destination)
{
    if (!leaf_key)
        leaf_key = EVP_EC_gen("P-256");
    X509 *leaf = authority && leaf_key ? find_leaf(destination) : NULL;
    return leaf && SSL_use_cert_and_key(connection, leaf, leaf_key, NULL, 1);
}
