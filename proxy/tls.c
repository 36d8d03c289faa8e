#include "proxy/tls.h"

#include "base/text.h"
#include "proxy/authority.h"

#include <openssl/err.h>
#include <openssl/pem.h>

static const struct settings *settings;
/* Each is made when first needed, which keeps OpenSSL's start-up out of runs that speak no TLS. */
static SSL_CTX *server_context;
static X509_STORE *roots;

void tls_start(const struct settings *given_settings)
{
    settings = given_settings;
}

/* The extension holds a list's length (2 bytes), a kind (1), a name's length (2) and the name. One name is allowed. */
static bool copy_server_name(const unsigned char *extension, size_t size, char name[AUTHORITY_SIZE])
{
    if (size <= 5 || size - 5 >= AUTHORITY_SIZE || (size_t)(extension[0] << 8 | extension[1]) != size - 2 ||
        extension[2] != TLSEXT_NAMETYPE_host_name || (size_t)(extension[3] << 8 | extension[4]) != size - 5)
        return false;
    memcpy(name, extension + 5, size - 5);
    name[size - 5] = '\0';
    return strlen(name) == size - 5;
}

static int judge_hello(SSL *connection, int *alert, void *unused)
{
    (void)unused;
    struct hello *hello = SSL_get_app_data(connection);
    const unsigned char *extension;
    size_t size;
    if (SSL_client_hello_get0_ext(connection, TLSEXT_TYPE_server_name, &extension, &size)) {
        char name[AUTHORITY_SIZE];
        bool is_readable = copy_server_name(extension, size, name);
        hello->is_denied =
            !match_server_name(&settings->policy, hello->destination, is_readable ? name : "", &hello->denial);
    }
    hello->is_whole = true;
    if (!hello->terminates)
        return SSL_CLIENT_HELLO_RETRY;
    *alert = hello->is_denied ? SSL_AD_UNRECOGNIZED_NAME : SSL_AD_INTERNAL_ERROR;
    return !hello->is_denied && authority_certify(connection, hello->destination) ? SSL_CLIENT_HELLO_SUCCESS
                                                                                  : SSL_CLIENT_HELLO_ERROR;
}

static int choose_protocol(SSL *connection, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_size, void *unused)
{
    (void)unused;
    struct hello *hello = SSL_get_app_data(connection);
    static const unsigned char spoken[] = "\x08http/1.1";
    int found =
        SSL_select_next_proto((unsigned char **)chosen, length, spoken, sizeof spoken - 1, offered, offered_size);
    hello->needs_http2 = found != OPENSSL_NPN_NEGOTIATED && memmem(offered, offered_size, "\2h2", 3);
    return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

static SSL *new_server(struct hello *hello)
{
    if (!server_context) {
        server_context = SSL_CTX_new(TLS_server_method());
        if (!server_context)
            return NULL;
        SSL_CTX_set_min_proto_version(server_context, TLS1_2_VERSION);
        SSL_CTX_set_options(server_context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
        SSL_CTX_set_mode(server_context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
        SSL_CTX_set_session_cache_mode(server_context, SSL_SESS_CACHE_OFF);
        SSL_CTX_set_num_tickets(server_context, 0);
        SSL_CTX_set_client_hello_cb(server_context, judge_hello, NULL);
        SSL_CTX_set_alpn_select_cb(server_context, choose_protocol, NULL);
    }
    SSL *connection = SSL_new(server_context);
    if (connection) {
        SSL_set_app_data(connection, hello);
        SSL_set_accept_state(connection);
    }
    return connection;
}

SSL *tls_terminate(int fd, struct hello *hello)
{
    hello->terminates = true;
    SSL *connection = new_server(hello);
    if (connection && SSL_set_fd(connection, fd))
        return connection;
    SSL_free(connection);
    return NULL;
}

/* Whether OpenSSL, having been given these bytes, waits for more. */
static bool feed(const struct buffer *bytes, struct hello *hello)
{
    SSL *connection = new_server(hello);
    if (!connection)
        return false;
    BIO *in = BIO_new_mem_buf(bytes->bytes, (int)bytes->length);
    BIO *out = BIO_new(BIO_s_null());
    SSL_set_bio(connection, in, out);
    ERR_clear_error();
    bool wants_more = in && out && BIO_set_mem_eof_return(in, -1) > 0 &&
                      SSL_get_error(connection, SSL_do_handshake(connection)) == SSL_ERROR_WANT_READ;
    SSL_free(connection);
    ERR_clear_error();
    return wants_more;
}

enum hello_state tls_examine(const struct buffer *bytes, struct hello *hello)
{
    /* Servers skip some records before a hello, so any TLS record counts: a type from 20 to 24, then version 3. */
    const char *start = buffer_text(bytes);
    if (start[0] < SSL3_RT_CHANGE_CIPHER_SPEC || start[0] > SSL3_RT_APPLICATION_DATA + 1)
        return HELLO_NOT_TLS;
    if (bytes->length < 2)
        return HELLO_PARTIAL;
    if (start[1] != SSL3_VERSION_MAJOR)
        return HELLO_NOT_TLS;

    bool wants_more = feed(bytes, hello);
    if (hello->is_whole)
        return hello->is_denied ? HELLO_DENIED : HELLO_ACCEPTED;
    if (wants_more && bytes->length < bytes->limit)
        return HELLO_PARTIAL;
    hello->denial = (struct denial){.reason = "the TLS hello cannot be read"};
    return HELLO_DENIED;
}

static X509_STORE *load_roots(void)
{
    X509_STORE *store = X509_STORE_new();
    BIO *text = BIO_new_mem_buf(settings->roots, -1);
    bool loaded = store && text && (!*settings->root_folder || X509_STORE_load_path(store, settings->root_folder));
    /* An unreadable certificate is skipped, so that the ones after it still load. */
    for (size_t left = SIZE_MAX; loaded && BIO_ctrl_pending(text) > 0 && BIO_ctrl_pending(text) < left;) {
        left = BIO_ctrl_pending(text);
        X509 *certificate = PEM_read_bio_X509(text, NULL, NULL, NULL);
        if (certificate)
            X509_STORE_add_cert(store, certificate);
        X509_free(certificate);
    }
    BIO_free(text);
    ERR_clear_error();
    /* As in curl, a trusted certificate need not be a root. */
    if (loaded && X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN))
        return store;
    X509_STORE_free(store);
    return NULL;
}

void tls_warm_up(void)
{
    SSL_free(new_server(NULL));
    authority_warm_up();
    SSL_CTX *client = SSL_CTX_new(TLS_client_method());
    if (client)
        tls_trust(client);
    SSL_CTX_free(client);
    ERR_clear_error();
}

bool tls_trust(SSL_CTX *context)
{
    if (!roots)
        roots = load_roots();
    return roots && SSL_CTX_set1_verify_cert_store(context, roots);
}
