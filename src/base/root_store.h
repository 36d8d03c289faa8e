/* Where the distributions keep their trusted CAs. */
#pragma once

#include <stddef.h>

struct root_store {
    const char *bundle;
    const char *hashed_folder; /* holds the same roots, and spares the proxy from parsing them all */
};

static const struct root_store system_stores[] = {
    {"/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/certs"},
    {"/etc/pki/tls/certs/ca-bundle.crt", NULL},
    {"/etc/ssl/ca-bundle.pem", NULL},
    {"/etc/ssl/cert.pem", NULL},
};
