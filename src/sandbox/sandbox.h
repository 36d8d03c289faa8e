/* A sandbox with all that stands around it: its policy, plan, proxy and guard, and the retries that built it. */
#pragma once

#include "backend/backend.h"
#include "guard/guard.h"
#include "guard/planted.h"
#include "network/network.h"
#include "policy/config.h"
#include "storage/cache.h"
#include "storage/stage.h"

#define NOTICE_LIMIT 200

struct sandbox {
    struct arena arena;
    const struct log *caller_log;
    struct log log;         /* passes each line on, and keeps warnings and notices for the report */
    struct strings notices; /* the first NOTICE_LIMIT */
    struct policy policy;
    struct facts *facts;
    struct plan plan;
    struct instance instance;
    bool is_standing;    /* the backend has yet to close it */
    struct audit *audit; /* NULL unless events are recorded */
    struct network *network;
    struct guard *guard;
    struct stage *stage; /* NULL unless changes are staged */
    struct wasm *wasm;   /* NULL unless the command is a WebAssembly module */
    bool is_one_shot;    /* it ends with one command, whose status --atomic can follow */
    struct cache cache;
    struct planted planted;
    unsigned attempts;
    bool needs_stream;              /* the engine looked local, and is not */
    bool has_opened;                /* so a command may have changed files */
    cordon_error *not_brought_back; /* set by sandbox_close */
};

/* Resolves the policy. box must not move; sandbox_free follows in any case. */
bool sandbox_resolve(struct sandbox *sandbox, const cordon_config *config, const struct call_choices *call,
                     cordon_error **error);
/* The same, and refuses a policy under which nothing may run. */
bool sandbox_prepare(struct sandbox *sandbox, const cordon_config *config, const struct call_choices *call,
                     cordon_error **error);
/* For one command in a box that stands: the same plan, but no link, guard or network. Free only its arena. */
void sandbox_view(struct sandbox *view, const struct sandbox *sandbox);
/* Chooses a backend, with retries, and checks that it answers. */
bool sandbox_probe(struct sandbox *sandbox, cordon_error **error);
/* Makes the plan that sandbox_open would follow. It starts no container, proxy or command. */
bool sandbox_plan(struct sandbox *sandbox, cordon_error **error);
/* Plans and builds, with retries. No command has started, so each attempt is safe. */
bool sandbox_open(struct sandbox *sandbox, int cancel_fd, cordon_error **error);
/* Takes the walls down; no process of the sandbox remains. What the report needs stays. */
void sandbox_close(struct sandbox *sandbox);
/* Removes what dead runs left, on every backend. */
bool sandbox_collect(struct sandbox *sandbox, size_t *removed, cordon_error **error);
void sandbox_free(struct sandbox *sandbox);
