/* Asks the caller about a destination that only lacks an allow rule. A yes becomes such a rule, for this run. */
#pragma once

#include "policy/match.h"
#include "wire/frame.h"

#include <sys/queue.h>

struct approval_wait {
    /* Set by the caller. decided checks the destination again, since the rules now hold the answer. */
    void (*decided)(void *context);
    void *context;

    struct question *question; /* NULL unless it waits */
    LIST_ENTRY(approval_wait) others;
};

void approvals_start(struct arena *arena, struct network_policy *policy, int64_t timeout);
/* Unless timeout is 0, questions wait for a rule of the owner's, and one that ran out of time can be asked again. */
void approvals_ask_owner(struct network_policy *policy, int64_t timeout);
/* After the rules have changed: ends the questions that they answer. */
void approvals_review(void);
/*
 * For a destination that was denied; port 0 stands for a look-up of its name. False if the denial stands.
 * Otherwise decided is called later, from the loop, and the same question gives false from then on.
 */
bool approval_await(struct approval_wait *wait, const struct destination *destination);
void approval_cancel(struct approval_wait *wait);

typedef void approval_resume(int client, const struct destination *destination);

/* The same, for a socket with no other state: it is kept, and then passed to resume. */
bool approval_hold(int client, const struct destination *destination, approval_resume *resume);
/* Takes PROXY_ANSWER. False if it is malformed. */
bool approvals_take_answer(struct frame *frame);
/* Refuses what has waited too long; with NO_DEADLINE, all that waits. */
void approvals_expire(int64_t now);
