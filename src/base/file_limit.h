/* The soft limit on open files, RLIMIT_NOFILE. Only cordon_raise_file_limit changes a host program's. */
#pragma once

#include <stdint.h>

/* Sets it, as far as the hard limit allows. Returns what it was. */
uint32_t file_limit_set(uint32_t soft);
/* What commands get: this process's limit, as it was before cordon_raise_file_limit. */
uint32_t file_limit_for_commands(void);
