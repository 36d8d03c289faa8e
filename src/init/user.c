#include "init/user.h"

#include "base/accounts.h"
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

/* The last lets PID 1 inspect other users' processes. */
static uint32_t init_capabilities = ROOT_CAPABILITIES | 1U << CAP_SYS_PTRACE;

/* A table that cannot be read has no entries. */
static const char *read_table(const char *path, struct buffer *content)
{
    return file_read(AT_FDCWD, path, content) ? buffer_text(content) : NULL;
}

bool user_find(struct user *user, struct arena *arena, const char *text, cordon_error **error)
{
    auto_buffer struct buffer passwd_text = BUFFER_UP_TO(TABLE_LIMIT);
    auto_buffer struct buffer group_text = BUFFER_UP_TO(TABLE_LIMIT);
    const char *accounts = read_table("/etc/passwd", &passwd_text);
    const char *groups = read_table("/etc/group", &group_text);
    struct account_field wanted = {text, strcspn(text, ":")};
    const char *name = accounts_copy(arena, wanted);
    struct account_entry account;
    bool is_found = accounts_find(accounts, wanted, &account) || text_equal(name, "root");
    *user = (struct user){.uid = account.id};
    if (!is_found || (account.name.length && !accounts_parse_id(account.gid, &user->gid)))
        return fail_with_hint(error, ERROR_NOT_FOUND, "add the account first, or give a number",
                              "the sandbox's /etc/passwd has no user %s", name);
    if (account.name.length) {
        user->name = accounts_copy(arena, account.name);
        user->home = accounts_copy(arena, account.home);
    }
    struct account_entry entry;
    if (text[wanted.length]) {
        const char *group = text + wanted.length + 1;
        if (!accounts_find(groups, (struct account_field){group, strlen(group)}, &entry))
            return fail_with_hint(error, ERROR_NOT_FOUND, "add the group first, or give a number",
                                  "the sandbox's /etc/group has no group %s", group);
        user->gid = entry.id;
    } else {
        while (account.name.length && accounts_next(&groups, &entry))
            if (entry.id < ID_MAP_COUNT && accounts_has_member(&entry, account.name))
                list_add(arena, &user->groups, entry.id);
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
