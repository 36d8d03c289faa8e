/* The archives that COPY steps read. They are files without names, so none outlasts the server. */
#pragma once

#include "http/program/catalog.h"
#include "http/program/request.h"

/* For each key, beside --max-stored. */
#define UPLOAD_COUNT_LIMIT 1024
#define UPLOAD_HASH_LIMIT 128

/* Those of one template, for as long as it has an unfinished build. */
struct uploads {
    char template_id[TEMPLATE_ID_SIZE];
    char token[TOKEN_SIZE]; /* lets its holder add to them */
    const struct key *owner;
    unsigned holds;
    LIST_HEAD(, upload) files;
    LIST_ENTRY(uploads) others;
};

struct uploads *uploads_find(const char *template_id);
/* Makes them if need be. NULL sets errno. */
struct uploads *uploads_hold(const struct key *owner, const char *template_id);
/* Takes NULL. */
void uploads_release(struct uploads *uploads);
/* Stores a streamed body, and replies. */
void uploads_receive(struct uploads *uploads, const char *hash, struct http_request *request);
bool uploads_have(const struct uploads *uploads, const char *hash);
/* A descriptor at the archive's start, or -1. */
int uploads_open(const struct uploads *uploads, const char *hash, bool *is_gzip, cordon_error **error);
