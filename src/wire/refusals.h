/* What the seccomp filter refused to a command. */
#pragma once

#include <stdint.h>

enum wall {
    WALL_CALL,
    WALL_NAMESPACE,
    WALL_MOUNT,
    WALL_SETUID,
    WALL_SOCKET,
    WALL_ABI,
    WALL_TERMINAL,
    WALL_PID_1,
    WALL_LISTENER,
    WALL_IO_URING,
    WALL_POD_SOCKET,
    WALL_POD_PROC,
    WALL_POD_UNDUMPABLE,
    WALL_POD_PORT,
    WALL_COUNT,
};

struct refusals {
    /* 0 if the wall was not met. Else 1 more than the last socket family, or the last index into filter_rules. */
    uint16_t last[WALL_COUNT];
};
