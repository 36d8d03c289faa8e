/* The host's own system folders, which are the root file system when no image is named. */
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "facts/facts.h"
#include "wire/messages.h"

#include <fcntl.h>
#include <sys/stat.h>

#define CA_FILE_LIMIT ((size_t)1 << 20)
#define CERTIFICATE_START "-----BEGIN CERTIFICATE-----"
#define CERTIFICATE_END "-----END CERTIFICATE-----"
#define SSH_INCLUDES "/etc/ssh/ssh_config.d"
#define SSH_INCLUDE_LIMIT 64

static const char *const system_folders[] = {"usr", "etc", "opt", "bin", "sbin", "lib", "lib32", "lib64", "libx32"};

/* What some distributions keep outside the system folders. A table, since a link in /etc may lead anywhere. */
static const char *const etc_links[] = {
    "localtime", "nsswitch.conf", "os-release", "static", "ssl/certs", "ssl/ca-bundle.pem", "sgml/catalog",
};

static const char *const etc_files[ETC_FILE_COUNT] = {
    [ETC_PASSWD] = "passwd",      [ETC_GROUP] = "group",       [ETC_HOSTS] = "hosts",
    [ETC_RESOLV] = "resolv.conf", [ETC_HOSTNAME] = "hostname", [ETC_PROFILE] = "profile",
};

/* Service accounts have homes such as /usr/sbin, which belong to root and hold nothing private. */
static void find_home_in_system(struct arena *arena, const struct caller *caller, struct facts *facts)
{
    const char *home = place_home(arena, caller);
    list_each (folder, &facts->system) {
        const char *rest = home ? path_below(home, folder->path) : NULL;
        struct stat status;
        if (rest && rest[0] && lstat(home, &status) == 0 && S_ISDIR(status.st_mode) &&
            (status.st_uid != 0 || text_equal(folder->name, "/opt")))
            facts->home_in_system = locate(arena, folder->path, rest).path;
    }
}

/* In a user namespace root's files belong to nobody, and ssh refuses to include a file that another user owns. */
static void read_ssh_includes(struct arena *arena, struct copies *copies)
{
    auto_dir DIR *dir = opendir(SSH_INCLUDES);
    for (const struct dirent *entry; dir && copies->count < SSH_INCLUDE_LIMIT && (entry = readdir(dir));) {
        if (!text_ends_with(entry->d_name, ".conf"))
            continue;
        struct location file = locate(arena, SSH_INCLUDES, entry->d_name);
        auto_buffer struct buffer content = BUFFER_UP_TO(LINK_FILE_LIMIT);
        struct stat status;
        if (file.kind == LOCATION_FILE && stat(file.path, &status) == 0 && (status.st_mode & S_IROTH) &&
            file_read(AT_FDCWD, file.path, &content))
            list_add(arena, copies, (struct copied_file){file.path, arena_copy(arena, buffer_text(&content))});
    }
}

void facts_gather_system(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    for (size_t i = 0; i < ETC_FILE_COUNT; i++) {
        const char *path = path_join(arena, "/etc", etc_files[i]);
        struct location in_image = {LOCATION_FILE, .name = path, .path = path, .folder = "/etc"};
        facts->etc_files[i] = policy->image ? in_image : locate(arena, "/etc", path);
    }
    if (policy->image)
        return;

    for (size_t i = 0; i < COUNT_OF(system_folders); i++) {
        struct location folder = locate(arena, facts->system.count ? facts->system.items[0].path : "/",
                                        path_join(arena, "/", system_folders[i]));
        if (folder.kind == LOCATION_FOLDER)
            list_add(arena, &facts->system, folder);
    }
    find_home_in_system(arena, &policy->caller, facts);
    for (size_t i = 0; i < COUNT_OF(etc_links); i++) {
        struct location linked = locate(arena, "/etc", etc_links[i]);
        if (linked.links.count && (linked.kind == LOCATION_FILE || linked.kind == LOCATION_FOLDER))
            list_add(arena, &facts->linked, linked);
    }

    if (facts->features.has_user_namespace)
        read_ssh_includes(arena, &facts->copies);
}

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
