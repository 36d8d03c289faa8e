#include "base/caller.h"

#include "base/file.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#define STATUS_LIMIT ((size_t)1 << 20)

void caller_set_environment(struct arena *arena, struct caller *caller, const char *const *environment)
{
    caller->environment = (struct strings){0};
    caller->has_environment = true;
    for (; environment && *environment; environment++)
        if (strchr(*environment, '='))
            strings_add(arena, &caller->environment, *environment);
}

struct caller caller_capture(struct arena *arena, const struct caller *chosen)
{
    struct caller caller = chosen ? *chosen : (struct caller){0};
    caller_set_environment(arena, &caller,
                           caller.has_environment ? caller.environment.items : (const char *const *)environ);
    char path[PATH_MAX];
    const char *directory = caller.directory ? caller.directory : getcwd(path, sizeof path);
    caller.directory_cause = directory ? 0 : errno;
    caller.directory = directory ? arena_copy(arena, directory) : NULL;
    return caller;
}

/* umask() can only be read by setting it, which other threads would notice. */
mode_t caller_umask(const struct caller *caller)
{
    if (caller && caller->has_umask)
        return caller->umask;
    auto_buffer struct buffer status = BUFFER_UP_TO(STATUS_LIMIT);
    file_read(AT_FDCWD, "/proc/thread-self/status", &status);
    const char *line = strstr(buffer_text(&status), "\nUmask:");
    return line ? (mode_t)strtoul(line + strlen("\nUmask:"), NULL, 8) : S_IWGRP | S_IWOTH;
}

const char *caller_directory(const struct caller *caller, cordon_error **error)
{
    if (!caller->directory) {
        errno = caller->directory_cause;
        error_set_errno(error, "cannot find the current directory");
        error_hint(error, "change to a folder that exists, or name one with -C");
    }
    return caller->directory;
}

const char *caller_path(struct arena *arena, const struct caller *caller, const char *path)
{
    bool is_relative = path && path[0] && path[0] != '/';
    return is_relative && caller->directory ? arena_format(arena, "%s/%s", caller->directory, path) : path;
}

const char *caller_ca_bundle(struct arena *arena, const struct caller *caller)
{
    static const char *const variables[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *path = caller_path(arena, caller, caller_variable(caller, variables[i]));
        if (path && access(path, R_OK) == 0)
            return path;
    }
    return NULL;
}
