#include "cli/report_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Such as /dev/stderr, which is a link, and a stream that is not cordon's to empty. */
static bool is_system_path(const struct report_file *file)
{
    return strncmp(file->path, "/dev/std", strlen("/dev/std")) == 0 ||
           strncmp(file->path, "/dev/fd/", strlen("/dev/fd/")) == 0;
}

static const char *open_problem(int cause)
{
    if (cause == ENXIO)
        return "it is a socket, or a pipe that nobody reads";
    return cause == ELOOP ? "it is a symbolic link" : strerror(cause);
}

bool report_file_open(struct report_file *file, const char *path, cordon_error **error)
{
    *file = (struct report_file){.path = path, .fd = -1};
    if (!path)
        return true;
    /* An earlier command may have left a link here, or a pipe that nobody reads. An earlier report goes now,
     * or it would pass for this run's if cordon were killed. */
    int wary = is_system_path(file) ? 0 : O_NOFOLLOW | O_NONBLOCK | O_TRUNC;
    file->fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | wary, 0666);
    if (file->fd < 0)
        set_usage_error(error, "cannot write the report to %s: %s; give --report another path", path,
                        open_problem(errno));
    else
        fcntl(file->fd, F_SETFL, O_APPEND);
    return file->fd >= 0;
}

static bool is_still_in_place(const struct report_file *file)
{
    struct stat opened;
    struct stat named;
    return is_system_path(file) || (fstat(file->fd, &opened) == 0 && lstat(file->path, &named) == 0 &&
                                    opened.st_dev == named.st_dev && opened.st_ino == named.st_ino);
}

bool report_file_finish(struct report_file *file, const char *report)
{
    if (file->fd < 0)
        return true;
    const char *problem = NULL;
    if (!is_still_in_place(file))
        problem = "the command removed or replaced it; keep the report outside the workspace";
    else if (!report)
        problem = strerror(ENOMEM);
    else if ((!is_system_path(file) && ftruncate(file->fd, 0) != 0 && errno != EINVAL) ||
             dprintf(file->fd, "%s\n", report) < 0)
        problem = strerror(errno);
    if (close(file->fd) != 0 && !problem)
        problem = strerror(errno);
    if (problem)
        say("cannot write the report to %s: %s", file->path, problem);
    return !problem;
}
