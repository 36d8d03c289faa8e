/* What the processes of the sandbox use, as its own /proc tells it. */
#pragma once

#include "base/arena.h"

#include <sys/types.h>

/* About the fastest that a process can touch new memory. */
#define BYTES_PER_NANOSECOND 8

struct process {
    pid_t pid, parent;
    char folder[40]; /* beneath /proc: its own, or a thread's once the first thread has ended */
    int64_t cpu_time;
    uint64_t anonymous;    /* with what is swapped out */
    uint64_t kernel;       /* page tables and kernel stacks */
    uint64_t shared;       /* shared memory that it has mapped in */
    uint64_t unmapped;     /* how far its address space is below its peak */
    uint64_t file_slots;   /* the size of its descriptor table */
    uint64_t held;         /* through descriptors; this and the next three are set by held_memory_scan */
    uint64_t sockets;      /* a count */
    uint64_t unseen_bound; /* the most that it can hold in memfds which /proc does not show */
    uint64_t mapped_bound; /* the most that its anonymous shared mappings can hold */
};

struct process_stats {
    uint64_t processes;    /* with cordon-init and zombies */
    uint64_t last_pid;     /* the newest in this namespace, read after all else; 0 if unknown */
    uint64_t tasks;        /* processes and threads, with cordon-init */
    int64_t cpu_time;      /* of running processes, and of ended ones that were waited for */
    uint64_t page_faults;  /* likewise */
    bool ignores_children; /* some process ignores SIGCHLD, so its children's counts vanish with them */
    /* Without cordon-init and its exec helpers. A page counts again for each process that shares it. */
    struct LIST_OF(struct process) commands;
};

/* helpers holds the pids of the exec helpers, with 0 in its free slots. */
struct process_stats process_stats_take(struct arena *arena, const pid_t *helpers, size_t helper_slots);
/* Divides each page among the processes that share it, at about 10 ms a gigabyte. */
void process_stats_divide_pages(struct process_stats *stats, int proc);
/* A fresh reading of the field unmapped. */
uint64_t process_stats_unmapped(const struct process *process, int proc);
