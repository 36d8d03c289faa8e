/*
 * A workspace's caches, in the state folder: caches/v1-HASH-UID holds the link "workspace", which says whose they
 * are, and the folder "data", which is all that a command sees. A run holds a shared lock on the outer folder.
 */
#pragma once

#include "base/log.h"
#include "facts/facts.h"

struct cache {
    bool is_held;
    int lock;
};

/* Sets facts->cache if the policy keeps caches. A run can do without them, so a failure is only a warning. */
void cache_hold(struct cache *cache, struct arena *arena, const struct policy *policy, struct facts *facts,
                const struct log *log);
void cache_release(struct cache *cache);
