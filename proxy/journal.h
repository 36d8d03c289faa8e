/* Single events for the audit log, in order. Until journal_start, noting one does nothing. */
#pragma once

#include "policy/match.h"
#include "wire/proxy_messages.h"

void journal_start(void);
bool journal_is_kept(void);
/* reason and number are those of PROXY_EVENT. */
void journal_note(enum proxy_event kind, const struct destination *destination, const char *reason, uint64_t number);
/* In each sweep, and at exit. */
void journal_flush(bool is_last);
/* Sends every event that waits. */
void journal_catch_up(void);
