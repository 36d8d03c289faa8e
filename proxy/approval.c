#include "proxy/approval.h"

#include "base/clock.h"
#include "base/text.h"
#include "proxy/journal.h"
#include "proxy/loop.h"

#define QUESTION_LIMIT 64
#define HELD_LIMIT 256
#define MANAGER_TIMEOUT (60 * SECOND)

struct question {
    struct destination destination;
    int64_t deadline;
    bool is_closed; /* answered, or out of time */
    LIST_HEAD(, approval_wait) waiters;
};

struct held {
    struct approval_wait wait;
    int client;
    struct destination destination;
    approval_resume *resume;
};

static struct arena *arena;
static struct network_policy *policy;
static int64_t timeout; /* 0: approvals are off */
static struct question questions[QUESTION_LIMIT];
/* Questions go to the manager in order, one at a time. */
static size_t question_count, asked_count, answered_count;
static size_t held_count;
static bool asks_owner;

void approvals_start(struct arena *given_arena, struct network_policy *given_policy, int64_t given_timeout)
{
    arena = given_arena;
    policy = given_policy;
    timeout = given_timeout;
}

void approvals_ask_owner(struct network_policy *given_policy, int64_t given_timeout)
{
    if (!given_timeout)
        return;
    policy = given_policy;
    timeout = given_timeout;
    asks_owner = true;
}

static void tell_owner(const struct destination *destination)
{
    struct denial denial;
    struct destination as_rule = *destination;
    as_rule.port = destination->port ? destination->port : 443;
    match_destination(policy, &as_rule, &denial);
    auto_frame struct frame frame = frame_new(PROXY_WAITING, 0);
    frame_add_text(&frame, destination->host);
    frame_add_number(&frame, destination->port);
    frame_add_text(&frame, denial.hint);
    if (!frame_send(PROXY_CONTROL_FD, &frame, deadline_in(MANAGER_TIMEOUT)))
        _exit(1);
}

static void ask_next(void)
{
    if (asked_count > answered_count || asked_count == question_count)
        return;
    const struct destination *destination = &questions[asked_count].destination;
    auto_frame struct frame frame = frame_new(PROXY_QUESTION, (uint32_t)asked_count++);
    frame_add_text(&frame, destination->host);
    frame_add_number(&frame, destination->port);
    if (!frame_send(PROXY_CONTROL_FD, &frame, deadline_in(MANAGER_TIMEOUT)))
        _exit(1);
}

/* An address is checked first, since a rule for it would lift that check. */
static bool lacks_only_a_rule(const struct destination *destination)
{
    struct denial denial;
    struct name_ports ports;
    if (destination->port == 0)
        return !match_name(policy, destination->host, &ports, &denial) && denial.is_unnamed;
    return match_destination(policy, destination, &denial) == ACCESS_DENIED && denial.is_unnamed &&
           (!destination->is_address || match_address(policy, destination, &destination->address, &denial));
}

static struct question *find_question(const struct destination *destination)
{
    for (struct question *each = questions; each < questions + question_count; each++)
        if (each->destination.port == destination->port && text_equal(each->destination.host, destination->host))
            return each;
    struct question *added = questions;
    while (added < questions + question_count && added->destination.host[0])
        added++;
    if (added == questions + QUESTION_LIMIT)
        return NULL;
    question_count += added == questions + question_count;
    *added = (struct question){.destination = *destination, .deadline = deadline_in(timeout)};
    if (asks_owner)
        tell_owner(destination);
    else
        ask_next();
    return added;
}

bool approval_await(struct approval_wait *wait, const struct destination *destination)
{
    struct question *question = timeout && lacks_only_a_rule(destination) ? find_question(destination) : NULL;
    if (!question || question->is_closed)
        return false;
    wait->question = question;
    LIST_INSERT_HEAD(&question->waiters, wait, others);
    return true;
}

void approval_cancel(struct approval_wait *wait)
{
    if (wait->question)
        LIST_REMOVE(wait, others);
    wait->question = NULL;
}

static void release_held(void *context)
{
    struct held *held = context;
    held_count--;
    held->resume(held->client, &held->destination);
    free(held);
}

bool approval_hold(int client, const struct destination *destination, approval_resume *resume)
{
    struct held *held = timeout && held_count < HELD_LIMIT ? malloc(sizeof *held) : NULL;
    if (!held)
        return false;
    *held = (struct held){{.decided = release_held, .context = held}, client, *destination, resume};
    if (!approval_await(&held->wait, destination)) {
        free(held);
        return false;
    }
    held_count++;
    return true;
}

static void close_question(struct question *question)
{
    question->is_closed = true;
    for (struct approval_wait *wait; (wait = LIST_FIRST(&question->waiters));) {
        approval_cancel(wait);
        wait->decided(wait->context);
    }
    if (asks_owner)
        question->destination.host[0] = '\0'; /* its place is free */
}

void approvals_review(void)
{
    for (struct question *each = questions; each < questions + question_count; each++)
        if (!each->is_closed && !lacks_only_a_rule(&each->destination))
            close_question(each);
}

bool approvals_take_answer(struct frame *frame)
{
    bool is_approved = frame_number(frame) != 0;
    if (!frame_is_whole(frame) || frame->id != answered_count || answered_count == asked_count)
        return false;
    struct question *question = &questions[answered_count++];
    const struct destination *destination = &question->destination;
    journal_note(EVENT_APPROVAL, destination, "", is_approved);
    if (is_approved)
        list_add(arena, &policy->allow,
                 {.text = destination->host,
                  .kind = destination->is_address ? RULE_RANGE : RULE_NAME,
                  .host = destination->host,
                  .address = destination->address,
                  .prefix_length = 128,
                  .port = destination->port});
    close_question(question);
    ask_next();
    return true;
}

void approvals_expire(int64_t now)
{
    if (now == NO_DEADLINE)
        timeout = 0;
    for (size_t i = answered_count; i < question_count; i++)
        if (!questions[i].is_closed && loop_has_expired(questions[i].deadline, now))
            close_question(&questions[i]);
}
