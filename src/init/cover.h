/* The monitor puts a mount back after the host has replaced the file that it was on. */
#pragma once

#include <stdbool.h>

/* In the sandbox's root: a file and a folder that nobody can open, which are mounted over hidden paths. */
#define COVER_FILE "run/cordon/.store/file"
#define COVER_FOLDER "run/cordon/.store/folder"

/* Answers one MESSAGE_COVER. False once the manager has closed the socket. */
bool cover_serve(int socket, int mount_namespace);
