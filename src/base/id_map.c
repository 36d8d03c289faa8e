/* Finds the caller's map. Entering it is in a file of its own, because a static program cannot look up accounts. */
#include "base/id_map.h"

#include "base/file.h"
#include "base/text.h"

#include <pwd.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#define TABLE_LIMIT ((size_t)16 << 20)
#define ACCOUNT_SIZE 16384

bool id_map_is_real_root(void)
{
    struct stat status;
    return geteuid() == 0 && (stat("/proc/sys", &status) != 0 || status.st_uid == 0);
}

/* The start of the account's first range that is long enough, or 0. A line is OWNER:START:COUNT. */
static unsigned find_range(const char *path, const struct passwd *account)
{
    auto_buffer struct buffer table = BUFFER_UP_TO(TABLE_LIMIT);
    char number[16];
    text_format(number, sizeof number, "%u", account->pw_uid);
    if (!file_read(AT_FDCWD, path, &table))
        return 0;
    for (const char *line = buffer_text(&table); *line; line += strcspn(line, "\n"), line += *line == '\n') {
        const char *rest = text_after(line, account->pw_name);
        if (!rest || *rest != ':')
            rest = text_after(line, number);
        if (!rest || *rest != ':')
            continue;
        char *end = NULL;
        unsigned long long start = strtoull(rest + 1, &end, 10);
        if (*end == ':' && strtoull(end + 1, NULL, 10) >= ID_MAP_COUNT - 1 && start > 0 &&
            start < UINT32_MAX - ID_MAP_COUNT)
            return (unsigned)start;
    }
    return 0;
}

/* PATH is not searched, since it may name a folder that a command can write. */
static const char *find_program(struct arena *arena, const char *name)
{
    static const char *const folders[] = {"/usr/bin", "/bin", "/usr/local/bin", "/run/wrappers/bin"};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        const char *path = arena_format(arena, "%s/%s", folders[i], name);
        if (access(path, X_OK) == 0)
            return path;
    }
    return NULL;
}

static void go_without(struct id_map *map, const char *lack, const char *remedy)
{
    *map = (struct id_map){.kind = ID_MAP_SINGLE, .uid = map->uid, .gid = map->gid, .lack = lack, .remedy = remedy};
}

void id_map_find(struct arena *arena, struct id_map *map)
{
    if (id_map_is_real_root()) {
        *map = (struct id_map){.kind = ID_MAP_ROOT, .uid = STAND_IN_FOR_ROOT, .gid = STAND_IN_FOR_ROOT};
        map->first_uid = map->first_gid = STAND_IN_FOR_ROOT + 1;
        return;
    }
    *map = (struct id_map){.kind = ID_MAP_RANGE, .uid = geteuid(), .gid = getegid()};
    char texts[ACCOUNT_SIZE];
    struct passwd entry;
    struct passwd *account = NULL;
    if (getpwuid_r(map->uid, &entry, texts, sizeof texts, &account) != 0 || !account)
        go_without(map, "this user has no account, which newuidmap needs",
                   "run cordon as a user with an account and a range in /etc/subuid and /etc/subgid");
    else if (!(map->first_uid = find_range("/etc/subuid", account)) ||
             !(map->first_gid = find_range("/etc/subgid", account)))
        go_without(map, "/etc/subuid and /etc/subgid give this user no range of 65535 ids",
                   arena_format(arena,
                                "have root run `usermod --add-subuids 100000-165535 --add-subgids 100000-165535 %s`, "
                                "with a range that nobody else has",
                                account->pw_name));
    else if (!(map->uid_program = find_program(arena, "newuidmap")) ||
             !(map->gid_program = find_program(arena, "newgidmap")))
        go_without(map, "newuidmap and newgidmap are not installed", "install the package uidmap, or shadow-utils");
    else if (account->pw_gid != map->gid)
        go_without(map, "newuidmap refuses a process whose group is not its account's",
                   "run cordon with the account's own group");
    else if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
        go_without(map, "this process may gain no privileges, which newuidmap needs",
                   "run cordon without no-new-privileges");
}

const char *id_map_tag(struct arena *arena, const struct id_map *map)
{
    if (map->kind == ID_MAP_ROOT)
        return "root";
    if (map->kind == ID_MAP_SINGLE)
        return arena_format(arena, "%u.%u", map->uid, map->gid);
    return arena_format(arena, "%u.%u-%u.%u", map->uid, map->gid, map->first_uid, map->first_gid);
}
