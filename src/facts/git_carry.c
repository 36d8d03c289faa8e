/* Which of the user's git settings the command gets: only what is listed here, so never credentials or signing keys. */
#include "base/text.h"
#include "facts/git.h"

#include <fnmatch.h>
#include <unistd.h>

#define OPTION_LETTERS "abcdefghijklmnopqrstuvwxyz-"

/* Patterns over section.key, or section/key for a setting in any subsection. Each list ends with NULL. */
// clang-format off
static const char *const plain[] = {
    /* who commits, and the message */
    "user.name", "user.email", "user.useconfigonly", "author.name", "author.email", "committer.name",
    "committer.email", "commit.cleanup", "commit.verbose", "commit.status", "core.commentchar", "core.commentstring",
    "core.abbrev", "i18n.*", "revert.reference", "mailinfo.scissors", "trailer.*", "trailer/key", "trailer/where",
    "trailer/if*", "format.signoff", "notes.*", "notes/mergestrategy", "notes/amend", "notes/rebase", "core.notesref",
    /* what goes into a tree */
    "core.autocrlf", "core.eol", "core.safecrlf", "core.whitespace", "core.filemode", "core.symlinks",
    "core.ignorecase", "core.ignorestat", "core.precomposeunicode", "core.protecthfs", "core.protectntfs",
    "core.checkroundtripencoding", "core.checkstat", "core.trustctime", "core.usereplacerefs", "attr.tree", "add.*",
    "am.*", "apply.*", "filter/required", "lfs.fetchinclude", "lfs.fetchexclude", "lfs.skipdownloaderrors",
    "hook/event", "hook/enabled", "submodule.recurse", "submodule/ignore", "diff.ignoresubmodules",
    /* how histories are joined */
    "merge.ff", "merge.log", "merge.conflictstyle", "merge.autostash", "merge.rename*", "merge.renormalize",
    "merge.directoryrenames", "merge.branchdesc", "merge.suppressdest", "merge.defaulttoupstream", "merge.default",
    "merge.verifysignatures", "merge/name", "merge/recursive", "branch/mergeoptions", "branch/rebase", "pull.*",
    "rebase.*", "rerere.*", "stash.*", "diff.algorithm", "diff.rename*", "diff.indentheuristic", "diff.context",
    "diff.interhunkcontext",
    /* new repositories, branches and what is kept */
    "init.default*", "core.sharedrepository", "core.logallrefupdates", "branch.autosetup*", "checkout.defaultremote",
    "checkout.guess", "push.default", "push.autosetupremote", "push.followtags", "push.recursesubmodules",
    "fetch.prune*", "fetch.recursesubmodules", "gc.auto", "gc.*expire*", "gc/reflogexpire*", "clean.requireforce",
    /* habits */
    "alias.*", "advice.*", "color.*", "core.quotepath", "branch.sort", "diff.colormoved", "status.*", "log.date",
    "log.decorate", "pretty.*", "tag.sort", NULL,
};
static const char *const commands[] = {
    "filter/clean", "filter/smudge", "filter/process", "merge/driver", "trailer/cmd", "trailer/command",
    "hook/command", NULL,
};
static const char *const files[] = {"core.excludesfile", "core.attributesfile", "commit.template", NULL};
static const char *const folders[] = {"core.hookspath", "init.templatedir", NULL};

/* The subcommands of the usual filters and merge drivers. */
static const char *const verbs[] = {
    "clean", "smudge", "filter", "filter-*", "process", "merge", "merge-*", "lfs", "annex", "%?", NULL,
};
static const char *const credential_signs[] = {
    "*://*:*@*", "*http*://*@*", "*authorization:*", "*bearer *", "*token[=:]*", "*password[=:]*", "*secret[=:]*",
    "*key[=:]*", "*--token *", "*--password *", NULL,
};
// clang-format on

static bool matches(const char *const *patterns, const char *text, int flags)
{
    for (; *patterns; patterns++)
        if (((*patterns)[0] == text[0] || (*patterns)[0] == '*') && fnmatch(*patterns, text, flags) == 0)
            return true;
    return false;
}

