/* An image as the root file system: its layers, the account that commands run as, its folders and its variables. */
#include "base/path.h"
#include "base/text.h"
#include "plan/account.h"
#include "plan/planner.h"

#define NESTED_UID 1000
#define IMAGE_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static bool check_ids(const struct plan *plan, const struct account *account, cordon_error **error)
{
    unsigned highest = account->uid > account->gid ? account->uid : account->gid;
    list_each (group, &account->groups)
        highest = *group > highest ? *group : highest;
    if (!plan->root.layers.count || plan->id_map.kind == ID_MAP_SINGLE || highest < ID_MAP_COUNT)
        return true;
    return fail_with_hint(error, ERROR_UNSUPPORTED, "choose another with --user, or pass --backend docker",
                          "the user needs the id %u, and the sandbox has only those below %u", highest, ID_MAP_COUNT);
}

static bool take_account(struct planner *planner, const struct image_facts *image, const char *user)
{
    struct plan *plan = planner->plan;
    struct account account;
    if (!account_find(planner->arena, image->passwd, image->group, user, &account, planner->error) ||
        !check_ids(plan, &account, planner->error))
        return false;
    plan->uid = account.uid;
    plan->gid = account.gid;
    plan->groups = account.groups;
    planner->user_name = account.name ? account.name : arena_format(planner->arena, "%u", account.uid);
    planner->home = planner->policy->writable_root ? account.home : INSIDE_HOME;
    return true;
}

bool plan_image(struct planner *planner)
{
    const struct policy *policy = planner->policy;
    const struct facts *facts = planner->facts;
    const struct image_facts *image = &facts->image;
    struct plan *plan = planner->plan;
    planner->user_name = policy->guest_home ? GUEST_USER : facts->identity.user;
    planner->home = policy->guest_home ? GUEST_HOME : INSIDE_HOME;
    plan->root = (struct root){.layers = image->layers, .upper = image->upper, .is_writable = policy->writable_root};
    plan->id_map = facts->id_map;
    /* The kernel lets uid 0 into a new user namespace only with a capability that the sandbox withholds. */
    if (policy->allow_nested && plan->uid == 0) {
        plan->root_shown_as = NESTED_UID;
        planner->user_name = "user";
    }
    if (!uses_image_accounts(policy))
        return true;
    if (!facts->features.has_image_accounts)
        return fail_with_hint(planner->error, ERROR_UNSUPPORTED, "choose another with --backend",
                              "this backend has no writable root, and cannot run as an image's user");
    plan->has_root_inside = true;
    const char *user = policy->user ? policy->user : image->config.user;
    /* An engine's image shows its accounts only once the sandbox stands. The plan is then made again. */
    return take_account(planner, image, image->are_accounts_known && user && user[0] ? user : "0");
}

bool plan_change_user(struct arena *arena, struct plan *plan, const struct facts *facts,
                      const struct image_facts *accounts, const char *user, cordon_error **error)
{
    struct planner planner = {arena, plan->policy, facts, plan, .error = error};
    if (!take_account(&planner, accounts, user))
        return false;
    plan_change_account_variables(&planner);
    return true;
}

bool plan_image_directory(struct planner *planner)
{
    const struct policy *policy = planner->policy;
    const char *own = planner->facts->image.config.directory;
    if (!policy->image_directory && !(policy->is_container && policy->view == WORKSPACE_ABSENT))
        return false;
    const char *base = path_join(planner->arena, "/", own ? own : ".");
    planner->plan->root.directory = own && policy->writable_root ? base : NULL;
    planner->plan->directory = path_join(planner->arena, base, policy->image_directory ? policy->image_directory : ".");
    return true;
}

/* An engine finds an image's volumes by itself, and a writable root needs none. */
void plan_image_volumes(struct planner *planner)
{
    if (!planner->plan->root.layers.count || planner->policy->writable_root)
        return;
    list_each (volume, &planner->facts->image.config.volumes) {
        const char *target = path_join(planner->arena, "/", *volume);
        if (!mount_is_reserved(target) && !mount_covering(&planner->plan->mounts, target))
            mount_add(planner,
                      (struct mount){MOUNT_SCRATCH, target, .is_folder = true, .writable = true,
                                     .size = planner->policy->limits.tmp_size, .reason = "the image's volume"});
    }
}

/* Under an engine, cordon-init starts with the image's variables and does the same. */
void plan_image_variables(struct planner *planner)
{
    struct plan *plan = planner->plan;
    plan->inherits_environment = planner->policy->image && !plan->root.layers.count;
    if (!plan->root.layers.count)
        return;
    if (!variables_get(&plan->env, "PATH"))
        plan_default_variable(planner, "PATH=" IMAGE_PATH);
    struct strings *own = &plan->env;
    struct strings taken = {0};
    list_each (variable, &planner->facts->image.config.env) {
        size_t length = strcspn(*variable, "=");
        const char *name = arena_copy_bytes(planner->arena, *variable, length);
        if (length && (*variable)[length] && (!variables_get(own, name) || strings_contain(&plan->image_wins, name)))
            list_add(planner->arena, &taken, *variable);
    }
    list_each (variable, &taken)
        variables_assign(planner->arena, own, *variable);
}
