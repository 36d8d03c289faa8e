/* TLS on both sides of the proxy: reading a client's hello, answering it, and the roots that verify servers. */
#pragma once

#include "policy/match.h"
#include "proxy/settings.h"

#include <openssl/ssl.h>

#define TLS_HANDSHAKE_RECORD 0x16

/* What a client's hello asked for. */
struct hello {
    const struct destination *destination;
    bool terminates;
    bool is_whole;
    bool is_denied;
    bool needs_http2; /* it offered that, and not HTTP/1.1 */
    struct denial denial;
};

enum hello_state {
    HELLO_PARTIAL,
    HELLO_ACCEPTED,
    HELLO_DENIED,
    HELLO_NOT_TLS,
};

void tls_start(const struct settings *given_settings);
/* The server's end of a connection on fd, whose handshake fails if the hello is denied. hello must outlive it. */
SSL *tls_terminate(int fd, struct hello *hello);
/* Checks the server name in a tunnel's first bytes, and sends nothing. */
enum hello_state tls_examine(const struct buffer *bytes, struct hello *hello);
/* Makes a client's context trust the caller's roots and the extra CAs, and nothing else. */
bool tls_trust(SSL_CTX *context);
/* OpenSSL's first handshake costs about 10 ms more. This does that work while the command is still starting. */
void tls_warm_up(void);
