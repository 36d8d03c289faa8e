/* A stale answer cannot weaken a sandbox: every limit is read back from the container. */
#include "backend/docker/traits.h"

#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"

#include <inttypes.h>
#include <sys/stat.h>

#define CACHE_LIMIT ((size_t)64 << 10)
#define CACHE_SECONDS 3600

static const char *const cached_keys[] = {"MemoryLimit", "CpuCfsQuota",     "CPUShares",     "PidsLimit",
                                          "NCPU",        "SecurityOptions", "CgroupVersion", "Rootless"};

static const char *cache_path(struct arena *arena, const struct caller *caller)
{
    const char *folder = place_make_state(arena, caller, "docker", NULL);
    return folder ? path_join(arena, folder, "engine.json") : NULL;
}

/* Changes when the engine makes its socket anew or is upgraded, and every hour. */
static const char *identity(const struct engine *engine)
{
    struct stat status = {0};
    if (engine->route.socket)
        (void)stat(engine->route.socket, &status);
    return arena_format(engine->arena, "%s %s %u %ju %jd.%ld %jd", engine->address.url, engine->server, engine->version,
                        (uintmax_t)status.st_ino, (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec,
                        (intmax_t)(time(NULL) / CACHE_SECONDS));
}

static struct traits traits_of(const struct engine *engine, json_object *info)
{
    const char *cgroups = json_get_text(info, "CgroupVersion");
    int64_t cpu_count = json_get_number(info, "NCPU");
    struct traits traits = {
        .limits_memory = json_get_bool(info, "MemoryLimit"),
        .limits_cpus = json_get_bool(info, "CpuCfsQuota"),
        .shares_cpus = json_get_bool(info, "CPUShares"),
        .limits_pids = json_get_bool(info, "PidsLimit"),
        .is_rootless = json_get_bool(info, "Rootless"), /* Podman's own key */
        .is_podman = text_after(engine->server, "Libpod") != NULL,
        .has_unified_cgroups = cgroups && text_equal(cgroups, "2"),
        .cpu_count = cpu_count > 0 && cpu_count < INT_MAX ? (unsigned)cpu_count : 1,
    };
    /* Podman looks for the CPU controller's files of cgroup v1, and so denies limits that it can apply. */
    if (traits.is_podman && traits.has_unified_cgroups)
        traits.limits_cpus = traits.shares_cpus = true;
    json_object *options = json_get(info, "SecurityOptions");
    for (size_t i = 0; i < json_length(options); i++) {
        const char *option = json_object_get_string(json_object_array_get_idx(options, i));
        traits.is_rootless |= option && text_after(option, "name=rootless");
    }
    return traits;
}

static void save_cache(const char *path, const char *engine, json_object *info)
{
    bool failed = false;
    auto_json json_object *cached = json_object_new_object();
    json_put_text(&failed, cached, "engine", engine);
    for (size_t i = 0; i < COUNT_OF(cached_keys); i++)
        if (json_get(info, cached_keys[i]))
            json_put(&failed, cached, cached_keys[i], json_object_get(json_get(info, cached_keys[i])));
    const char *text = failed ? NULL : json_text(cached);
    if (text)
        file_replace(AT_FDCWD, path, text, strlen(text), 0600);
}

bool traits_learn(struct engine *engine, struct traits *traits, cordon_error **error)
{
    const char *path = cache_path(engine->arena, engine->address.caller);
    const char *current = identity(engine);
    auto_buffer struct buffer content = BUFFER_UP_TO(CACHE_LIMIT);
    auto_json json_object *cached =
        path && file_read(AT_FDCWD, path, &content) ? json_parse(buffer_text(&content), content.length) : NULL;
    const char *known = json_get_text(cached, "engine");
    if (known && text_equal(known, current)) {
        *traits = traits_of(engine, cached);
        return true;
    }

    auto_call struct call info = {.purpose = "ask what the engine can do", .method = "GET", .path = "/info"};
    if (!engine_call(engine, &info, error) || !call_succeeded(&info, error))
        return false;
    if (!json_object_is_type(info.reply, json_type_object))
        return fail(error, ERROR_PROTOCOL, "the engine at %s does not describe itself in JSON", engine->address.url);
    *traits = traits_of(engine, info.reply);
    if (path)
        save_cache(path, current, info.reply);
    return true;
}

void traits_forget(const struct engine *engine)
{
    const char *path = cache_path(engine->arena, engine->address.caller);
    if (path)
        unlink(path);
}
