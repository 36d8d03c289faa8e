#include "backend/docker/confirm.h"

#include "backend/docker/mount_table.h"
#include "backend/link_cgroup.h"
#include "base/path.h"
#include "base/text.h"
#include "wire/messages.h"

#define LARGEST_PAGE ((uint64_t)64 << 10)

static bool is_capped(const struct mounted *mounted, uint64_t size)
{
    return text_equal(mounted->type, "tmpfs") && mounted->size > 0 && mounted->size < size + LARGEST_PAGE;
}

/* A link in the image can move a mount, as when /var/tmp leads to /tmp. Then any tmpfs of the right size passes. */
static bool confirm_scratch(const struct mount_table *table, const struct mount *mount, cordon_error **error)
{
    const struct mounted *found = mount_table_find(table, mount->target);
    if (found && is_capped(found, mount->size))
        return true;
    list_each (other, table)
        if (!found && is_capped(other, mount->size) && other->size >= mount->size)
            return true;
    return fail_with_hint(error, ERROR_UNSUPPORTED,
                          "use an engine or a cluster that can cap a tmpfs, or pass --tmp-size 0",
                          "the size limit of %s was not applied", mount->target);
}

/*
 * Podman ignores a volume's driver options, and mounts an empty volume. The type alone proves nothing, since the
 * engine's own storage may lie on an overlay.
 */
static bool confirm_overlay(struct arena *arena, const struct mount_table *table, const struct mount *mount,
                            cordon_error **error)
{
    const char *upper = arena_format(arena, ",upperdir=%s,", mount->upper);
    if (!arena_check(arena, error))
        return false;
    list_each (mounted, table)
        if (text_equal(mounted->type, "overlay") && strstr(mounted->options, upper))
            return true;
    error_set(error, ERROR_UNSUPPORTED, "the engine did not mount the stage's overlay at %s", mount->target);
    error_hint(error, "use --backend native, or apply this stage first: a new one is kept as a copy");
    error_set_cause(error, CAUSE_NO_OVERLAY);
    return false;
}

/* Whether a mount is writable and not covered by a later one, although the layout asks for read-only there. */
static bool is_wrongly_writable(const struct mount_table *table, const struct spec *spec, const struct mounted *mounted)
{
    const struct layout *layout = spec->layout;
    bool is_root_meant = spec->plan->root.is_writable;
    const struct mount *deepest = NULL;
    list_each (mount, &layout->mounts)
        if (path_within(mounted->path, mount->target))
            deepest = mount;
    bool is_meant = deepest ? deepest->kind == MOUNT_SCRATCH || deepest->writable
                            : is_root_meant || !text_equal(mounted->path, "/");
    if (is_meant || !mounted->writable)
        return false;
    for (const struct mounted *later = mounted + 1; later < table->items + table->count; later++)
        if (path_within(mounted->path, later->path))
            return false;
    return true;
}

/* Uncovered, a pin would show its folder with nothing in it hidden. */
static bool confirm_pin(const struct mount_table *table, const char *pin, cordon_error **error)
{
    size_t count = 0;
    list_each (mounted, table)
        count += text_equal(mounted->path, pin);
    return count >= 2 || fail_with_hint(error, ERROR_UNSUPPORTED, "use --backend native",
                                        "the engine did not cover its mount at %s", pin);
}

bool confirm_mounts(struct arena *arena, struct link *link, const struct spec *spec, cordon_error **error)
{
    const struct layout *layout = spec->layout;
    auto_buffer struct buffer text = BUFFER_UP_TO(LINK_READ_LIMIT);
    if (!link_read_file(link, "/proc/self/mounts", &text, error)) {
        error_prefix(error, "cannot confirm the container's %zu mounts", layout->mounts.count);
        return false;
    }
    struct mount_table table = mount_table_parse(arena, buffer_text(&text));
    if (!arena_check(arena, error))
        return false;
    list_each (mount, &layout->mounts)
        if (mount->kind == MOUNT_SCRATCH && mount->size && !confirm_scratch(&table, mount, error))
            return false;
    list_each (mount, &layout->mounts)
        if (mount->upper && !confirm_overlay(arena, &table, mount, error))
            return false;
    list_each (pin, &layout->pins)
        if (!confirm_pin(&table, *pin, error))
            return false;
    list_each (mounted, &table)
        if (is_wrongly_writable(&table, spec, mounted))
            return fail_with_hint(error, ERROR_UNSUPPORTED, "use an engine or a cluster that honours read-only mounts",
                                  "the container's runtime left %s writable", mounted->path);
    return true;
}

bool confirm_container(struct arena *arena, struct link *link, const struct spec *spec, cordon_error **error)
{
    struct cgroup_files files = link_cgroup(link, spec->traits->has_unified_cgroups ? 2 : 1);
    struct limits limits = spec_limits(spec);
    return confirm_mounts(arena, link, spec, error) &&
           cgroup_confirm(&files, &limits, limits.memory && link_machine_has_swap(link), error);
}
