/* API keys and tokens. */
#pragma once

#include "base/error.h"

#define KEY_ID_SIZE 17

/* It lasts as long as the server. */
struct key {
    char id[KEY_ID_SIZE]; /* from its SHA-256, so it is the same after a restart, and safe to log or store */
    unsigned char digest[32];
};

/* Reads the key file, or else the key in the server's state, which it makes if need be and gives in *own. */
bool keys_load(const char **own, cordon_error **error);
/* Both take the same time whatever matches. text may be NULL. */
const struct key *key_find(const char *text);
bool token_matches(const char *text, const char *token);
const struct key *key_with_id(const char *id);
