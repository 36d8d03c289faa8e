#include "base/memo.h"

#include "base/clock.h"
#include "base/fd.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A mutex cannot be awaited together with a descriptor, and the wait is rare. */
#define LOCK_INTERVAL (10 * MILLISECOND)

struct memo {
    atomic_size_t holders;
    atomic_bool is_locked;
    struct buffer question, answer;
    int64_t put_at;
};

struct memo *memo_new(void)
{
    struct memo *memo = calloc(1, sizeof *memo);
    return memo ? memo_hold(memo) : NULL;
}

struct memo *memo_hold(struct memo *memo)
{
    memo->holders++;
    return memo;
}

static void replace(struct buffer *kept, struct buffer *with)
{
    if (kept->bytes)
        explicit_bzero(kept->bytes, kept->length);
    buffer_free(kept);
    *kept = *with;
    *with = (struct buffer){0};
}

void memo_release(struct memo *memo)
{
    if (!memo || --memo->holders > 0)
        return;
    memo_put(memo, &(struct buffer){0}, &(struct buffer){0});
    free(memo);
}

bool memo_lock(struct memo *memo, int cancel_fd, int64_t deadline)
{
    while (atomic_exchange(&memo->is_locked, true))
        if (clock_now() >= deadline || (!fd_wait(-1, 0, cancel_fd, deadline_in(LOCK_INTERVAL)) && errno == ECANCELED))
            return false;
    return true;
}

void memo_unlock(struct memo *memo)
{
    memo->is_locked = false;
}

const struct buffer *memo_get(const struct memo *memo, const struct buffer *question, int64_t since)
{
    bool is_same = question->length && memo->question.length == question->length &&
                   memcmp(memo->question.bytes, question->bytes, question->length) == 0;
    return is_same && memo->put_at >= since ? &memo->answer : NULL;
}

void memo_put(struct memo *memo, struct buffer *question, struct buffer *answer)
{
    replace(&memo->question, question);
    replace(&memo->answer, answer);
    memo->put_at = clock_now();
}
