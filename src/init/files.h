/* Files going in and out, with the rights and the view of a command. These may block, so exec helpers serve them. */
#pragma once

#include "init/init.h"

void files_open(struct init *init, struct frame *request);
void files_get(struct init *init, struct frame *request);
void files_put(struct init *init, struct frame *request);
void files_make(struct init *init, struct frame *request);
void files_inspect(struct init *init, struct frame *request);
/* Closes the open file, and drops a draft that is not whole. */
void files_close(struct init *init);
