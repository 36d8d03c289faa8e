#include "agent/launcher.h"

#include "base/file.h"

void outside_release(const struct outside *outside)
{
    if (outside->shared)
        (void)tree_remove(AT_FDCWD, outside->shared);
    if (!outside->launcher)
        return;
    (void)unlink(outside->launcher);
    if (outside->lock >= 0)
        close(outside->lock);
}
