#include "report/audit.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define LOCK_TIMEOUT (5 * SECOND)
#define LINE_LIMIT ((size_t)64 << 10)

struct audit {
    const char *path;
    int fd; /* -1: only the callback */
    cordon_event_callback *callback;
    void *context;
    char run[AUDIT_ID_SIZE];
};

/* Follows no link, since an earlier command may have left one anywhere along the path. */
static int open_directly(const char *path)
{
    auto_close int folder = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (const char *rest = path + 1, *slash; folder >= 0 && (slash = strchr(rest, '/')); rest = slash + 1) {
        char name[NAME_MAX + 1];
        errno = ENAMETOOLONG;
        if (!text_format(name, sizeof name, "%.*s", (int)(slash - rest), rest))
            return -1;
        auto_close int next = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        struct stat status;
        if (next < 0 || fstat(next, &status) != 0)
            return -1;
        errno = ELOOP;
        if (S_ISLNK(status.st_mode))
            return -1;
        close_fd(&folder);
        folder = take_fd(&next);
    }
    int flags = O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    return folder < 0 ? -1 : openat(folder, path_name(path), flags, 0600);
}

static bool open_file(struct audit *audit, cordon_error **error)
{
    struct stat status = {0};
    const char *problem = NULL;
    audit->fd = open_directly(audit->path);
    int cause = audit->fd < 0 || fstat(audit->fd, &status) != 0 ? errno : 0;
    if (cause)
        problem = cause == ELOOP ? "its path leads through a symbolic link" : text_of_errno(cause);
    else if (!S_ISREG(status.st_mode))
        problem = "it is not a regular file";
    else if (status.st_nlink > 1)
        problem = "it has a second name, a hard link, by which a command could reach it";
    return !problem ||
           fail_with_cause(error, cause, ERROR_INVALID, "give --audit the real path of a file that you can write",
                           "cannot use %s as the audit log: %s", audit->path, problem);
}

bool audit_open(struct audit **audit, const char *path, const struct log *log, cordon_error **error)
{
    if (!path && !log->on_event)
        return true;
    struct audit *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct audit){.path = path, .fd = -1, .callback = log->on_event, .context = log->event_context};
    if (audit_make_id(made->run, error) && (!path || open_file(made, error))) {
        *audit = made;
        return true;
    }
    audit_close(made);
    return false;
}

bool audit_make_id(char id[AUDIT_ID_SIZE], cordon_error **error)
{
    return text_random(id, AUDIT_ID_SIZE) || fail_errno(error, "cannot make an id");
}

void audit_get_run(const struct audit *audit, char id[AUDIT_ID_SIZE])
{
    if (audit)
        memcpy(id, audit->run, AUDIT_ID_SIZE);
}

void audit_set_run(struct audit *audit, const char id[AUDIT_ID_SIZE])
{
    if (audit)
        memcpy(audit->run, id, AUDIT_ID_SIZE);
}

struct audit_event audit_begin(const struct audit *audit, const char *kind)
{
    char time[TEXT_TIME_SIZE];
    struct audit_event event = {.kind = kind, .fields = json_object_new_object()};
    event.failed = !event.fields;
    json_put_number(&event.failed, event.fields, "version", AUDIT_VERSION);
    json_put_text(&event.failed, event.fields, "time", text_time_now(time, true));
    json_put_text(&event.failed, event.fields, "run", audit->run);
    json_put_text(&event.failed, event.fields, "event", kind);
    return event;
}

/* Under the lock. Returns the problem, or NULL. */
static const char *append(int fd, const char *text)
{
    struct stat status;
    char last = '\n';
    if (fstat(fd, &status) != 0 || (status.st_size > 0 && pread(fd, &last, 1, status.st_size - 1) < 0))
        return text_of_errno(errno);
    if (status.st_nlink == 0)
        return "it was removed or replaced";

    /* A line that a full disk cut short is ended first, so that it spoils only itself. */
    auto_buffer struct buffer line = BUFFER_UP_TO(LINE_LIMIT);
    if (!buffer_format(&line, "%s%s\n", last == '\n' ? "" : "\n", text))
        return "the event is too large";
    /* Passing this limit would raise SIGXFSZ in the host program. */
    struct rlimit most;
    if (getrlimit(RLIMIT_FSIZE, &most) == 0 && (rlim_t)status.st_size + line.length > most.rlim_cur)
        return text_of_errno(EFBIG);
    return fd_write_all(fd, line.bytes, line.length) ? NULL : text_of_errno(errno);
}

static bool write_line(struct audit *audit, const char *text, cordon_error **error)
{
    const char *problem;
    if (fd_lock(audit->fd, -1, deadline_in(LOCK_TIMEOUT))) {
        problem = append(audit->fd, text);
        flock(audit->fd, LOCK_UN);
    } else {
        problem = errno == EWOULDBLOCK ? "another process keeps it locked" : text_of_errno(errno);
    }
    return !problem || fail_with_hint(error, ERROR_SYSTEM, "put that right, or give --audit another file",
                                      "cannot write the audit log %s: %s", audit->path, problem);
}

bool audit_record(struct audit *audit, struct audit_event *event, cordon_error **error)
{
    auto_json json_object *fields = take(event->fields);
    const char *text = event->failed ? NULL : json_text(fields);
    if (!text)
        return fail_no_memory(error);
    if (audit->fd >= 0 && !write_line(audit, text, error)) {
        error_set_cause(error, CAUSE_AUDIT);
        return false;
    }
    if (audit->callback)
        audit->callback(audit->context, event->kind, text);
    return true;
}

void audit_close(struct audit *audit)
{
    if (audit)
        close_fd(&audit->fd);
    free(audit);
}
