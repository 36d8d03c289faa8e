/* The mirror settings that come with @packages: config files, and copies of the CA files that they name. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

#define CA_FILE_LIMIT ((size_t)1 << 20)
#define CERTIFICATE_START "-----BEGIN CERTIFICATE-----"
#define CERTIFICATE_END "-----END CERTIFICATE-----"

static bool is_in_system(const struct facts *facts, const char *path)
{
    list_each (folder, &facts->system)
        if (path_within(path, folder->path))
            return true;
    return false;
}

/* Only certificates are copied, since a PEM file may hold a private key too. */
void facts_gather_mirrors(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    list_each (path, &policy->mirrors.certificates) {
        auto_buffer struct buffer content = BUFFER_UP_TO(CA_FILE_LIMIT);
        auto_buffer struct buffer kept = BUFFER_UP_TO(CA_FILE_LIMIT);
        if (is_in_system(facts, *path) || !file_read(AT_FDCWD, *path, &content))
            continue;
        for (const char *at = buffer_text(&content); at && (at = strstr(at, CERTIFICATE_START));) {
            const char *end = strstr(at + strlen(CERTIFICATE_START), "-----");
            if (end && text_after(end, CERTIFICATE_END))
                buffer_format(&kept, "%.*s" CERTIFICATE_END "\n", (int)(end - at), at);
            at = end;
        }
        if (kept.length && !kept.failed)
            list_add(arena, &facts->certificates, (struct copied_file){*path, arena_copy(arena, buffer_text(&kept))});
    }
}

static void add_unless_shown(struct planner *planner, const char *target, const char *content)
{
    if (!mount_shows_host(mount_covering(&planner->plan->mounts, target)))
        mount_add(planner, (struct mount){MOUNT_FILE, target, .content = content, .reason = "saved by cordon setup"});
}

void plan_mirror_files(struct planner *planner)
{
    list_each (file, &planner->policy->mirrors.files)
        add_unless_shown(planner, file->target, file->content);
    list_each (copy, &planner->facts->certificates)
        add_unless_shown(planner, copy->path, copy->content);
}
