#include "proxy/upload.h"

#include "proxy/bounds.h"
#include "proxy/events.h"
#include "proxy/inject.h"
#include "proxy/journal.h"
#include "proxy/swap.h"

#include <string.h>
#include <sys/param.h>

#define HELD_BODY_LIMIT ((size_t)64 << 20)
#define HELD_TOTAL_LIMIT ((size_t)256 << 20)
/* What values may add to a held body, or to one piece of any other. */
#define GROWTH_LIMIT ((size_t)4 << 20)
#define SEAM_SIZE ((size_t)256) /* more than a placeholder */

static size_t held_total;

static void start_signing(struct exchange *exchange, const struct credential *credential, size_t place)
{
    struct upload_filter *filter = &exchange->filter;
    const char *problem = sigv4_read(&exchange->arena, &exchange->request, &filter->sigv4);
    if (problem) {
        events_obstacle(OBSTACLE_UNSIGNABLE, &exchange->request.destination, place);
        exchange_fail(exchange, 400, "the request cannot be signed again: %s", problem);
        return;
    }
    filter->signer = credential;
    filter->is_held |= exchange->request.has_body && !filter->sigv4.payload_hash;
    journal_note(EVENT_SECRET, &exchange->request.destination, "", place);
}

static void start_swapping(struct exchange *exchange, const struct credential *credential)
{
    struct request *request = &exchange->request;
    const char *spelled = swap_spell_for_body(&exchange->arena, &request->headers, credential->value);
    list_add(&exchange->arena, &exchange->filter.swaps, {credential->placeholder, spelled});
    if (spelled != credential->value)
        patterns_add_secret(&exchange->arena, &exchange->patterns, spelled, credential->placeholder);
    exchange->filter.is_held |= request->length != LENGTH_UNKNOWN && request->length <= (int64_t)HELD_BODY_LIMIT;
}

void upload_start(struct exchange *exchange, const struct credentials *credentials)
{
    struct upload_filter *filter = &exchange->filter;
    struct arena *arena = &exchange->arena;
    const struct request *request = &exchange->request;
    bool has_text = request->has_body && request->length != 0 && !headers_get(&request->headers, "Content-Encoding");
    list_each (credential, credentials) {
        const struct secret *secret = credential->secret;
        size_t place = (size_t)(credential - credentials->items);
        bool is_usable = inject_is_usable(credential, request);
        if (secret->injection == INJECT_AWS_SIGV4) {
            if (is_usable && !filter->signer && sigv4_is_meant(request, credential->placeholder))
                start_signing(exchange, credential, place);
        } else if (has_text && match_secret(secret, &request->destination, request->method, request->target)) {
            if (is_usable && (secret->swap & SWAP_BODY))
                start_swapping(exchange, credential);
            /* Beside a credential in the head, a placeholder in the body is only text, as in a chat about it. */
            if (!inject_is_in_head(arena, credential, request))
                list_add(arena, &filter->watched, {credential, place, is_usable});
        }
    }
    if (!filter->is_held && !filter->swaps.count && !filter->watched.count)
        return;

    scrubber_start(&filter->swapper, &filter->swaps);
    filter->seam = BUFFER_UP_TO(2 * SEAM_SIZE);
    /* Part of the body may have come while the request was waiting. */
    auto_buffer struct buffer early = exchange->upload;
    exchange->upload = BUFFER_UP_TO(GROWTH_LIMIT + (filter->is_held ? HELD_BODY_LIMIT : 0));
    upload_take(exchange, buffer_text(&early), early.length, exchange->upload_is_whole);
    exchange_wake(exchange);
}

static void report_found(const struct watched_placeholder *watched, const struct destination *destination)
{
    if (!watched->is_usable)
        events_obstacle(OBSTACLE_PLAIN_HTTP, destination, watched->place);
    else if (watched->credential->secret->swap & SWAP_BODY)
        journal_note(EVENT_SECRET, destination, "", watched->place);
    else
        events_obstacle(OBSTACLE_IN_BODY, destination, watched->place);
}

static void watch(struct exchange *exchange, const char *bytes, size_t length)
{
    struct upload_filter *filter = &exchange->filter;
    struct buffer *seam = &filter->seam;
    buffer_append(seam, bytes, MIN(length, SEAM_SIZE));
    size_t kept = 0;
    list_each (watched, &filter->watched) {
        const char *placeholder = watched->credential->placeholder;
        if (memmem(buffer_text(seam), seam->length, placeholder, strlen(placeholder)) ||
            memmem(bytes, length, placeholder, strlen(placeholder)))
            report_found(watched, &exchange->request.destination);
        else
            filter->watched.items[kept++] = *watched;
    }
    filter->watched.count = kept;
    if (length > SEAM_SIZE) {
        buffer_clear(seam);
        buffer_append(seam, bytes + length - SEAM_SIZE, SEAM_SIZE);
    }
    buffer_consume(seam, seam->length - MIN(seam->length, SEAM_SIZE));
}

void upload_take(struct exchange *exchange, const char *bytes, size_t length, bool is_last)
{
    struct upload_filter *filter = &exchange->filter;
    if (exchange->is_over)
        return;
    if (filter->watched.count)
        watch(exchange, bytes, length);
    if (!filter->is_held && !filter->swaps.count) {
        if (length > 0 && !buffer_append(&exchange->upload, bytes, length))
            exchange_fail(exchange, 502, "out of memory");
        return;
    }
    bool fits = scrubber_feed(&filter->swapper, bytes, length, is_last, &exchange->upload);
    held_total += exchange->upload.length - filter->counted;
    filter->counted = exchange->upload.length;
    if (!fits && filter->signer)
        exchange_fail(exchange, 413, "a body of more than %zu MiB can be signed again only with X-Amz-Content-Sha256",
                      HELD_BODY_LIMIT >> 20);
    else if (!fits)
        exchange_fail(exchange, 413, "the body holds too many placeholders");
    else if (held_total > HELD_TOTAL_LIMIT)
        exchange_fail(exchange, 503, "bodies that need a secret fill %zu MiB already; send fewer at once",
                      HELD_TOTAL_LIMIT >> 20);
    if (!exchange->is_over)
        return;
    /* Other requests need not wait for this client to finish sending. */
    buffer_free(&exchange->upload);
    exchange->upload_position = 0;
    held_total -= filter->counted;
    filter->counted = 0;
}

void upload_settle_head(struct exchange *exchange)
{
    struct upload_filter *filter = &exchange->filter;
    if (filter->is_held || filter->swaps.count)
        exchange->request.length = filter->is_held ? (int64_t)exchange->upload.length : LENGTH_UNKNOWN;
    filter->is_held = false;
    if (!filter->signer)
        return;
    /* An error may quote the signature, with which the command could repeat the request from elsewhere. */
    const char *signature =
        sigv4_sign(&exchange->arena, &filter->sigv4, filter->signer, &exchange->upload, &exchange->request);
    if (!exchange->arena.failed)
        list_add(&exchange->arena, &exchange->patterns, {signature, "hidden"});
}

void upload_filter_free(struct upload_filter *filter)
{
    held_total -= filter->counted;
    scrubber_free(&filter->swapper);
    buffer_free(&filter->seam);
}
