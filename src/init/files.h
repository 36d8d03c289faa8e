/* Files going in and out, with the rights and the view of a command. These may block, so exec helpers serve them. */
#pragma once

#include "init/init.h"

#include <limits.h>
#include <sys/stat.h>

void files_open(struct init *init, struct frame *request);
void files_get(struct init *init, struct frame *request);
void files_put(struct init *init, struct frame *request);
void files_make(struct init *init, struct frame *request);
void files_inspect(struct init *init, struct frame *request);
/* Closes the open file, and drops a draft that is not whole. */
void files_close(struct init *init);

/* For file_entries.c and file_tree.c. These set errno when they return false. */

/* A failure is reported with errno. */
void files_answer(struct init *init, const struct frame *request, bool succeeded, const struct frame *done);
bool files_are_in_order(const struct init *init, const struct frame *request);
/* All zero if it cannot be found. */
struct stat files_own_program(void);
/* Whether the file is one that no command may see. */
bool files_is_own(int fd, const struct stat *status, const struct stat *program);
/* Opens only a regular file, or with O_DIRECTORY a folder. */
int files_open_plain(const char *path, int flags, mode_t mode, struct stat *status);
/* Through a draft. */
bool files_write_whole(struct init *init, const char *path, mode_t mode, const char *bytes, size_t length);
/* A link to target, or a folder if target is "". */
bool files_make_entry(const struct init *init, const char *path, const char *target, mode_t mode);
bool files_make_parents(const char *path);
/* A new name beside path. */
bool files_name_draft(char name[PATH_MAX], const char *path);
/* From a regular file to a new one. */
bool files_copy(const char *from, const char *to);
