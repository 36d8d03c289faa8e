/* The listening socket and its connections, which libmicrohttpd serves from the server's own loop. */
#pragma once

#include "base/error.h"

/* Sets settings.port, and settings.domain if the operator did not. */
bool listener_open(cordon_error **error);
/* Accepts no more connections. Requests on the open ones are refused from now on. */
void listener_close(void);
