#include "base/file_limit.h"

#include "cordon.h"

#include <stdatomic.h>
#include <sys/param.h>
#include <sys/resource.h>

/* A global because the limit belongs to the whole process. Written once; 0 until then. */
static _Atomic uint32_t original;

static uint32_t current(struct rlimit *limit)
{
    getrlimit(RLIMIT_NOFILE, limit);
    return (uint32_t)MIN(limit->rlim_cur, UINT32_MAX);
}

uint32_t file_limit_set(uint32_t soft)
{
    struct rlimit limit = {0};
    uint32_t before = current(&limit);
    limit.rlim_cur = MIN(soft, limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
    return before;
}

uint32_t file_limit_for_commands(void)
{
    return original ? original : current(&(struct rlimit){0});
}

void cordon_raise_file_limit(void)
{
    atomic_compare_exchange_strong(&original, &(uint32_t){0}, file_limit_set(UINT32_MAX));
}
