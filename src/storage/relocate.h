/* Brings new files from a private folder to their place, by renaming if that will do. These set errno when they fail.
 */
#pragma once

#include <stdbool.h>

/* Whether what was made in one folder has the group, ACL, label and flags that it would have got in the other. */
bool relocate_can_rename(int from, int to);
/* Brings the folder at path, with all that it holds, to a new name in to. Root's get the owner of to. */
bool relocate_folder(int from, const char *path, int to, const char *name, bool can_rename);
