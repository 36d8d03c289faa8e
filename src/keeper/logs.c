#include "keeper/logs.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "keeper/names.h"

#include <sys/stat.h>

#define FOLDER "logs"
#define SUFFIX ".jsonl"
#define LOGS_VERSION 1
/* Past this, the older half goes. */
#define SIZE_LIMIT ((size_t)1 << 20)
#define KEPT_SECONDS (7 * 24 * 60 * 60)

static const struct {
    const char *name, *text;
} ends[] = {
    [END_STOPPED] = {"stopped", "the sandbox was stopped"},
    [END_STOPPED_UNHEARD] = {"stopped", "the sandbox was stopped"},
    [END_IDLE] = {"idle", "the sandbox stopped after being idle for too long (--idle)"},
    [END_SIGNAL] = {"signal", "the sandbox stopped because its keeper got a signal"},
    [END_FAILED] = {"failed", ""},
};

/* Names are the process's own, whoever the caller of a configuration is. */
static const char *folder_path(struct arena *arena)
{
    const struct caller process = caller_capture(arena, NULL);
    const char *state = place_state(arena, &process);
    return state ? path_join(arena, state, FOLDER) : "/dev/null";
}

const char *logs_path(struct arena *arena, const char *name)
{
    return arena_format(arena, "%s/%s" SUFFIX, folder_path(arena), name);
}

const char *logs_output_path(struct arena *arena, const char *name)
{
    return arena_format(arena, "%s/%s.output", folder_path(arena), name);
}

static bool read_file(const char *name, struct buffer *content)
{
    auto_arena struct arena arena = {0};
    return file_read(AT_FDCWD, logs_path(&arena, name), content);
}

bool logs_exist(const char *name)
{
    auto_arena struct arena arena = {0};
    return access(logs_path(&arena, name), F_OK) == 0;
}

/* The line that says how the sandbox ended, or NULL. */
static json_object *find_end(const struct buffer *content)
{
    const char *text = buffer_text(content);
    const char *newline = content->length ? memrchr(text, '\n', content->length - 1) : NULL;
    const char *last = newline ? newline + 1 : text;
    auto_json json_object *entry = json_parse(last, strlen(last));
    return json_get_text(entry, "reason") && json_get_text(entry, "message") ? take(entry) : NULL;
}

bool logs_have_end(const struct buffer *content)
{
    auto_json json_object *end = find_end(content);
    return end != NULL;
}

static bool was_heard(json_object *end)
{
    return text_equal(json_get_text(end, "reason"), ends[END_STOPPED].name) && !json_get(end, "unheard");
}

static void repeat_notices(json_object *end, const char *prefix, const struct log *log)
{
    json_object *notices = json_get(json_get(end, "report"), "notices");
    for (size_t i = 0; i < json_length(notices); i++)
        log_warning(log, "%s%s", prefix, json_object_get_string(json_object_array_get_idx(notices, i)));
}

static void repeat_unheard_end(const struct buffer *content, const struct log *log)
{
    static const char prefix[] = "from the last sandbox of this name: ";
    auto_json json_object *end = find_end(content);
    if (!end || was_heard(end))
        return;
    repeat_notices(end, prefix, log);
    if (json_get(json_get(end, "report"), "error"))
        log_warning(log, "%s%s", prefix, json_get_text(end, "message"));
}

static bool reopen(struct logs *logs, const char *bytes, size_t length)
{
    char file[NAME_LIMIT + sizeof SUFFIX];
    text_format(file, sizeof file, "%s" SUFFIX, logs->name);
    if (length > 0 && !file_replace(logs->folder, file, bytes, length, 0600))
        return false;
    close_fd(&logs->fd);
    logs->fd = openat(logs->folder, file,
                      O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC | (length ? 0 : O_TRUNC), 0600);
    return logs->fd >= 0;
}

const char *logs_later_half(const struct buffer *content)
{
    const char *newline = strchr(buffer_text(content) + content->length / 2, '\n');
    return newline ? newline + 1 : NULL;
}

static void drop_older_half(struct logs *logs)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(LOGS_READ_LIMIT);
    const char *kept = read_file(logs->name, &content) ? logs_later_half(&content) : NULL;
    if (kept)
        reopen(logs, kept, strlen(kept));
}

/* Takes over the entry, which may have further members. A log that cannot be written must not end the sandbox. */
static void append(struct logs *logs, json_object *entry, const char *level, const char *message)
{
    auto_json json_object *owned = entry;
    char time[TEXT_TIME_SIZE];
    bool failed = !owned;
    json_put_number(&failed, owned, "version", LOGS_VERSION);
    json_put_text(&failed, owned, "time", text_time_now(time, false));
    json_put_text(&failed, owned, "level", level);
    json_put_text(&failed, owned, "message", message);
    const char *text = failed ? NULL : json_text(owned);
    auto_buffer struct buffer line = BUFFER_UP_TO(LOGS_READ_LIMIT - SIZE_LIMIT);
    pthread_mutex_lock(&logs->lock);
    if (lseek(logs->fd, 0, SEEK_END) > (off_t)SIZE_LIMIT)
        drop_older_half(logs);
    off_t size = lseek(logs->fd, 0, SEEK_END);
    /* Half a line would spoil the next one too. */
    if (text && buffer_format(&line, "%s\n", text) && !fd_write_all(logs->fd, line.bytes, line.length) &&
        ftruncate(logs->fd, size) != 0)
        errno = 0;
    pthread_mutex_unlock(&logs->lock);
}

