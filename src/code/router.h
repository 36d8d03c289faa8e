/*
 * One program's conversation with its worker, as a function from bytes to bytes. It does no I/O, starts no thread and
 * reads no clock. Every limit on what a worker asks for is kept here.
 */
#pragma once

#include "code/catalog.h"
#include "code/settings.h"
#include "code/stash.h"

#define FRAME_HEADER_SIZE 4

enum ending {
    ENDING_NONE,
    ENDING_RESULT,
    ENDING_THROWN,
    ENDING_TIMEOUT,
    ENDING_HEAP,
    ENDING_EXECUTION, /* the worker broke a limit or the protocol, or died */
    ENDING_CANCELLED,
};

/* A tool call or a resource read. Its text lasts only while a hook runs. */
struct routed_call {
    uint64_t id;
    bool is_resource;
    const char *server, *name;
    struct span arguments;
    const struct catalog_tool *tool;
    const char *refusal; /* its code, or NULL */
};

struct router_hooks {
    /* Called for each call that counts against max_tool_calls. If it is false, the call is dropped and the run ends. */
    bool (*record)(void *context, const struct routed_call *call);
    /* router_answer or router_refuse follows, at any time. */
    void (*dispatch)(void *context, const struct routed_call *call);
    void *context;
};

/* The caller fills the first part, and zeroes the rest. */
struct router {
    struct code_settings settings;
    struct catalog catalog; /* described */
    struct stash *stash;
    struct router_hooks hooks;
    bool is_search;
    int64_t deadline;

    struct buffer in;  /* an unfinished frame */
    struct buffer out; /* frames for the worker, which the caller takes */
    const char *group; /* the strict one that the program has called */
    uint64_t calls;
    struct buffer logs, log_list; /* as lines, and as the items of a JSON array */
    uint64_t dropped_logs;
    enum ending ending;
    struct buffer conclusion; /* the result as JSON, or the failure's message */
};

/* Writes the Execute frame. */
bool router_begin(struct router *router, const char *source, cordon_error **error);
/* Takes any piece of the worker's output. Nothing counts once there is an ending. */
void router_feed(struct router *router, const char *bytes, size_t length, int64_t now);
void router_answer(struct router *router, uint64_t id, bool is_resource, struct span value);
void router_refuse(struct router *router, uint64_t id, bool is_resource, const char *code, const char *message);
/* The first ending wins. */
void router_end(struct router *router, enum ending ending, const char *format, ...) PRINTF_LIKE(3);
void router_end_late(struct router *router);
void router_end_out_of_memory(struct router *router);
void router_free(struct router *router);
