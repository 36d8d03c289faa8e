#include "proxy/settings.h"

#include "policy/rule_index.h"
#include "wire/proxy_messages.h"

#include <string.h>

static bool read_rules(struct arena *arena, struct frame *frame, struct rules *rules, cordon_error **error)
{
    struct strings texts = {0};
    frame_strings(frame, arena, &texts);
    list_each (text, &texts) {
        struct rule rule;
        if (!rule_parse(arena, *text, &rule, error))
            return false;
        list_add(arena, rules, rule);
    }
    rules_index(arena, rules);
    return true;
}

static void read_pins(struct arena *arena, struct frame *frame, struct pinned_names *pins)
{
    for (uint64_t left = frame_number(frame); left > 0 && !frame->malformed; left--) {
        struct pinned_name pin = {.name = frame_text(frame)};
        size_t length;
        const char *bytes = frame_bytes(frame, &length);
        if (length == sizeof pin.address)
            memcpy(&pin.address, bytes, length);
        else
            frame->malformed = true;
        list_add(arena, pins, pin);
    }
}

void settings_read_value(struct frame *frame, struct credential *credential)
{
    credential->value = frame_text(frame);
    credential->key_id = frame_text(frame);
    credential->session_token = frame_text(frame);
    frame->malformed |= !*credential->value;
}

static bool read_secrets(struct arena *arena, struct frame *frame, struct settings *settings, cordon_error **error)
{
    for (uint64_t left = frame_number(frame); left > 0 && !frame->malformed; left--) {
        struct credential credential = {0};
        struct secret secret = {0};
        settings_read_value(frame, &credential);
        credential.placeholder = frame_text(frame);
        if (!read_rules(arena, frame, &secret.hosts, error))
            return false;
        secret.injection = (enum injection)frame_number(frame);
        secret.name = frame_text(frame);
        secret.prefix = frame_text(frame);
        secret.allow_http = frame_number(frame);
        secret.swap = (unsigned)frame_number(frame);
        frame->malformed |= !*credential.placeholder;
        list_add(arena, &settings->policy.secrets, secret);
        list_add(arena, &settings->credentials, credential);
    }
    if (!arena_check(arena, error))
        return false;
    for (size_t i = 0; i < settings->credentials.count; i++)
        settings->credentials.items[i].secret = &settings->policy.secrets.items[i];
    return true;
}

bool settings_read(struct arena *arena, struct frame *frame, struct settings *settings, cordon_error **error)
{
    if (frame->type != PROXY_CONFIGURE || frame_number(frame) != PROXY_VERSION)
        return fail(error, ERROR_PROTOCOL, "it belongs to another version of cordon; install cordon again");

    *settings = (struct settings){0};
    struct network_policy *policy = &settings->policy;
    policy->max_sent = frame_number(frame);
    policy->max_received = frame_number(frame);
    settings->intercepts = frame_number(frame);
    policy->allow_private = frame_number(frame);
    if (!read_rules(arena, frame, &policy->allow, error) || !read_rules(arena, frame, &policy->deny, error))
        return false;
    settings->roots = frame_text(frame);
    settings->root_folder = frame_text(frame);
    policy->chain.plain = frame_text(frame);
    policy->chain.secure = frame_text(frame);
    frame_strings(frame, arena, &policy->chain.bypass);
    read_pins(arena, frame, &policy->resolve);
    return read_secrets(arena, frame, settings, error) &&
           (frame_is_whole(frame) || fail(error, ERROR_PROTOCOL, "its settings are malformed"));
}
