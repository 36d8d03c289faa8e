/* Only a process that stays outside a user namespace can give it more than one id, so children write the maps. */
#include "base/id_map.h"

#include "base/file.h"
#include "base/text.h"

#include <grp.h>
#include <sched.h>
#include <sys/wait.h>

#define TEXT_SIZE 64

static bool write_map(pid_t target, const char *name, unsigned zero, unsigned first)
{
    char path[TEXT_SIZE];
    char line[TEXT_SIZE];
    text_format(path, sizeof path, "/proc/%d/%s", target, name);
    text_format(line, sizeof line, "0 %u 1\n1 %u %u", zero, first, ID_MAP_COUNT - 1);
    /* With one id there is no second line. */
    line[first ? strlen(line) : strcspn(line, "\n")] = '\0';
    return file_write_text(AT_FDCWD, path, line);
}

static void exec_mapper(const char *program, pid_t target, unsigned zero, unsigned first)
{
    char numbers[4][TEXT_SIZE];
    const unsigned values[] = {(unsigned)target, zero, first, ID_MAP_COUNT - 1};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        text_format(numbers[i], TEXT_SIZE, "%u", values[i]);
    const char *argv[] = {program, numbers[0], "0", numbers[1], "1", "1", numbers[2], numbers[3], NULL};
    execve(program, (char *const *)argv, (char *[]){NULL});
}

/* The child begins when the parent has closed the pipe. What it prints goes to complaints. */
static pid_t start_mapper(const struct id_map *map, bool is_for_groups, const int go[2], int complaints)
{
    pid_t target = getpid();
    pid_t child = fork();
    if (child != 0)
        return child;
    char byte;
    close(go[1]);
    if (read(go[0], &byte, 1) != 0 || getppid() != target || dup2(complaints, STDERR_FILENO) < 0)
        _exit(1);
    unsigned zero = is_for_groups ? map->gid : map->uid;
    unsigned first = is_for_groups ? map->first_gid : map->first_uid;
    if (map->kind == ID_MAP_RANGE)
        exec_mapper(is_for_groups ? map->gid_program : map->uid_program, target, zero, first);
    else if (write_map(target, is_for_groups ? "gid_map" : "uid_map", zero, first))
        _exit(0);
    (void)!write(STDERR_FILENO, text_of_errno(errno), strlen(text_of_errno(errno)));
    _exit(1);
}

static bool has_succeeded(pid_t child)
{
    int status = -1;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0;
}

static bool enter_with_many_ids(const struct id_map *map, cordon_error **error)
{
    auto_close int complaints = -1;
    int ends[2];
    int go[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return fail_errno(error, "cannot make a pipe");
    complaints = ends[0];
    auto_close int far = ends[1];
    if (pipe2(go, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot make a pipe");
    pid_t users = start_mapper(map, false, go, far);
    pid_t groups = users < 0 ? -1 : start_mapper(map, true, go, far);
    bool is_made = (groups > 0 && unshare(CLONE_NEWUSER) == 0) || fail_errno(error, "cannot make a user namespace");
    close(go[0]);
    close(go[1]);
    bool has_users = has_succeeded(users);
    if (has_succeeded(groups) && has_users && is_made)
        return true;
    char said[256] = "";
    (void)!read(complaints, said, sizeof said - 1);
    return fail_with_hint(error, ERROR_UNSUPPORTED,
                          "check /etc/subuid and /etc/subgid, and that newuidmap and newgidmap are setuid root",
                          "cannot map a range of ids: %.*s", (int)strcspn(said, "\n"), said);
}

bool id_map_enter(const struct id_map *map, cordon_error **error)
{
    if (map->kind != ID_MAP_SINGLE)
        return enter_with_many_ids(map, error) &&
               ((setgroups(0, NULL) == 0 && setresgid(0, 0, 0) == 0 && setresuid(0, 0, 0) == 0) ||
                fail_errno(error, "cannot become root in a user namespace"));
    if (unshare(CLONE_NEWUSER) != 0)
        return fail_errno(error, "cannot make a user namespace");
    return (file_write_text(AT_FDCWD, "/proc/self/setgroups", "deny") && write_map(getpid(), "uid_map", map->uid, 0) &&
            write_map(getpid(), "gid_map", map->gid, 0)) ||
           fail_errno(error, "cannot map ids in a user namespace");
}
