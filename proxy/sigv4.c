#include "proxy/sigv4.h"

#include "base/text.h"
#include "proxy/bounds.h"
#include "proxy/swap.h"

#include <ctype.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <strings.h>

#define ALGORITHM "AWS4-HMAC-SHA256"
#define TERMINATOR "aws4_request"
#define TOKEN_HEADER "x-amz-security-token"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
#define SIGNED_HEADER_LIMIT 256
/* A path is encoded twice, and each time a byte may become three. */
#define CANONICAL_LIMIT (16 * HEADER_LIMIT)

bool sigv4_is_meant(const struct request *request, const char *placeholder)
{
    const char *authorization = headers_get(&request->headers, "Authorization");
    if (authorization)
        return strstr(authorization, placeholder) != NULL;
    return (swap_find_in_target(request->target, placeholder) & SWAP_QUERY) && strstr(request->target, "Signature=");
}

static const char *find_field(const struct strings *fields, const char *start)
{
    list_each (field, fields)
        if (text_after(*field, start))
            return *field + strlen(start);
    return "";
}

const char *sigv4_read(struct arena *arena, const struct request *request, struct sigv4 *sigv4)
{
    const char *authorization = headers_get(&request->headers, "Authorization");
    if (!authorization)
        return "it is a presigned URL; make the call through the SDK, or presign the URL outside the sandbox";
    if (!text_after(authorization, ALGORITHM " "))
        return "it is not signed with " ALGORITHM "; set the client's signature version to 4";

    struct strings fields = {0};
    struct strings scope = {0};
    *sigv4 = (struct sigv4){.time = headers_get(&request->headers, "X-Amz-Date"),
                            .payload_hash = headers_get(&request->headers, "X-Amz-Content-Sha256")};
    strings_split(arena, &fields, authorization, ", \t");
    strings_split(arena, &scope, find_field(&fields, "Credential="), "/");
    strings_split(arena, &sigv4->header_names, find_field(&fields, "SignedHeaders="), ";");
    bool is_sound = scope.count == 5 && text_equal(scope.items[4], TERMINATOR) && sigv4->header_names.count > 0 &&
                    sigv4->header_names.count <= SIGNED_HEADER_LIMIT;
    for (size_t i = 1; is_sound && i < scope.count; i++)
        is_sound = !scope.items[i][strspn(scope.items[i], NAME_CHARACTERS)];
    if (!is_sound)
        return "its Authorization header is malformed";
    if (!sigv4->time)
        return "it has no X-Amz-Date header";
    if (sigv4->payload_hash && text_after(sigv4->payload_hash, "STREAMING-AWS4-"))
        return "each chunk of its body is signed; turn off the client's chunked signing or payload signing";
    sigv4->day = scope.items[1];
    sigv4->region = scope.items[2];
    sigv4->service = scope.items[3];
    return NULL;
}

/* S3 signs a key as it was sent. Other services drop dots and empty segments, and encode the path once more. */
static void add_path(struct arena *arena, const struct sigv4 *sigv4, const char *path, struct buffer *out)
{
    if (text_equal(sigv4->service, "s3") || text_after(sigv4->service, "s3-") ||
        text_equal(sigv4->service, "s3express")) {
        buffer_append_text(out, percent_encode(arena, path, "/%"));
        return;
    }
    struct strings segments = {0};
    strings_split(arena, &segments, path, "/");
    size_t kept = 0;
    list_each (segment, &segments) {
        if (text_equal(*segment, ".."))
            kept -= kept > 0;
        else if (!text_equal(*segment, "."))
            segments.items[kept++] = *segment;
    }
    for (size_t i = 0; i < kept; i++)
        buffer_format(out, "/%s", percent_encode(arena, segments.items[i], ""));
    if (kept == 0 || text_ends_with(path, "/"))
        buffer_append_text(out, "/");
}

