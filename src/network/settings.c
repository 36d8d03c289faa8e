#include "network/settings.h"

#include "base/file.h"
#include "base/root_store.h"
#include "base/text.h"
#include "wire/proxy_messages.h"

#include <sys/param.h>

#define CERTIFICATE_START "-----BEGIN CERTIFICATE-----"
#define CERTIFICATE_END "-----END CERTIFICATE-----"

static struct root_store find_roots(struct arena *arena, const struct caller *caller)
{
    const char *own = caller_ca_bundle(arena, caller);
    for (size_t i = 0; i < COUNT_OF(system_stores); i++)
        if (own ? text_equal(own, system_stores[i].bundle) : access(system_stores[i].bundle, R_OK) == 0)
            return system_stores[i];
    return (struct root_store){.bundle = own};
}

/* Copies only certificates: a PEM file may hold a private key too, and the bundle goes into the sandbox. */
static bool add_certificates(struct buffer *roots, const char *path, cordon_error **error)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(TRUST_LIMIT);
    if (!file_read(AT_FDCWD, path, &content))
        return fail_errno(error, "cannot read the CA file %s", path);

    for (const char *at = buffer_text(&content); (at = strstr(at, CERTIFICATE_START));) {
        const char *end = strstr(at + strlen(CERTIFICATE_START), "-----");
        if (!end)
            break;
        if (text_after(end, CERTIFICATE_END)) {
            buffer_append(roots, at, (size_t)(end - at));
            buffer_append_text(roots, CERTIFICATE_END "\n");
        }
        at = end;
    }
    return !roots->failed || fail(error, ERROR_INVALID, "the CA files hold more than %zu MiB", TRUST_LIMIT >> 20);
}

static bool add_extra_cas(const struct network_policy *policy, struct buffer *roots, cordon_error **error)
{
    list_each (path, &policy->upstream_ca) {
        size_t before = roots->length;
        if (!add_certificates(roots, *path, error)) {
            error_hint(error, "give --upstream-ca a readable PEM file");
            return false;
        }
        if (roots->length == before)
            return fail_with_hint(error, ERROR_INVALID, "give --upstream-ca a PEM file",
                                  "the CA file %s holds no certificate", *path);
    }
    return true;
}

bool network_settings_roots(const struct policy *policy, struct buffer *roots, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *bundle = find_roots(&arena, &policy->caller).bundle;
    return arena_check(&arena, error) && (!bundle || add_certificates(roots, bundle, error)) &&
           add_extra_cas(&policy->network, roots, error);
}

bool network_settings_check(const struct policy *policy, cordon_error **error)
{
    auto_buffer struct buffer roots = BUFFER_UP_TO(TRUST_LIMIT);
    return secrets_check(policy, error) && add_extra_cas(&policy->network, &roots, error);
}

static void add_rules(struct frame *frame, const struct rules *rules)
{
    frame_add_number(frame, rules->count);
    list_each (rule, rules)
        frame_add_text(frame, rule->text);
}

static bool add_trust(struct frame *frame, const struct policy *policy, cordon_error **error)
{
    auto_buffer struct buffer roots = BUFFER_UP_TO(TRUST_LIMIT);
    auto_arena struct arena arena = {0};
    const char *folder = find_roots(&arena, &policy->caller).hashed_folder;
    if (!(folder ? add_extra_cas(&policy->network, &roots, error) : network_settings_roots(policy, &roots, error)))
        return false;
    frame_add_text(frame, buffer_text(&roots));
    frame_add_text(frame, folder ? folder : "");
    return true;
}

static bool add_secrets(struct frame *frame, const struct plan *plan, const struct secret_supplies *supplies,
                        cordon_error **error)
{
    const struct secrets *secrets = &plan->policy->network.secrets;
    if (plan->placeholders.count != secrets->count)
        return fail(error, ERROR_INVALID, "the plan lacks a placeholder for a secret");

    /* Room is made first, so that growing leaves no copy of a value in freed memory. */
    buffer_reserve(&frame->payload, MIN(secrets->count * 4 * PROXY_SECRET_LIMIT, FRAME_LIMIT / 4));
    frame_add_number(frame, secrets->count);
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret *secret = &secrets->items[i];
        secret_value_add(frame, &supplies->items[i].first);
        frame_add_text(frame, plan->placeholders.items[i]);
        add_rules(frame, &secret->hosts);
        frame_add_number(frame, secret->injection);
        frame_add_text(frame, secret->name ? secret->name : "");
        frame_add_text(frame, secret->prefix ? secret->prefix : "");
        frame_add_number(frame, secret->allow_http);
        frame_add_number(frame, secret->swap);
    }
    return true;
}

static bool add_settings(struct frame *frame, const struct plan *plan, const struct secret_supplies *supplies,
                         cordon_error **error)
{
    const struct network_policy *policy = &plan->policy->network;
    frame_add_number(frame, PROXY_VERSION);
    frame_add_number(frame, policy->max_sent);
    frame_add_number(frame, policy->max_received);
    frame_add_number(frame, plan->intercepts);
    frame_add_number(frame, policy->allow_private);
    add_rules(frame, &policy->allow);
    add_rules(frame, &policy->deny);
    if (!add_trust(frame, plan->policy, error))
        return false;

    frame_add_text(frame, policy->upstream_proxy ? policy->chain.plain : "");
    frame_add_text(frame, policy->upstream_proxy ? policy->chain.secure : "");
    frame_add_number(frame, policy->chain.bypass.count);
    list_each (entry, &policy->chain.bypass)
        frame_add_text(frame, *entry);

    frame_add_number(frame, policy->resolve.count);
    list_each (pin, &policy->resolve) {
        frame_add_text(frame, pin->name);
        frame_add_bytes(frame, &pin->address, sizeof pin->address);
    }
    return add_secrets(frame, plan, supplies, error);
}

bool network_settings_send(int socket, const struct plan *plan, const struct secret_supplies *supplies,
                           int64_t deadline, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(PROXY_CONFIGURE, 0);
    bool sent = add_settings(&frame, plan, supplies, error) &&
                (frame_send(socket, &frame, deadline) || fail_errno(error, "cannot configure cordon-proxy"));
    wipe_buffer(&frame.payload);
    return sent;
}
