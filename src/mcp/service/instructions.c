/* What the sandbox allows, described for the model so that it need not learn each limit from a failure. */
#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "mcp/service/service.h"
#include "sandbox/long_lived.h"

/* Clients cut long descriptions short. */
#define LISTED_LIMIT 12

static const char *list_words(struct arena *arena, json_object *list)
{
    const char *text = "";
    size_t count = json_length(list);
    for (size_t i = 0; i < count && i < LISTED_LIMIT; i++)
        text = arena_format(arena, "%s%s%s", text, i ? ", " : "",
                            json_object_get_string(json_object_array_get_idx(list, i)));
    return count > LISTED_LIMIT ? arena_format(arena, "%s and %zu more", text, count - LISTED_LIMIT) : text;
}

static bool is_writable(json_object *mounts, const char *path)
{
    bool writable = false;
    for (size_t i = 0; i < json_length(mounts); i++) {
        json_object *mount = json_object_array_get_idx(mounts, i);
        if (path_within(path, json_get_text(mount, "target")))
            writable = json_get_bool(mount, "writable");
    }
    return writable;
}

static const char *describe_files(struct service *service)
{
    if (!service->workspace)
        return "There is no workspace.";
    const char *access = service->stage ? "is writable, but changes are held in a stage until your user applies them"
                         : service->is_workspace_writable ? "is writable"
                                                          : "is read-only";
    const char *copy = "";
    if (sandbox_of(service->sandbox)->facts->features.is_remote)
        copy =
            service->is_workspace_writable && !service->stage
                ? " It is a copy on another machine: your user's later edits do not reach it, and your changes reach "
                  "them only when this server ends."
                : " It is a copy on another machine: your user's later edits do not reach it.";
    return arena_format(&service->arena, "The workspace, %s, %s.%s", service->workspace, access, copy);
}

static const char *describe_network(struct service *service, json_object *network)
{
    struct arena *arena = &service->arena;
    if (!service->has_network)
        return "No outside host can be reached.";
    const char *text =
        arena_format(arena, "Only these hosts can be reached: %s", list_words(arena, json_get(network, "allow")));
    json_object *denied = json_get(network, "deny");
    return json_length(denied) ? arena_format(arena, "%s; but not %s.", text, list_words(arena, denied))
                               : arena_format(arena, "%s.", text);
}

static const char *describe_limits(struct service *service, json_object *limits)
{
    char time[UNITS_TEXT_SIZE];
    char size[UNITS_TEXT_SIZE];
    int64_t timeout = json_get_number(limits, "timeout_ms") * MILLISECOND;
    int64_t memory = json_get_number(limits, "memory_bytes");
    return arena_format(&service->arena, "Time limit for each call of run: %s. Memory limit for all together: %s.",
                        timeout ? units_format_time(time, timeout) : "none",
                        memory ? units_format_size(size, (uint64_t)memory) : "none");
}

const char *service_describe_policy(struct service *service)
{
    json_object *network = json_get(service->plan, "network");
    json_object *limits = json_get(service->plan, "limits");
    bool is_on_host = text_equal(json_get_text(network, "mode"), "host");
    const char *directory = cordon_sandbox_directory(service->sandbox);
    service->workspace = json_get_text(service->plan, "workspace");
    service->is_workspace_writable =
        service->workspace &&
        (is_on_host || service->stage || is_writable(json_get(service->plan, "mounts"), service->workspace));
    service->has_network = is_on_host || json_length(json_get(network, "allow")) > 0;
    service->timeout = (double)json_get_number(limits, "timeout_ms") / 1000;

    if (is_on_host)
        return arena_format(&service->arena,
                            "There is NO sandbox: commands run on your user's machine, with their files and network. "
                            "They start in %s. %s",
                            directory, describe_limits(service, limits));
    return arena_format(&service->arena,
                        "Commands start in %s. %s /tmp and HOME are the sandbox's own, and writable. The system is "
                        "read-only, and your user's other files are hidden unless they granted them. %s %s No call can "
                        "change this: when a result names a flag that the task needs, " ASK_USER " it.",
                        directory, describe_files(service), describe_network(service, network),
                        describe_limits(service, limits));
}