/* Decodes a query's name or value, and encodes it again in the one way that is signed. */
static void add_encoded(const char *at, const char *end, struct buffer *out)
{
    for (; at < end; at++) {
        unsigned char byte = *at == '+' ? ' ' : (unsigned char)*at;
        if (byte == '%' && end - at > 2 && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            byte = (unsigned char)strtoul((const char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
        if (isalnum(byte) || (byte && strchr("-._~", byte)))
            buffer_append(out, &byte, 1);
        else
            buffer_format(out, "%%%02X", byte);
    }
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void sort(struct strings *list)
{
    if (list->count > 1)
        qsort(list->items, list->count, sizeof *list->items, compare_texts);
}

/* While they are sorted, a space parts a name from its value, since it comes before all that a name can hold. */
static void add_query(struct arena *arena, const char *query, struct buffer *out)
{
    struct strings parameters = {0};
    strings_split(arena, &parameters, query, "&");
    list_each (parameter, &parameters) {
        auto_buffer struct buffer pair = BUFFER_UP_TO(CANONICAL_LIMIT);
        const char *equals = *parameter + strcspn(*parameter, "=");
        add_encoded(*parameter, equals, &pair);
        buffer_append_text(&pair, " ");
        add_encoded(equals + (*equals != '\0'), equals + strlen(equals), &pair);
        arena->failed |= pair.failed;
        *parameter = arena_copy(arena, buffer_text(&pair));
    }
    sort(&parameters);
    list_each (parameter, &parameters)
        buffer_format(out, "%s%s", parameter == parameters.items ? "" : "&", swap_text(arena, *parameter, " ", "="));
}

/* The client's choice, less the headers that the proxy dropped. Host keeps the signature from serving elsewhere. */
static struct strings choose_headers(struct arena *arena, const struct sigv4 *sigv4, const struct headers *headers)
{
    struct strings names = {0};
    strings_add(arena, &names, "host");
    strings_add(arena, &names, "x-amz-date");
    if (headers_get(headers, TOKEN_HEADER))
        strings_add(arena, &names, TOKEN_HEADER);
    list_each (name, &sigv4->header_names)
        if (headers_get(headers, *name))
            strings_add_once(arena, &names, *name);
    sort(&names);
    return names;
}

/* Values of one name are joined with commas, and each run of blanks becomes one space. */
static void add_header(const struct headers *headers, const char *name, struct buffer *out)
{
    const char *separator = ":";
    buffer_append_text(out, name);
    list_each (header, headers) {
        if (strcasecmp(header->name, name) != 0)
            continue;
        buffer_append_text(out, separator);
        separator = ",";
        for (const char *at = header->value; *at;) {
            size_t length = strcspn(at, " \t");
            buffer_append(out, at, length);
            at += length + strspn(at + length, " \t");
            buffer_append_text(out, *at ? " " : "");
        }
    }
    buffer_append_text(out, "\n");
}

static const char *hex(struct arena *arena, const unsigned char digest[SHA256_DIGEST_LENGTH])
{
    char text[2 * SHA256_DIGEST_LENGTH + 1];
    for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
        text_format(text + 2 * i, 3, "%02x", digest[i]);
    return arena_copy(arena, text);
}

static const char *hash(struct arena *arena, const struct buffer *bytes)
{
    unsigned char digest[SHA256_DIGEST_LENGTH] = {0};
    arena->failed |= bytes->failed || !SHA256((const unsigned char *)buffer_text(bytes), bytes->length, digest);
    return hex(arena, digest);
}

/* Each part is signed with the digest of the one before it. */
static const char *derive(struct arena *arena, const struct sigv4 *sigv4, const char *secret_key, const char *text)
{
    const char *const parts[] = {sigv4->day, sigv4->region, sigv4->service, TERMINATOR, text};
    unsigned char digests[COUNT_OF(parts)][SHA256_DIGEST_LENGTH] = {0};
    const void *key = arena_format(arena, "AWS4%s", secret_key);
    size_t length = strlen(key);
    for (size_t i = 0; i < COUNT_OF(parts); key = digests[i++], length = SHA256_DIGEST_LENGTH)
        arena->failed |=
            !HMAC(EVP_sha256(), key, (int)length, (const unsigned char *)parts[i], strlen(parts[i]), digests[i], NULL);
    return hex(arena, key);
}

const char *sigv4_sign(struct arena *arena, const struct sigv4 *sigv4, const struct credential *credential,
                       const struct buffer *body, struct request *request)
{
    struct headers *headers = &request->headers;
    headers_remove(headers, "Authorization");
    headers_remove(headers, TOKEN_HEADER);
    if (*credential->session_token)
        headers_set(arena, headers, TOKEN_HEADER, credential->session_token);

    auto_buffer struct buffer canonical = BUFFER_UP_TO(CANONICAL_LIMIT);
    auto_buffer struct buffer signed_names = BUFFER_UP_TO(CANONICAL_LIMIT);
    const char *query = request->target + strcspn(request->target, "?");
    buffer_format(&canonical, "%s\n", request->method);
    add_path(arena, sigv4, arena_copy_bytes(arena, request->target, (size_t)(query - request->target)), &canonical);
    buffer_append_text(&canonical, "\n");
    add_query(arena, query + (*query != '\0'), &canonical);
    buffer_append_text(&canonical, "\n");
    struct strings names = choose_headers(arena, sigv4, headers);
    list_each (name, &names) {
        add_header(headers, *name, &canonical);
        buffer_format(&signed_names, "%s%s", signed_names.length ? ";" : "", *name);
    }
    arena->failed |= signed_names.failed;
    buffer_format(&canonical, "\n%s\n%s", buffer_text(&signed_names),
                  sigv4->payload_hash ? sigv4->payload_hash : hash(arena, body));

    const char *scope = arena_format(arena, "%s/%s/%s/" TERMINATOR, sigv4->day, sigv4->region, sigv4->service);
    const char *text = arena_format(arena, ALGORITHM "\n%s\n%s\n%s", sigv4->time, scope, hash(arena, &canonical));
    const char *signature = derive(arena, sigv4, credential->value, text);
    headers_set(arena, headers, "Authorization",
                arena_format(arena, ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s", credential->key_id,
                             scope, buffer_text(&signed_names), signature));
    return signature;
}
