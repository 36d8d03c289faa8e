/* A client's connection to one destination: carried as it is, or decrypted and given to the HTTP server. */
#pragma once

#include "policy/match.h"

void tunnels_start(const struct network_policy *given_policy);
/* Takes over a client whose CONNECT has been read, and answers it. */
void tunnel_open(int client, const struct destination *destination);
/* The same for a client that connected to a direct listener, and so sent no CONNECT. */
void tunnel_open_direct(int client, const struct destination *destination);
/* Answers CONNECT with a failure, and closes the client. */
void tunnel_refuse(int client, unsigned status, const char *explanation);
size_t tunnel_count(void);
/* After the rules have changed: breaks each tunnel that they would not open as it is. */
void tunnels_review(void);
/* In each sweep. */
void tunnels_expire(int64_t now);
