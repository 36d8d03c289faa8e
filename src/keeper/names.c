#include "keeper/names.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "keeper/protocol.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define FOLDER "sandboxes"
#define RECORD ".json"
#define SOCKET ".socket"
#define RECORD_LIMIT ((size_t)64 << 10)
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

struct file_name {
    char text[NAME_LIMIT + sizeof SOCKET];
};

static struct file_name file_of(const struct name *name, const char *suffix)
{
    struct file_name file;
    text_format(file.text, sizeof file.text, "%s%s", name->text, suffix);
    return file;
}

static bool is_valid(const char *text)
{
    return text && strspn(text, ALPHANUMERIC) > 0 && !text[strspn(text, ALPHANUMERIC "._-")] &&
           strlen(text) <= NAME_LIMIT;
}

static int open_folder(cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const struct caller process = caller_capture(&arena, &(struct caller){.directory = "/"});
    const char *state = place_state(&arena, &process);
    const char *path = state ? path_join(&arena, state, FOLDER) : "";
    auto_close int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 && !place_make_state(&arena, &process, FOLDER, error))
        return -1;
    if (folder < 0)
        folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (folder < 0 || fstat(folder, &status) != 0) {
        error_set_errno(error, "cannot open %s", path);
        return -1;
    }
    if (status.st_uid == geteuid() && (status.st_mode & 077) == 0)
        return take_fd(&folder);
    error_set(error, ERROR_DENIED, "%s is not private to you", path);
    error_hint(error, "make it yours with mode 700, or set XDG_STATE_HOME to another folder");
    return -1;
}

bool name_open(struct name *name, const char *text, cordon_error **error)
{
    *name = NO_NAME;
    if (!is_valid(text))
        return fail_with_hint(error, ERROR_INVALID,
                              "use up to 64 letters, digits, '.', '_' and '-', starting with a letter or digit",
                              "'%s' cannot name a sandbox", text ? text : "");
    name->text = text;
    name->folder = open_folder(error);
    return name->folder >= 0;
}

void name_close(struct name *name)
{
    close_fd(&name->record);
    close_fd(&name->folder);
}

/* Its holders do a few system calls, so only one that has been stopped makes anybody wait. */
static bool lock_folder(const struct name *name, cordon_error **error)
{
    return fd_lock(name->folder, -1, deadline_in(KEEPER_TIMEOUT)) ||
           fail_errno(error, "cannot lock the folder of named sandboxes");
}

