/* What the processes of the sandbox use, as its own /proc tells it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process_stats {
    uint64_t processes; /* with cordon-init and zombies */
    uint64_t last_pid;  /* the newest in this namespace, read after all else; 0 if unknown */
    uint64_t tasks;     /* processes and threads, with cordon-init */
    int64_t cpu_time;   /* of running processes, and of ended ones that were waited for */
    uint64_t resident;  /* counts shared pages again for each process, and mapped files too */
    uint64_t anonymous; /* of that, what is neither a file nor shared memory */
    uint64_t shared;    /* shared memory; only in exact stats */
    pid_t largest;
};

/* Exact stats divide each page among the processes that share it, at about 10 ms a gigabyte. */
struct process_stats process_stats_take(bool is_exact);
