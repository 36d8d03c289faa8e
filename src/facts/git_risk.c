#include "facts/git_risk.h"

#include "base/text.h"

/* The keys have a space on both sides. NULL is any key. */
struct section {
    const char *name, *keys;
};

static const struct section running[] = {
    {"browser", " cmd path "},
    {"core", " alternaterefscommand askpass editor fsmonitor gitproxy hookspath pager sshcommand "},
    {"credential", " helper "},
    {"diff", " command external textconv "},
    {"difftool", " cmd path "},
    {"filter", " clean process smudge "},
    {"gc", " recentobjectshook "},
    {"gpg", " defaultkeycommand program "},
    {"guitool", " cmd "},
    {"hook", " command "},
    {"imap", " tunnel "},
    {"include", " path "},
    {"includeif", " path "},
    {"init", " templatedir "},
    {"instaweb", " httpd "},
    {"interactive", " difffilter "},
    {"lfs", " clean path smudge "},
    {"man", " cmd path "},
    {"merge", " driver "},
    {"mergetool", " cmd path "},
    {"pager", NULL},
    {"protocol", " allow "},
    {"remote", " receivepack uploadpack vcs "},
    {"sendemail", " cccmd headercmd sendmailcmd smtpserver tocmd "},
    {"sequence", " editor "},
    {"tar", " command "},
    {"trailer", " cmd command "},
    {"uploadpack", " packobjectshook "},
};

static const struct section harmless[] = {
    {"advice", NULL},
    {"branch", " autosetupmerge autosetuprebase description gh-merge-base github-pr-base-branch github-pr-owner-number "
               "merge pushremote rebase remote sort vscode-merge-base "},
    {"color", NULL},
    {"core", " autocrlf eol filemode ignorecase logallrefupdates quotepath repositoryformatversion sparsecheckout "
             "sparsecheckoutcone untrackedcache "},
    {"extensions", " worktreeconfig "},
    {"fetch", " prune "},
    {"index", " sparse "},
    {"lfs", " repositoryformatversion "},
    {"merge", " conflictstyle ff "},
    {"pull", " ff rebase "},
    {"push", " autosetupremote default "},
    {"rebase", " autosquash autostash "},
    {"remote", " fetch gh-resolved prune tagopt "},
    {"rerere", " enabled "},
    {"submodule", " active "},
    {"user", " email name "},
};

static bool is_listed(const struct section *sections, size_t count, const struct git_setting *setting)
{
    char word[64];
    bool fits = text_format(word, sizeof word, " %s ", setting->key);
    for (size_t i = 0; i < count; i++)
        if (text_equal(setting->section, sections[i].name))
            return !sections[i].keys || (fits && strstr(sections[i].keys, word));
    return false;
}

bool git_setting_runs_a_program(const struct git_setting *setting)
{
    if (!setting->value || !setting->value[0] || git_setting_is_harmless(setting))
        return false;
    /* As a program, `false` does nothing. As a path, it is a file like any other. */
    bool is_path = git_setting_is_include(setting) || git_setting_is(setting, "core", "hookspath") ||
                   git_setting_is(setting, "init", "templatedir");
    if (!is_path && text_equal(setting->value, "false"))
        return false;
    /* An alias can set any key with -c. */
    if (text_equal(setting->section, "alias") && setting->value[0] == '-')
        return true;
    return is_listed(running, COUNT_OF(running), setting) || setting->value[0] == '!';
}

bool git_setting_is_harmless(const struct git_setting *setting)
{
    /* A branch may name a URL in place of a remote. */
    bool names_remote = git_setting_is(setting, "branch", "remote") || git_setting_is(setting, "branch", "pushremote");
    return is_listed(harmless, COUNT_OF(harmless), setting) && !(names_remote && strpbrk(setting->value, ":/"));
}
