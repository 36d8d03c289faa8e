/* The last answer to a slow question, shared between threads. It may be a secret, so it is wiped when it goes. */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

struct memo;

/* NULL if memory ran out. Each holder releases it once. */
struct memo *memo_new(void);
struct memo *memo_hold(struct memo *memo);
void memo_release(struct memo *memo);

/* One thread at a time finds the answer, so that the others can use it. False at the deadline, or once cancelled. */
bool memo_lock(struct memo *memo, int cancel_fd, int64_t deadline);
void memo_unlock(struct memo *memo);

/* These need the lock. NULL unless the answer is to this question, and was put no earlier than since. */
const struct buffer *memo_get(const struct memo *memo, const struct buffer *question, int64_t since);
/* Takes over both buffers. */
void memo_put(struct memo *memo, struct buffer *question, struct buffer *answer);
