/* What the HTTP server asks of an exec helper about files, besides their content. */
#pragma once

#include "init/init.h"

void entries_choose_user(struct init *init, struct frame *request);
void entries_describe(struct init *init, struct frame *request);
void entries_label(struct init *init, struct frame *request);
void entries_move(struct init *init, struct frame *request);
void entries_remove(struct init *init, struct frame *request);
void entries_watch(struct init *init, struct frame *request);
void entries_report_changes(struct init *init, struct frame *request);
/* The inotify descriptor to poll, or -1. When it is readable, call entries_ring. */
int entries_awaited(const struct init *init);
void entries_ring(struct init *init);
