/* The messages of the SSH agent protocol: a length of four bytes, a type, and its fields. Nothing here does I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SSH_LENGTH_SIZE 4
#define SSH_MESSAGE_LIMIT (((size_t)256 << 10) + SSH_LENGTH_SIZE) /* as in OpenSSH */
#define SSH_FAILURE "\0\0\0\1\5"

enum ssh_request_kind {
    SSH_REQUEST_REFUSED,
    SSH_REQUEST_LIST,
    SSH_REQUEST_SIGN,
    SSH_REQUEST_BIND, /* ties the connection to a server, which keys that are limited to some hosts need */
};

struct ssh_request {
    enum ssh_request_kind kind;
    const char *refused; /* one word for what it asked */
    const char *key;     /* the public key that is to sign, within the message */
    size_t key_length;
};

/* The size that the message will have once its next part has come: its length, then its body. 0 if it is invalid. */
size_t ssh_message_size(const char *bytes, size_t length);
/* For a whole message. Only a request that is known, and has exactly its own fields, is not refused. */
struct ssh_request ssh_request_parse(const char *bytes, size_t length);
bool ssh_reply_is_signature(const char *bytes, size_t length);
