/*
 * An exec helper is a copy of cordon-init with a link of its own, which serves one command or one file at a time. As a
 * subreaper it keeps all that its command starts beneath itself, so it can end that and nothing else.
 */
#pragma once

#include "init/init.h"

/* Forks. It returns in the child too, with init set up as the helper. */
void exec_helper_start(struct init *init, struct frame *request);
/* For every child that has ended or stopped. */
void exec_helper_notice(struct init *init, pid_t pid, int status);
/* Keeps the reading ends of a command's stdout and stderr, in place of the last command's. */
void exec_helper_keep_output(struct init *init, const int far[3]);
/* Closes the link, and reads the kept output until its last writer has gone. */
void exec_helper_discard_output(struct init *init);
void exec_helper_release_output(struct init *init, struct frame *request);
