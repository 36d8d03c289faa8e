/* Installs the seccomp filter in PID 1, from which every command inherits it. */
#pragma once

#include "base/compat.h"
#include "base/error.h"
#include "wire/filter.h"
#include "wire/pod_wall.h"

#include <sys/types.h>

#define PRIVATE_MOUNT_LIMIT 16

struct filter {
    int listener; /* -1 if there is none */
    /* As the sixth argument of a call that PID 1 makes for a command, it lets the call through. No command can read it.
     */
    uint64_t key;
    enum filter_kind kind;
    enum pod_wall pod_wall;
    /* With root inside: the ids of the mounts that show no folder of the host's, where owners and modes are real. */
    uint64_t private_mounts[PRIVATE_MOUNT_LIMIT];
    size_t private_count;
};

/* Afterwards, a call of this thread that the filter stops would wait for this same thread for ever. */
bool filter_install(struct filter *filter, enum filter_kind kind, bool has_root, cordon_error **error);
/* For root with one id: from now on, calls that change an owner, user or group succeed and do nothing. */
bool filter_fake_ids(cordon_error **error);
/* fchown that the filter lets through. */
int filter_set_owner(const struct filter *filter, int fd, uid_t user, gid_t group);
/* unlink and rename that the filter lets through. */
int filter_unlink(const struct filter *filter, const char *path);
int filter_rename(const struct filter *filter, const char *from, const char *to);
/* An IPv4 or IPv6 socket that the filter lets through. Behind POD_WALL_SOCKETS it is bound to the loopback device. */
int filter_socket(const struct filter *filter, int family, int type, int protocol);
/* The index in filter_rules of the rule that stopped a call; -1 if the call came through a foreign ABI. */
int filter_rule_of(const struct seccomp_data *call);
