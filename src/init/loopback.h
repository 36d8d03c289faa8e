/* The only network interface that a command may use. */
#pragma once

#include <stdbool.h>

#define LOOPBACK_DEVICE "lo"

/* Brings up the loopback interface of a new network namespace. */
bool loopback_set_up(void);
