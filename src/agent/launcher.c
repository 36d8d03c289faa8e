#include "agent/launcher.h"

#include "base/file.h"

void outside_release(const struct outside *outside)
{
    if (outside->launcher)
        (void)unlink(outside->launcher);
    if (outside->shared)
        (void)tree_remove(AT_FDCWD, outside->shared);
}
