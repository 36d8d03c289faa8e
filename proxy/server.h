/* Serves plain and decrypted HTTP to the sandbox, with libmicrohttpd. */
#pragma once

#include "policy/match.h"
#include "proxy/settings.h"

bool server_start(struct arena *arena, const struct settings *given_settings, cordon_error **error);
/* Takes over a socket. destination is where CONNECT led, or NULL if each request names its own. */
void server_adopt(int fd, const struct destination *destination, bool is_secure);
/* fd carries the plain text of the socket `client`, which must be forgotten before it is closed. */
void server_adopt_decrypted(int fd, const struct destination *destination, int client);
void server_forget_client(int fd, int client);
/* Decrypted connections are left out, since each is a tunnel too. */
size_t server_connection_count(void);
/* When server_run is next due, if no event comes first. */
int64_t server_deadline(void);
/* After each iteration of the loop. */
void server_run(void);
/* After the rules have changed: ends each request in progress that they deny. */
void server_review(void);
/* In each sweep. */
void server_expire(int64_t now);
