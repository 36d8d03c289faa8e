/* The operator's certificate chain and private key. */
#pragma once

#include "base/error.h"

/* For GnuTLS, which would otherwise accept TLS 1.0 and 1.1. */
#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

/* Reads both as PEM text, which lasts as long as the server. libmicrohttpd would not say what is wrong with them. */
bool tls_load(char **certificate, char **key, cordon_error **error);
