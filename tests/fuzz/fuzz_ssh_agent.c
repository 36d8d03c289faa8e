#include "proxy/ssh_message.h"
#include "tests/fuzz/fuzz.h"

FUZZ(bytes, length)
{
    size_t size = ssh_message_size(bytes, length);
    REQUIRE(size <= SSH_MESSAGE_LIMIT);
    struct ssh_request request = ssh_request_parse(bytes, length);
    if (request.kind == SSH_REQUEST_REFUSED) {
        REQUIRE(request.refused);
        return;
    }
    /* The agent must see one message, of a type that changes no key. */
    char type = bytes[SSH_LENGTH_SIZE];
    REQUIRE(size == length && (type == 11 || type == 13 || type == 27));
    REQUIRE(type != 27 || memcmp(bytes + 5, "\0\0\0\x18session-bind@openssh.com", 28) == 0);
    REQUIRE(type != 13 || (request.key > bytes && request.key + request.key_length < bytes + length));
}
