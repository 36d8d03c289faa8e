/* The mirror settings that come with @packages: config files, and copies of the CA files that they name. */
#include "base/path.h"
#include "base/text.h"
#include "plan/apt_sources.h"
#include "plan/planner.h"

#define INSIDE_CONFIG INSIDE_HOME "/.config"
#define INSIDE_CERTIFICATES INSIDE_FOLDER "/mirrors/certificates"

static void add_unless_shown(struct planner *planner, const char *target, const char *content)
{
    if (!mount_shows_host(mount_covering(&planner->plan->mounts, target)))
        mount_add(planner, (struct mount){MOUNT_FILE, target, .content = content, .reason = "saved by cordon setup"});
}

/* In a writable root, a mount on the image's own bundle would keep its packages from updating that. */
const char *plan_move_certificates(struct planner *planner, const char *text)
{
    if (!planner->policy->writable_root)
        return text;
    list_each (copy, &planner->facts->certificates) {
        const char *done = "";
        for (const char *found; (found = strstr(text, copy->path)); text = found + strlen(copy->path)) {
            bool is_whole =
                found > text && strchr("= \t\"'", found[-1]) && strchr(" \t\r\n\"'", found[strlen(copy->path)]);
            done = arena_format(planner->arena, "%s%.*s%s%s", done, (int)(found - text), text,
                                is_whole ? INSIDE_CERTIFICATES : "", copy->path);
        }
        text = arena_format(planner->arena, "%s%s", done, text);
    }
    return text;
}

/*
 * apt's own folders work in a writable root. With one id it cannot become _apt to download, and in a pod its chmod
 * would fail once it had. NULL if nothing is needed.
 */
static const char *apt_config(struct planner *planner)
{
    const struct plan *plan = planner->plan;
    bool has_one_id = plan->root.layers.count && plan->id_map.kind == ID_MAP_SINGLE;
    const char *config = has_one_id || planner->facts->features.lacks_ptrace ? "APT::Sandbox::User \"root\";\n" : "";
    if (plan->intercepts)
        config = arena_format(planner->arena, "%sAcquire::https::CaInfo \"" INSIDE_CA_BUNDLE "\";\n", config);
    return config[0] ? config : NULL;
}

static void plan_apt(struct planner *planner)
{
    const struct facts *facts = planner->facts;
    const char *config = apt_config(planner);
    planner->has_apt_config = config != NULL;
    if (config)
        mount_add(planner, (struct mount){MOUNT_FILE, APT_CONFIG, .content = config, .reason = "written by cordon"});
    list_each (file, &facts->image_apt_sources) {
        const char *content =
            apt_sources_redirect(planner->arena, &planner->policy->network, file->content, facts->host_apt_sources);
        if (content)
            mount_add(planner,
                      (struct mount){MOUNT_FILE, file->path, .content = content, .reason = "the host's apt mirror"});
    }
}

void plan_mirror_files(struct planner *planner)
{
    bool writable_root = planner->policy->writable_root;
    list_each (file, &planner->policy->mirrors.files) {
        if (writable_root && (text_equal(file->target, APT_CONFIG) || path_within(file->target, INSIDE_HOME)))
            continue;
        /* The folders above a mount in HOME are read-only, and other programs write in this one. */
        if (path_within(file->target, INSIDE_CONFIG))
            mount_add(planner, (struct mount){MOUNT_SCRATCH, INSIDE_CONFIG, .is_folder = true, .writable = true,
                                              .size = planner->policy->limits.tmp_size, .reason = "scratch space"});
        add_unless_shown(planner, file->target, plan_move_certificates(planner, file->content));
    }
    list_each (copy, &planner->facts->certificates)
        add_unless_shown(planner,
                         arena_format(planner->arena, "%s%s", writable_root ? INSIDE_CERTIFICATES : "", copy->path),
                         copy->content);
    if (writable_root)
        plan_apt(planner);
}
