#include "report/package_hints.h"

#include "base/path.h"
#include "plan/plan.h"

#include <string.h>

/* The variables that images often point at a folder of their own, each with a word of its tool's errors. */
static const struct {
    const char *word, *variable;
} caches[] = {
    {"cargo", "CARGO_HOME"},        {"gem", "GEM_HOME"},  {"bundle", "GEM_HOME"},
    {"gradle", "GRADLE_USER_HOME"}, {"deno", "DENO_DIR"}, {"npm", "npm_config_cache"},
};

bool hint_apt(struct report *report, const char *errors)
{
    const struct policy *policy = report->policy;
    bool is_locked_out = strstr(errors, "/var/lib/dpkg/lock") != NULL;
    if (policy->writable_root) {
        if (report->plan->uid == 0 || !(is_locked_out || strstr(errors, "/var/lib/apt/lists")))
            return false;
        log_notice(report->log, "apt needs root inside; add --user root");
    } else if (policy->image && (is_locked_out || strstr(errors, "/var/lib/apt/lists")))
        report_suggest(report, "installing system packages needs a writable root; add --writable-root --user root");
    else if (is_locked_out)
        report_suggest(report, "apt-get download, and then dpkg -x, unpacks a package here; "
                               "installing it needs a writable root, which --policy container --image REF gives");
    else if (strstr(errors, "/var/lib/apt/lists") && report->policy->has_packages)
        report_suggest(report,
                       "apt's own folders cannot be written in the sandbox; 'cordon setup apt' gives it others");
    else if (strstr(errors, "/var/lib/apt/lists"))
        report_suggest(report, "apt's own folders cannot be written in the sandbox; after 'cordon setup apt', "
                               "--allow @packages gives it others");
    else
        return false;
    return true;
}

void hint_image_cache(struct report *report, const char *errors)
{
    if (!report->policy->image || report->policy->writable_root || report->policy->access != WORKSPACE_READ_WRITE ||
        !(strcasestr(errors, "Read-only file system") || strstr(errors, "Permission denied")))
        return;
    for (size_t i = 0; i < COUNT_OF(caches); i++) {
        const char *name = caches[i].variable;
        const char *folder = variables_get(&report->plan->env, name);
        if (!strstr(errors, arena_format(&report->arena, "/%s", caches[i].word)) ||
            (folder && !strings_contain(&report->plan->image_wins, name)))
            continue;
        report_suggest(report, "the image is read-only; if it sets %s, -e %s=%s moves that cache", name, name,
                       folder && path_within(folder, INSIDE_CACHE)
                           ? folder
                           : arena_format(&report->arena, INSIDE_CACHE "/%s", caches[i].word));
        return;
    }
}
