/* A folder of the state that several runs use at once. Each holds a shared lock, which keeps it from removal. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>

#define OPEN_FOLDER (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* Makes it if need be, and returns it locked; or -1 and errno. */
int folder_hold(const char *path);
/* Whether path still names what fd holds. */
bool folder_is_at(int fd, int folder, const char *path);
/* Records under name that the folder is for path. False, with EEXIST, if it is for another. */
bool folder_claim(int folder, const char *name, const char *path);