/* Looks without locking, so that it never makes a free name seem taken. */
static bool is_held(int record)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(record, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/* By way of the descriptor, since the folder's own path may be longer than an address can hold. */
static struct sockaddr_un address_of(const struct name *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    text_format(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s" SOCKET, name->folder, name->text);
    return address;
}

static void remove_files(const struct name *name)
{
    unlinkat(name->folder, file_of(name, SOCKET).text, 0);
    unlinkat(name->folder, file_of(name, RECORD).text, 0);
}

static int claim_locked(struct name *name, cordon_error **error)
{
    auto_close int record =
        openat(name->folder, file_of(name, RECORD).text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (record >= 0 && is_held(record)) {
        error_set(error, ERROR_INVALID, "a sandbox named %s is running already", name->text);
        if (error && *error && (*error)->code == ERROR_INVALID)
            (*error)->number = EEXIST;
        error_hint(error, "choose another name, or run: cordon stop %s", name->text);
        return -1;
    }
    if (record < 0 || ftruncate(record, 0) != 0 || fcntl(record, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK})) {
        error_set_errno(error, "cannot take the name %s", name->text);
        return -1;
    }
    unlinkat(name->folder, file_of(name, SOCKET).text, 0);
    struct sockaddr_un address = address_of(name);
    auto_close int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        fchmodat(name->folder, file_of(name, SOCKET).text, 0600, 0) != 0 || listen(listener, SOMAXCONN) != 0) {
        error_set_errno(error, "cannot make the socket of %s", name->text);
        remove_files(name);
        return -1;
    }
    name->record = take_fd(&record);
    return take_fd(&listener);
}

int name_claim(struct name *name, cordon_error **error)
{
    int listener = lock_folder(name, error) ? claim_locked(name, error) : -1;
    flock(name->folder, LOCK_UN);
    return listener;
}

void name_release(struct name *name)
{
    if (name->record >= 0 && lock_folder(name, NULL))
        remove_files(name);
    close_fd(&name->record);
    flock(name->folder, LOCK_UN);
}

bool name_is_taken(const struct name *name)
{
    auto_close int record = openat(name->folder, file_of(name, RECORD).text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return record >= 0 && is_held(record);
}

static void fail_not_running(const struct name *name, cordon_error **error)
{
    error_set(error, ERROR_NOT_FOUND, "no sandbox named %s is running", name->text);
    error_set_cause(error, CAUSE_NO_KEEPER);
}

void name_mark_paused(const struct name *name, bool is_paused)
{
    /* The keeper has written the record once, so its offset is the length of the text. */
    off_t length = lseek(name->record, 0, SEEK_CUR);
    if (is_paused)
        (void)!pwrite(name->record, "\n", 1, length);
    else
        (void)!ftruncate(name->record, length);
}

json_object *name_describe(const struct name *name, cordon_error **error)
{
    auto_close int record = openat(name->folder, file_of(name, RECORD).text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    auto_buffer struct buffer content = BUFFER_UP_TO(RECORD_LIMIT);
    if (record < 0 ? errno == ENOENT : !is_held(record)) {
        fail_not_running(name, error);
        return NULL;
    }
    if (record < 0 || !file_read_fd(record, &content)) {
        error_set_errno(error, "cannot read the record of %s", name->text);
        return NULL;
    }
    json_object *description = json_parse(buffer_text(&content), content.length);
    bool failed = false;
    if (json_get(description, "state") && buffer_text(&content)[content.length - 1] == '\n')
        json_put_text(&failed, description, "state", "paused");
    if (!description && !(description = json_object_new_object()))
        error_set_no_memory(error);
    return description;
}

int name_connect(const struct name *name, cordon_error **error)
{
    struct sockaddr_un address = address_of(name);
    auto_close int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct ucred peer;
    if (connection < 0 || connect(connection, (struct sockaddr *)&address, sizeof address) != 0 ||
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0) {
        if (errno == ENOENT || errno == ECONNREFUSED)
            fail_not_running(name, error);
        else
            error_set_errno(error, "cannot reach the sandbox %s", name->text);
        return -1;
    }
    if (peer.uid == geteuid())
        return take_fd(&connection);
    error_set(error, ERROR_DENIED, "the sandbox %s belongs to another user", name->text);
    return -1;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool names_list(struct arena *arena, struct strings *names, cordon_error **error)
{
    const struct caller process = caller_capture(arena, NULL);
    const char *state = place_state(arena, &process);
    auto_dir DIR *dir = state ? opendir(path_join(arena, state, FOLDER)) : NULL;
    if (!dir)
        return !state || errno == ENOENT || errno == ENOTDIR || fail_errno(error, "cannot read %s/" FOLDER, state);
    for (const struct dirent *entry; (entry = readdir(dir));) {
        if (!text_ends_with(entry->d_name, RECORD))
            continue;
        const char *text = arena_copy_bytes(arena, entry->d_name, strlen(entry->d_name) - strlen(RECORD));
        if (is_valid(text))
            strings_add(arena, names, text);
    }
    if (names->count > 0)
        qsort((void *)names->items, names->count, sizeof *names->items, compare_names);
    return arena_check(arena, error);
}

bool names_collect(size_t *removed, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings names = {0};
    if (!names_list(&arena, &names, error))
        return false;
    list_each (text, &names) {
        auto_name struct name name = NO_NAME;
        if (!name_open(&name, *text, error) || !lock_folder(&name, error))
            return false;
        auto_close int record = openat(name.folder, file_of(&name, RECORD).text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (record >= 0 && !is_held(record)) {
            remove_files(&name);
            ++*removed;
        }
        flock(name.folder, LOCK_UN);
    }
    return true;
}
