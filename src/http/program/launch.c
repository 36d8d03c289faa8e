#include "http/program/launch.h"

#include "base/path.h"
#include "base/text.h"
#include "plan/account.h"
#include "sandbox/exec.h"
#include "sandbox/long_lived.h"

#define PASSWD_LIMIT ((size_t)1 << 20)

static const char *find_home(cordon_sandbox *sandbox, struct arena *arena, const char *user)
{
    const char *home = variables_get(&sandbox_of(sandbox)->plan.env, "HOME");
    if (user) {
        auto_free char *passwd = cordon_sandbox_read_file(sandbox, "/etc/passwd", PASSWD_LIMIT, NULL, NULL);
        const char *name = arena_copy_bytes(arena, user, strcspn(user, ":"));
        struct account account;
        home = account_find(arena, passwd, NULL, name, &account, NULL) ? account.home : NULL;
    }
    return home && home[0] == '/' ? arena_copy(arena, home) : "/";
}

cordon_exec *launch_command(cordon_sandbox *sandbox, cordon_request *request, struct launched *launched,
                            cordon_error **error)
{
    struct call_choices *choices = &request->choices;
    struct arena *arena = &request->arena;
    const char *asked = choices->directory;
    if (!asked || asked[0] != '/') {
        const char *rest = !asked || text_equal(asked, "~") ? "" : text_after(asked, "~/");
        choices->directory = path_join(arena, find_home(sandbox, arena, choices->user),
                                       arena_format(arena, "./%s", rest ? rest : asked));
    }
    cordon_exec *exec = cordon_sandbox_exec(sandbox, request, error);
    bool is_homeless = !exec && !asked && choices->directory && (*error)->number == ENOENT;
    if (is_homeless) {
        error_clear(error);
        choices->directory = NULL;
        exec = cordon_sandbox_exec(sandbox, request, error);
    }
    if (exec) {
        const struct command *command = &((struct exec *)exec)->command;
        *launched = (struct launched){!exec->is_done, command->pid, command->exec_errno};
    }
    return exec;
}
