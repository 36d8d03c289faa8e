/* Landlock's interface, of which system headers may know only the oldest part. */
#pragma once

#include "base/compat.h"

#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Before version 2, Landlock forbids every rename between folders, which no build survives. */
#define LANDLOCK_USABLE_VERSION 2
#define LANDLOCK_SOCKET_VERSION 9

enum landlock_right {
    RIGHT_EXECUTE = 1 << 0,
    RIGHT_WRITE_FILE = 1 << 1,
    RIGHT_READ_FILE = 1 << 2,
    RIGHT_READ_FOLDER = 1 << 3,
    RIGHT_MAKE_CHARACTER_DEVICE = 1 << 6,
    RIGHT_MAKE_BLOCK_DEVICE = 1 << 11,
    RIGHTS_OF_VERSION_2 = (1 << 14) - 1,
    RIGHT_TRUNCATE = 1 << 14,     /* version 3 */
    RIGHT_RESOLVE_UNIX = 1 << 16, /* version 9 */
};

/* Version 6. */
enum landlock_scope {
    SCOPE_ABSTRACT_SOCKETS = 1 << 0,
    SCOPE_SIGNALS = 1 << 1,
};

struct landlock_ruleset {
    uint64_t file_rights, network_rights, scopes;
};

/* 0 where the kernel has none. */
static inline int landlock_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, 1);
    return version < 0 ? 0 : (int)version;
}

static inline int landlock_ruleset_new(struct landlock_ruleset ruleset)
{
    return (int)syscall(SYS_landlock_create_ruleset, &ruleset, sizeof ruleset, 0);
}

/* Grants rights on the file fd, or on all beneath the folder fd. 0 on success. */
static inline long landlock_grant(int ruleset, int fd, uint64_t rights)
{
    struct __attribute__((packed)) {
        uint64_t rights;
        int32_t fd;
    } rule = {rights, fd};
    return syscall(SYS_landlock_add_rule, ruleset, 1, &rule, 0);
}

static inline long landlock_enforce(int ruleset)
{
    return syscall(SYS_landlock_restrict_self, ruleset, 0);
}
