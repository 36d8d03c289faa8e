#include "init/user.h"

#include "base/file.h"
#include "base/id_map.h"
#include "base/text.h"

#include <ctype.h>
#include <grp.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define TABLE_LIMIT ((size_t)4 << 20)
#define FIELD_COUNT 7

enum field {
    FIELD_NAME,
    FIELD_ID = 2,
    FIELD_GID,
    FIELD_MEMBERS = FIELD_GID,
    FIELD_HOME = 5
};

struct row {
    const char *fields[FIELD_COUNT];
};

struct rows LIST_OF(struct row);

/* The last lets PID 1 inspect other users' processes. */
static uint32_t init_capabilities = ROOT_CAPABILITIES | 1U << CAP_SYS_PTRACE;

static bool parse_id(const char *text, unsigned *id)
{
    char *end = NULL;
    unsigned long long number = strtoull(text, &end, 10);
    *id = number < UINT32_MAX ? (unsigned)number : UINT32_MAX;
    return isdigit((unsigned char)text[0]) && !*end;
}

/* A table that cannot be read has no rows. */
static struct rows read_table(struct arena *arena, const char *path)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(TABLE_LIMIT);
    struct strings lines = {0};
    struct rows rows = {0};
    if (file_read(AT_FDCWD, path, &content))
        strings_split(arena, &lines, buffer_text(&content), "\n");
    list_each (line, &lines) {
        struct row row;
        const char *at = *line;
        for (size_t i = 0; i < FIELD_COUNT; i++) {
            size_t length = strcspn(at, ":");
            row.fields[i] = arena_copy_bytes(arena, at, length);
            at += length + (at[length] == ':');
        }
        list_add(arena, &rows, row);
    }
    return rows;
}

static const struct row *find_row(const struct rows *rows, const char *text)
{
    unsigned id;
    enum field key = parse_id(text, &id) ? FIELD_ID : FIELD_NAME;
    list_each (row, rows)
        if (text_equal(row->fields[key], text))
            return row;
    return NULL;
}

static void add_groups(struct user *user, struct arena *arena, const struct rows *groups)
{
    list_each (row, groups) {
        struct strings members = {0};
        unsigned id;
        strings_split(arena, &members, row->fields[FIELD_MEMBERS], ",");
        if (strings_contain(&members, user->name) && parse_id(row->fields[FIELD_ID], &id) && id < ID_MAP_COUNT)
            list_add(arena, &user->groups, id);
    }
}

bool user_find(struct user *user, struct arena *arena, const char *text, cordon_error **error)
{
    *user = (struct user){0};
    const char *name = arena_copy_bytes(arena, text, strcspn(text, ":"));
    const char *group = strchr(text, ':');
    struct rows accounts = read_table(arena, "/etc/passwd");
    struct rows groups = read_table(arena, "/etc/group");
    const struct row *account = find_row(&accounts, name);
    const char *uid = account ? account->fields[FIELD_ID] : text_equal(name, "root") ? "0" : name;
    if (!parse_id(uid, &user->uid) || (account && !parse_id(account->fields[FIELD_GID], &user->gid)))
        return fail_with_hint(error, ERROR_NOT_FOUND, "add the account first, or give a number",
                              "the sandbox's /etc/passwd has no user %s", name);
    if (account) {
        user->name = account->fields[FIELD_NAME];
        user->home = account->fields[FIELD_HOME];
    }
    if (group) {
        const struct row *row = find_row(&groups, ++group);
        if (!parse_id(row ? row->fields[FIELD_ID] : group, &user->gid))
            return fail_with_hint(error, ERROR_NOT_FOUND, "add the group first, or give a number",
                                  "the sandbox's /etc/group has no group %s", group);
    } else if (account) {
        add_groups(user, arena, &groups);
    }
    if (user->uid >= ID_MAP_COUNT || user->gid >= ID_MAP_COUNT)
        return fail_with_hint(error, ERROR_INVALID, "choose an account with lower ids",
                              "the user %s has an id above %u, the highest in a sandbox", text, ID_MAP_COUNT - 1);
    user->capabilities = user->uid == 0 ? ROOT_CAPABILITIES : 0;
    return arena_check(arena, error);
}