bool logs_open(struct logs *logs, const char *name, const struct log *log, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_buffer struct buffer before = BUFFER_UP_TO(LOGS_READ_LIMIT);
    const struct caller process = caller_capture(&arena, NULL);
    const char *folder = place_make_state(&arena, &process, FOLDER, error);
    if (!folder)
        return false;
    read_file(name, &before);
    /* Whoever follows the old log keeps that file, and reads its end. */
    unlink(logs_path(&arena, name));
    unlink(logs_output_path(&arena, name));
    logs->name = name;
    logs->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (logs->folder < 0 || !reopen(logs, "", 0))
        return fail_errno(error, "cannot start the sandbox's log in %s", folder);
    repeat_unheard_end(&before, log);
    return true;
}

void logs_add(struct logs *logs, cordon_log_level level, const char *message)
{
    if (level != CORDON_LOG_DEBUG)
        append(logs, json_object_new_object(), level == CORDON_LOG_WARNING ? "warning" : "notice", message);
}

void logs_end(struct logs *logs, enum log_end end, const cordon_error *failure, const char *report)
{
    char message[3 * ERROR_TEXT_LIMIT];
    text_format(message, sizeof message, "%s%s%s%s%s", ends[end].text, failure && ends[end].text[0] ? ": " : "",
                failure ? failure->message : "", failure && failure->hint[0] ? "; " : "", failure ? failure->hint : "");
    json_object *entry = json_object_new_object();
    bool failed = false;
    json_put_text(&failed, entry, "reason", ends[end].name);
    if (end == END_STOPPED_UNHEARD)
        json_put_bool(&failed, entry, "unheard", true);
    json_put(&failed, entry, "report", json_parse(report, strlen(report)));
    append(logs, entry, failure ? "error" : "notice", message);
}

void logs_explain_absence(const char *name, const struct log *log, cordon_error **error)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(LOGS_READ_LIMIT);
    bool has_log = read_file(name, &content);
    auto_json json_object *end = find_end(&content);
    if (end && log && !was_heard(end))
        repeat_notices(end, "", log);
    if (has_log) {
        error_set(error, ERROR_NOT_FOUND, "no sandbox named %s is running: %s", name,
                  end ? json_get_text(end, "message") : "its keeper was killed, or could not write its log");
        error_hint(error, "'cordon logs %s' has all that it said; for a new one, run: cordon start %s [OPTIONS]", name,
                   name);
    } else {
        error_set(error, ERROR_NOT_FOUND, "no sandbox named %s is running", name);
        error_hint(error, "see 'cordon ls', or run: cordon start %s", name);
    }
}

void logs_render(const struct buffer *content, struct buffer *text)
{
    for (const char *line = buffer_text(content), *end; (end = strchr(line, '\n')); line = end + 1) {
        auto_json json_object *entry = json_parse(line, (size_t)(end - line));
        const char *time = json_get_text(entry, "time");
        const char *level = json_get_text(entry, "level");
        const char *message = json_get_text(entry, "message");
        if (time && level && message)
            buffer_format(text, "%s %s: %s\n", time, level, message);
    }
}

void logs_fail_to_read(const char *name, cordon_error **error)
{
    if (errno == ENOENT)
        (void)fail_with_hint(error, ERROR_NOT_FOUND, "see 'cordon ls'", "there is no log of a sandbox named %s", name);
    error_set_errno(error, "cannot read the log of %s", name);
}

char *logs_read(const char *name, bool as_json, cordon_error **error)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(LOGS_READ_LIMIT);
    auto_buffer struct buffer text = BUFFER_UP_TO(LOGS_READ_LIMIT);
    if (!read_file(name, &content)) {
        logs_fail_to_read(name, error);
        return NULL;
    }
    if (!as_json)
        logs_render(&content, &text);
    char *copy = text.failed ? NULL : strdup(buffer_text(as_json ? &content : &text));
    if (!copy)
        error_set_no_memory(error);
    return copy;
}

void logs_collect(void)
{
    auto_arena struct arena arena = {0};
    auto_dir DIR *dir = opendir(folder_path(&arena));
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        struct stat status;
        if (!text_ends_with(entry->d_name, SUFFIX) || fstatat(dirfd(dir), entry->d_name, &status, 0) != 0 ||
            time(NULL) - status.st_mtime < KEPT_SECONDS)
            continue;
        auto_name struct name name = NO_NAME;
        if (name_open(&name, arena_copy_bytes(&arena, entry->d_name, strlen(entry->d_name) - strlen(SUFFIX)), NULL) &&
            !name_is_taken(&name)) {
            unlink(logs_output_path(&arena, name.text));
            unlinkat(dirfd(dir), entry->d_name, 0);
        }
    }
}
