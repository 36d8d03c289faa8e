/*
 * The calls on a sandbox's processes. Each is a question and an answer in frames, so that a keeper can pass them on as
 * they are. A question starts with its kind. Each line gives the values that follow, and those of the answer.
 */
#pragma once

#include "base/clock.h"
#include "wire/frame.h"

enum process_call {
    PROCESS_SPAWN,  /* see process_pack_request -> id */
    PROCESS_LIST,   /* -> JSON */
    PROCESS_USAGE,  /* -> JSON */
    PROCESS_KILL,   /* id, signal or 0 */
    PROCESS_READ,   /* id, position, limit, wait -> the first position, whether that is all; then stream, bytes, ... */
    PROCESS_RESULT, /* id, wait -> whether it has ended; then see process_pack_result */
    PROCESS_CALL_COUNT,
};

/* A longer wait is made of several calls, so that none holds up a keeper that is stopping. */
#define PROCESS_WAIT_LIMIT SECOND

/* A request to free, or NULL. */
cordon_request *process_unpack_request(struct frame *question, cordon_error **error);
void process_pack_result(struct frame *answer, const cordon_result *result);
