/* The names in a home's outer folder, homes/NAME in the state folder. */
#pragma once

#define HOMES "homes"
#define HOME_VERSION 1
#define HOME_HEADER "home.json"
#define HOME_FILES "files-" /* and the uid that owns them */
#define HOME_PLACEHOLDERS "placeholders"
#define HOME_PRIVATE "private" /* holds a folder for each path of --private, with these: */
#define PRIVATE_PATH "path"    /* a link to the path in the workspace */
#define PRIVATE_FOLDER "folder"
#define PRIVATE_FILE "file"
#define PRIVATE_BASE "base" /* the workspace's file, as it was last copied */
