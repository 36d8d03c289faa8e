#include "proxy/ssh_message.h"

#include <arpa/inet.h>
#include <string.h>

#define BIND_EXTENSION "session-bind@openssh.com"

enum ssh_type {
    TYPE_REMOVE_ALL_V1 = 9,
    TYPE_LIST = 11,
    TYPE_SIGN = 13,
    TYPE_SIGNATURE = 14,
    TYPE_ADD = 17,
    TYPE_REMOVE = 18,
    TYPE_REMOVE_ALL = 19,
    TYPE_ADD_CARD = 20,
    TYPE_REMOVE_CARD = 21,
    TYPE_LOCK = 22,
    TYPE_UNLOCK = 23,
    TYPE_ADD_CONSTRAINED = 25,
    TYPE_ADD_CARD_CONSTRAINED = 26,
    TYPE_EXTENSION = 27,
};

/* bytes is NULL once a field has been cut short. */
struct field {
    const char *bytes;
    size_t length;
};

static size_t read_length(const char *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return ntohl(value);
}

static struct field next_string(struct field *rest)
{
    if (rest->length < SSH_LENGTH_SIZE || read_length(rest->bytes) > rest->length - SSH_LENGTH_SIZE)
        return *rest = (struct field){0};
    struct field string = {rest->bytes + SSH_LENGTH_SIZE, read_length(rest->bytes)};
    *rest = (struct field){string.bytes + string.length, rest->length - SSH_LENGTH_SIZE - string.length};
    return string;
}

size_t ssh_message_size(const char *bytes, size_t length)
{
    if (length < SSH_LENGTH_SIZE)
        return SSH_LENGTH_SIZE;
    size_t body = read_length(bytes);
    return body == 0 || body > SSH_MESSAGE_LIMIT - SSH_LENGTH_SIZE ? 0 : SSH_LENGTH_SIZE + body;
}

static struct ssh_request refused(const char *what)
{
    return (struct ssh_request){SSH_REQUEST_REFUSED, .refused = what};
}

/* A key, the data, and four bytes of flags. */
static struct ssh_request parse_sign(struct field rest)
{
    struct field key = next_string(&rest);
    next_string(&rest);
    return rest.length == sizeof(uint32_t)
               ? (struct ssh_request){SSH_REQUEST_SIGN, .key = key.bytes, .key_length = key.length}
               : refused("malformed");
}

/* The name, the server's key, the session's id, the server's signature, and a byte that tells of forwarding. */
static struct ssh_request parse_extension(struct field rest)
{
    struct field name = next_string(&rest);
    if (name.length != strlen(BIND_EXTENSION) || memcmp(name.bytes, BIND_EXTENSION, name.length) != 0)
        return refused("extension");
    for (int i = 0; i < 3; i++)
        next_string(&rest);
    return rest.length == 1 ? (struct ssh_request){.kind = SSH_REQUEST_BIND} : refused("malformed");
}

struct ssh_request ssh_request_parse(const char *bytes, size_t length)
{
    if (length <= SSH_LENGTH_SIZE || ssh_message_size(bytes, length) != length)
        return refused("malformed");
    struct field rest = {bytes + SSH_LENGTH_SIZE + 1, length - SSH_LENGTH_SIZE - 1};
    switch (bytes[SSH_LENGTH_SIZE]) {
    case TYPE_LIST:
        return rest.length == 0 ? (struct ssh_request){.kind = SSH_REQUEST_LIST} : refused("malformed");
    case TYPE_SIGN:
        return parse_sign(rest);
    case TYPE_EXTENSION:
        return parse_extension(rest);
    case TYPE_ADD:
    case TYPE_ADD_CARD:
    case TYPE_ADD_CONSTRAINED:
    case TYPE_ADD_CARD_CONSTRAINED:
        return refused("add");
    case TYPE_REMOVE:
    case TYPE_REMOVE_ALL:
    case TYPE_REMOVE_ALL_V1:
    case TYPE_REMOVE_CARD:
        return refused("remove");
    case TYPE_LOCK:
        return refused("lock");
    case TYPE_UNLOCK:
        return refused("unlock");
    default:
        return refused("unknown");
    }
}

bool ssh_reply_is_signature(const char *bytes, size_t length)
{
    return length > SSH_LENGTH_SIZE && bytes[SSH_LENGTH_SIZE] == TYPE_SIGNATURE;
}