/* The line has the real, effective, saved and file system ids. */
static unsigned last_id(const char *line)
{
    char *at = (char *)strchr(line, ':') + 1;
    unsigned long id = 0;
    for (int i = 0; i < 4; i++)
        id = strtoul(at, &at, 10);
    return (unsigned)id;
}

bool user_of_process(struct user *user, struct arena *arena, pid_t pid)
{
    auto_buffer struct buffer status = BUFFER_UP_TO(TABLE_LIMIT);
    if (!file_read(AT_FDCWD, arena_format(arena, "/proc/%d/status", pid), &status))
        return false;
    const char *uids = strstr(buffer_text(&status), "\nUid:");
    const char *gids = strstr(buffer_text(&status), "\nGid:");
    const char *groups = strstr(buffer_text(&status), "\nGroups:\t");
    const char *held = strstr(buffer_text(&status), "\nCapEff:");
    errno = EPERM;
    if (!uids || !gids || !groups || !held)
        return false;
    *user = (struct user){.uid = last_id(uids), .gid = last_id(gids)};
    user->capabilities = (uint32_t)strtoull(strchr(held, ':') + 1, NULL, 16) & ROOT_CAPABILITIES;
    for (char *at = (char *)strchr(groups, '\t') + 1; isdigit((unsigned char)*at); at += *at == ' ') {
        gid_t group = (gid_t)strtoul(at, &at, 10);
        list_add(arena, &user->groups, group);
    }
    return !arena->failed;
}

bool user_set_capabilities(uint32_t permitted, uint32_t effective)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{.effective = effective, .permitted = permitted}};
    return syscall(SYS_capset, &header, sets) == 0;
}

/* Pod Security admits no pod with CAP_SYS_PTRACE. */
bool user_settle_capabilities(void)
{
    if (user_set_capabilities(init_capabilities, init_capabilities))
        return true;
    init_capabilities = ROOT_CAPABILITIES | 1U << CAP_SETPCAP;
    return user_set_capabilities(init_capabilities, init_capabilities);
}

int user_open_process_file(pid_t pid, const char *name, int flags)
{
    char path[64];
    text_format(path, sizeof path, "/proc/%d/%s", pid, name);
    int fd = open(path, flags | O_CLOEXEC);
    struct stat owner;
    if (fd >= 0 || errno != EACCES || init_capabilities >> CAP_SYS_PTRACE & 1)
        return fd;
    /* The kernel judges these files by the ids for files. The owner of each is the process's user. */
    if (lstat(path, &owner) != 0)
        return -1;
    gid_t own_gid = (gid_t)setfsgid(owner.st_gid);
    uid_t own_uid = (uid_t)setfsuid(owner.st_uid);
    fd = open(path, flags | O_CLOEXEC);
    int cause = errno;
    setfsuid(own_uid);
    setfsgid(own_gid);
    if (prctl(PR_SET_DUMPABLE, 0) != 0)
        abort();
    errno = cause;
    return fd;
}

/* The child shares cordon-init's memory, so it keeps what makes it untraceable. exec then works the sets out anew. The
 * C library's calls would try to change the ids of the stream link's thread too. */
bool user_become(const struct user *user)
{
    return prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_setgroups, user->groups.count, user->groups.items) == 0 &&
           syscall(SYS_setresgid, user->gid, user->gid, user->gid) == 0 &&
           syscall(SYS_setresuid, user->uid, user->uid, user->uid) == 0;
}

bool user_borrow(const struct user *user)
{
    if (syscall(SYS_setgroups, user->groups.count, user->groups.items) != 0)
        return false;
    setfsgid(user->gid);
    setfsuid(user->uid);
    errno = EPERM;
    return (uid_t)setfsuid((uid_t)-1) == user->uid && (gid_t)setfsgid((gid_t)-1) == user->gid &&
           user_set_capabilities(init_capabilities, user->capabilities);
}

void user_return(void)
{
    int saved = errno;
    setfsuid(0);
    setfsgid(0);
    /* A change of ids can make a process dumpable again. */
    if (!user_set_capabilities(init_capabilities, init_capabilities) || prctl(PR_SET_DUMPABLE, 0) != 0)
        abort();
    errno = saved;
}
