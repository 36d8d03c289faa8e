/* Many files in one message, so that copying a folder takes no round trip for each. Exec helpers serve these. */
#pragma once

#include "init/init.h"

void file_tree_read(struct init *init, struct frame *request);
void file_tree_write(struct init *init, struct frame *request);
