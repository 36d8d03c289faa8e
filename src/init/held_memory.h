/* Memory that the kernel holds for the sandbox's processes, and that their resident sizes leave out. */
#pragma once

#include "init/process_stats.h"

struct held_memory {
    uint64_t memfds;  /* each counted once, mapped or not */
    uint64_t buffers; /* pipes, sockets and the descriptors themselves */
};

struct ipc_memory {
    uint64_t segments; /* System V shared memory */
    uint64_t others;   /* message queues and semaphores */
};

/*
 * Reads each process's descriptors and mappings, and fills in its held, sockets and bounds. diag is a
 * NETLINK_SOCK_DIAG socket. The scan stops early once what it has found exceeds limit.
 */
struct held_memory held_memory_scan(struct process_stats *stats, int proc, int diag, uint64_t limit);
struct ipc_memory held_memory_of_ipc(void);
/* Removes every System V object of the sandbox. No kill frees them. */
void held_memory_remove_ipc(void);
