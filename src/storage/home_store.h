/* The names in a home's outer folder, homes/NAME in the state folder. */
#pragma once

#define HOMES "homes"
#define HOME_VERSION 1
#define HOME_HEADER "home.json"
#define HOME_FILES "files-" /* and the uid that owns them */
#define HOME_PLACEHOLDERS "placeholders"
