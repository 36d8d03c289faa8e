/* A request's target, Authorization, one more header and body: swapped, and signed again. */
#include "proxy/sigv4.h"
#include "proxy/swap.h"
#include "tests/fuzz/fuzz.h"

#define PLACEHOLDER "cordon-0"

static size_t count_of(const char *text, char wanted)
{
    size_t count = 0;
    for (; *text; text++)
        count += *text == wanted;
    return count;
}

FUZZ(bytes, length)
{
    auto_arena struct arena arena = {0};
    struct parts rest = {bytes, length};
    struct request request = {.method = "POST", .target = next_text(&arena, &rest)};
    headers_set(&arena, &request.headers, "Host", "a.test");
    headers_set(&arena, &request.headers, "X-Amz-Date", "20260101T000000Z");
    headers_set(&arena, &request.headers, "Authorization", next_text(&arena, &rest));
    struct header header = {.name = next_text(&arena, &rest)};
    header.value = next_text(&arena, &rest);
    list_add(&arena, &request.headers, header);

    const struct secret secret = {.swap = SWAP_PATH | SWAP_QUERY};
    const struct credential credential = {&secret, "a ?&\"<key", "ID", "token", PLACEHOLDER};
    const char *swapped = swap_in_target(&arena, request.target, &credential);
    REQUIRE(!swap_find_in_target(swapped, PLACEHOLDER));
    for (const char *special = " ?&"; *special; special++)
        REQUIRE(count_of(swapped, *special) == count_of(request.target, *special));
    REQUIRE(text_ends_with(swap_spell_for_body(&arena, &request.headers, credential.value), "key"));

    struct sigv4 sigv4;
    if (!sigv4_is_meant(&request, PLACEHOLDER) || sigv4_read(&arena, &request, &sigv4))
        return;
    auto_buffer struct buffer body = BUFFER_UP_TO(length + 1);
    buffer_append(&body, rest.bytes, rest.length);
    const char *signature = sigv4_sign(&arena, &sigv4, &credential, &body, &request);
    const char *authorization = headers_get(&request.headers, "Authorization");
    REQUIRE(arena.failed || (strlen(signature) == 64 && text_ends_with(authorization, signature) &&
                             strstr(authorization, "host") && count_of(authorization, '/') >= 4));
}