enum git_kind git_setting_kind(const struct git_setting *setting)
{
    char name[256];
    if (!text_format(name, sizeof name, "%s%c%s", setting->section, setting->subsection ? '/' : '.', setting->key))
        return GIT_LEFT_OUT;
    if (matches(plain, name, 0))
        return GIT_PLAIN;
    if (!setting->value)
        return GIT_LEFT_OUT;
    if (matches(commands, name, 0))
        return GIT_COMMAND;
    return matches(files, name, 0) ? GIT_FILE : matches(folders, name, 0) ? GIT_FOLDER : GIT_LEFT_OUT;
}

static bool is_bare_option(const char *word)
{
    return word[0] == '-' && (strlen(word) == 2 || (word[1] == '-' && !word[strspn(word, OPTION_LETTERS)]));
}

/* A filter that encrypts may have its key among its arguments, so an argument that could be anything is refused. */
static bool has_only_known_words(struct arena *arena, const struct caller *caller, const char *command)
{
    struct strings words = {0};
    strings_split(arena, &words, command, " \t\"'");
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        bool is_program = (i == 0 || text_equal(words.items[i - 1], "-m")) && !strpbrk(word, "=:");
        const char *path = git_expand_path(arena, caller, word);
        if (!is_program && !is_bare_option(word) && !matches(verbs, word, 0) &&
            !(path[0] == '/' && access(path, F_OK) == 0))
            return false;
    }
    return true;
}

/* A command that fails in the place of one that was left out, so that git cannot pass over it. */
static const char *refusal(struct arena *arena, const struct git_setting *setting, const char *prefix)
{
    const char *name =
        arena_format(arena, "%s.%s%s%s", setting->section, setting->subsection ? setting->subsection : "",
                     setting->subsection ? "." : "", setting->key);
    return arena_format(arena,
                        "%secho cordon: your git setting %s is left out, since it may hold a credential. If it holds "
                        "none, copy it to the config of this repository. >&2; false",
                        prefix, shell_quote(arena, name));
}

const char *git_carried_value(struct arena *arena, const struct caller *caller, const struct git_setting *setting)
{
    if (!setting->value)
        return NULL;
    if (git_setting_kind(setting) == GIT_COMMAND && !has_only_known_words(arena, caller, setting->value))
        return refusal(arena, setting, "");
    if (text_equal(setting->section, "alias") && matches(credential_signs, setting->value, FNM_CASEFOLD))
        return refusal(arena, setting, "!");
    return setting->value;
}

static const struct git_setting *find_filter(const struct git_settings *settings, const char *name, const char *key)
{
    const struct git_setting *last = NULL;
    list_each (setting, settings)
        if (setting->subsection && text_equal(setting->subsection, name) && text_equal(setting->section, "filter") &&
            text_equal(setting->key, key))
            last = setting;
    return last;
}

void git_require_filters(struct arena *arena, const struct git_settings *all, struct git_settings *carried)
{
    static const char *const directions[] = {"clean", "smudge"};
    struct strings names = {0};
    list_each (setting, all)
        if (text_equal(setting->section, "filter") && git_setting_kind(setting) == GIT_COMMAND && setting->value[0] &&
            names.count < GIT_FILTER_LIMIT)
            strings_add_once(arena, &names, setting->subsection);
    list_each (name, &names) {
        const struct git_setting *required = find_filter(all, *name, "required");
        if (required && git_setting_is_true(required))
            continue;
        list_add(arena, carried, (struct git_setting){"filter", *name, "required", .value = "true"});
        /* A required filter must have both directions. */
        for (size_t i = 0; i < COUNT_OF(directions); i++) {
            const struct git_setting *command = find_filter(all, *name, directions[i]);
            if (!command || !git_setting_is(command, "filter", directions[i]))
                list_add(arena, carried, (struct git_setting){"filter", *name, directions[i], .value = "cat"});
        }
    }
}
