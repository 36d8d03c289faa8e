/* A folder of the state that several runs use at once. Each holds a shared lock, which keeps it from removal. */
#pragma once

#include <stdbool.h>

/* Makes it if need be, and returns it locked; or -1 and errno. */
int folder_hold(const char *path);
/* Records under name that the folder is for path. False, with EEXIST, if it is for another. */
bool folder_claim(int folder, const char *name, const char *path);
