/*
 * cordon-serve gets a socket to its caller, and the descriptor for the ready lines as stdout. It speaks the keeper's
 * frames there: KEEPER_START with the limit on open files, the options and the configuration; log lines; and DONE or
 * FAILED at its end. It stops when the caller shuts the socket down, or dies.
 */
#pragma once

#include "keeper/protocol.h"

#define SERVER_PROGRAM "cordon-serve"
#define SERVER_CALLER_FD 3
