/* The files that cordon writes for the command: accounts, host names and git's config. */
#include "plan/planner.h"

#define NOBODY 65534
#define OWN_FILE_REASON "written by cordon"

/*
 * E2B's SDKs run each command in a login shell, and this machine's profile would replace PATH. Their scripts use sudo
 * freely, which cannot work where there is one account, so a function runs the command and says so if that fails.
 */
static const char guest_profile[] =
    "for profile in /etc/profile.d/*.sh; do [ ! -r \"$profile\" ] || . \"$profile\"; done\n"
    "unset profile\n"
    "[ -z \"${PS1-}\" ] || PS1='$USER:$PWD$ '\n"
    "sudo() {\n"
    "    while :; do case ${1-} in\n"
    "        -E | -H | -n) shift ;;\n"
    "        -u) case ${2-} in root | " GUEST_USER ") shift 2 ;; *) break ;; esac ;;\n"
    "        *) break ;;\n"
    "    esac; done\n"
    "    case ${1--} in --) shift ;; -*)\n"
    "        echo 'cordon: sudo takes only -E, -H, -n, -u root or -u " GUEST_USER ", and a command' >&2\n"
    "        return 1 ;;\n"
    "    esac\n"
    "    env -- \"$@\" && return\n"
    "    set -- $?\n"
    "    echo 'cordon: sudo gains no rights here; in a template with an image, pass user=\"root\"' >&2\n"
    "    return \"$1\"\n"
    "}\n"
    "[ -z \"${BASH-}\" ] || export -f sudo\n";

static void add_file(struct planner *planner, const char *target, const char *content)
{
    mount_add(planner, (struct mount){MOUNT_FILE, target, .content = content, .reason = OWN_FILE_REASON});
}

/* On the host it may be a link, as resolv.conf often is. The file then goes where that leads. */
static void add_etc_file(struct planner *planner, enum etc_file which, const char *content)
{
    const struct location *file = &planner->facts->etc_files[which];
    const struct mounts *mounts = &planner->plan->mounts;
    /* Tasks that were made for containers add names to /etc/hosts. Under an engine it is a file on the host's disk. */
    const struct root *root = &planner->plan->root;
    bool is_writable = which == ETC_HOSTS && root->is_writable && root->layers.count;
    if (file->kind == LOCATION_FILE || !mount_shows_host(mount_covering(mounts, file->path)))
        mount_add(planner, (struct mount){MOUNT_FILE, file->path, .content = content, .writable = is_writable,
                                          .reason = OWN_FILE_REASON});
}

static const char *passwd_content(struct arena *arena, const struct identity *identity, const char *home)
{
    return arena_format(arena, "%s:x:%u:%u::%s:/bin/sh\n%s%s", identity->user, identity->uid, identity->gid, home,
                        identity->uid == 0 ? "" : "root:x:0:0::/root:/bin/sh\n",
                        identity->uid == NOBODY ? "" : "nobody:x:65534:65534::/nonexistent:/bin/false\n");
}

static const char *group_content(struct arena *arena, const struct identity *identity)
{
    return arena_format(arena, "%s:x:%u:\n%s%s", identity->group, identity->gid,
                        identity->gid == 0 ? "" : "root:x:0:\n", identity->gid == NOBODY ? "" : "nogroup:x:65534:\n");
}

/* It replaces git's system config, so that `git config --global` can still write in the private home. */
static void add_git_config(struct planner *planner)
{
    const struct git_facts *git = &planner->facts->git;
    bool is_foreign = git->folder && (!planner->facts->identity.owns_workspace || uses_image_accounts(planner->policy));
    list_each (copy, &git->copies)
        add_file(planner, copy->path, copy->content);
    planner->has_git_config = git->settings || git->skips_system || is_foreign;
    if (!planner->has_git_config)
        return;
    add_file(planner, INSIDE_GIT_CONFIG,
             arena_format(planner->arena, "%s%s%s", git->skips_system ? "" : "[include] path = /etc/gitconfig\n",
                          git->settings ? git->settings : "", is_foreign ? "[safe] directory = *\n" : ""));
}

void plan_files(struct planner *planner)
{
    struct identity identity = planner->facts->identity;
    if (planner->plan->root_shown_as) {
        identity.uid = planner->plan->root_shown_as;
        identity.user = planner->user_name;
    }
    if (planner->policy->guest_home)
        identity.user = identity.group = GUEST_USER;
    if (!uses_image_accounts(planner->policy)) {
        add_etc_file(planner, ETC_PASSWD, passwd_content(planner->arena, &identity, planner->home));
        add_etc_file(planner, ETC_GROUP, group_content(planner->arena, &identity));
    }
    add_etc_file(planner, ETC_HOSTS, "127.0.0.1 localhost " INSIDE_HOSTNAME "\n::1 localhost ip6-localhost\n");
    add_etc_file(planner, ETC_HOSTNAME, INSIDE_HOSTNAME "\n");
    if (planner->policy->guest_home)
        add_etc_file(planner, ETC_PROFILE, guest_profile);
    /* With --ask, an answer may take a minute. musl counts the time-out for all attempts together. */
    const char *patience = planner->policy->network.asks ? "timeout:60 attempts:3" : "timeout:5 attempts:5";
    /* A pod's wall may leave no UDP, which is known only once the pod runs. */
    const char *transport = planner->facts->features.may_filter_sockets ? " use-vc" : "";
    add_etc_file(
        planner, ETC_RESOLV,
        arena_format(planner->arena, "nameserver " INSIDE_NAME_SERVER "\noptions %s%s\n", patience, transport));
    list_each (copy, &planner->facts->copies)
        add_file(planner, copy->path, copy->content);
    add_git_config(planner);
}
