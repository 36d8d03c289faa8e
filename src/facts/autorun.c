#include "facts/autorun.h"

#include "base/path.h"
#include "base/text.h"

#include <sys/stat.h>

// clang-format off
static const char *const names[] = {
    /* shells */
    ".envrc", ".autoenv", ".autoenv.zsh", ".mise.toml", ".mise.local.toml", "mise.toml", "mise.local.toml",
    /* editors and debuggers */
    ".vscode", ".idea", ".zed", ".helix", ".devcontainer", ".devcontainer.json", ".exrc", ".nvim.lua", ".nvimrc",
    ".lazy.lua", ".dir-locals.el", ".gdbinit", ".lldbinit",
    /* agents */
    ".mcp.json", ".claude", ".cursor", ".codex", ".gemini", ".windsurf", ".continue", ".roo", ".kiro", ".opencode",
    "opencode.json", ".aider.conf.yml",
    /* what installed git hooks read their commands from */
    ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml",
};
// clang-format on

bool autorun_is_name(const char *name)
{
    /* A fast path: nearly every name in a tree is ruled out here. */
    if (name[0] != '.' && !text_after(name, "mise.") && !text_after(name, "opencode.") && !text_after(name, "lefthook"))
        return false;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_equal(name, names[i]))
            return true;
    return false;
}

void autorun_gather(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    if (policy->access != WORKSPACE_READ_WRITE && !facts->write.count)
        return;
    for (const char *folder = policy->directory; path_within(folder, policy->workspace);
         folder = path_parent(arena, folder)) {
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            struct stat status;
            if (lstat(path_join(arena, folder, names[i]), &status) == 0)
                list_add(arena, &facts->autorun, locate(arena, folder, names[i]));
        }
        if (text_equal(folder, policy->workspace))
            break;
    }
}
