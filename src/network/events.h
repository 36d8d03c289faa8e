/* What the caller hears of the proxy while a command runs: single events, and questions about denied hosts. */
#pragma once

#include "policy/policy.h"
#include "report/audit.h"
#include "wire/frame.h"

#include <pthread.h>

struct network_events {
    struct audit *audit; /* may be NULL */
    const struct log *log;
    const struct secrets *secrets;
    uint64_t lines, denial_lines, omitted_denials;

    /* The one open question. Its thread has the fields below to itself until it is joined. */
    bool is_asking;
    pthread_t thread;
    int control;
    uint32_t question;
    char host[HOST_NAME_LIMIT + 1];
    uint16_t port;
};

/* Sends PROXY_WATCH, if anyone listens. */
bool network_events_subscribe(const struct network_events *events, int control, cordon_error **error);
/* Takes PROXY_EVENT. */
bool network_events_record(struct network_events *events, struct frame *frame, cordon_error **error);
/* Takes PROXY_QUESTION. The answer goes to control from another thread, so that the run is still supervised. */
bool network_events_ask(struct network_events *events, struct frame *frame, int control, cordon_error **error);
/* Waits for the approval callback to return. It comes before control is closed. */
void network_events_settle(struct network_events *events);
/* Records how many denials were only counted. */
bool network_events_finish(struct network_events *events, cordon_error **error);
