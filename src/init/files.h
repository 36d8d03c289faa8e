/* Files going in and out, with the rights and the view of a command. These may block, so exec helpers serve them. */
#pragma once

#include "init/init.h"

#include <limits.h>

void files_open(struct init *init, struct frame *request);
void files_get(struct init *init, struct frame *request);
void files_put(struct init *init, struct frame *request);
void files_make(struct init *init, struct frame *request);
void files_inspect(struct init *init, struct frame *request);
/* Closes the open file, and drops a draft that is not whole. */
void files_close(struct init *init);

/* For file_entries.c. These set errno when they return false. */

/* A failure is reported with errno. */
void files_answer(struct init *init, const struct frame *request, bool succeeded, const struct frame *done);
bool files_are_in_order(const struct init *init, const struct frame *request);
bool files_make_parents(const char *path);
/* A new name beside path. */
bool files_name_draft(char name[PATH_MAX], const char *path);
/* From a regular file to a new one. */
bool files_copy(const char *from, const char *to);
