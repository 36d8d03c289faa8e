#include "backend/docker/spec.h"

#include "wire/messages.h"

#include <inttypes.h>

#define DEFAULT_SHARES 1024

/* What installing packages and changing user take; and two for cordon-init alone, which keeps them from commands. */
static const char *const root_capabilities[] = {
    "CHOWN",  "DAC_OVERRIDE",     "FOWNER",  "FSETID",     "KILL", "SETGID",
    "SETUID", "NET_BIND_SERVICE", "SETPCAP", "SYS_PTRACE", NULL,
};

/* The mode and owner of an entry of /proc are the whole machine's, and the host's root can change them. */
static const char shared_proc_entries[] =
    "buddyinfo cgroups cmdline config.gz consoles cpuinfo crypto devices diskstats dma driver dynamic_debug "
    "execdomains fb filesystems interrupts iomem ioports kallsyms key-users kmsg kpagecgroup kpagecount kpageflags "
    "loadavg locks mdstat meminfo misc modules mtrr pagetypeinfo partitions pressure schedstat slabinfo softirqs stat "
    "swaps sysvipc tty uptime version vmallocinfo vmstat zoneinfo";

struct limits spec_limits(const struct spec *spec)
{
    const struct traits *traits = spec->traits;
    struct limits limits = spec->plan->limits;
    uint64_t most_millicpus = traits->limits_cpus ? (uint64_t)traits->cpu_count * 1000 : 0;
    limits.millicpus = limits.millicpus < most_millicpus ? limits.millicpus : most_millicpus;
    limits.memory = traits->limits_memory ? limits.memory : 0;
    limits.pids = traits->limits_pids ? limits.pids : 0;
    /* If it were sent explicitly, the default would become a weight below the default on version 2 of cgroups. */
    if (!traits->shares_cpus || limits.cpu_shares == DEFAULT_SHARES)
        limits.cpu_shares = 0;
    return limits;
}

static void put_limits(bool *failed, json_object *host, const struct limits *limits)
{
    const struct {
        const char *key;
        uint64_t value;
    } fields[] = {
        {"Memory", limits->memory},        {"MemorySwap", limits->memory}, {"NanoCpus", limits->millicpus * 1000000},
        {"CpuShares", limits->cpu_shares}, {"PidsLimit", limits->pids},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (fields[i].value)
            json_put_number(failed, host, fields[i].key, (int64_t)fields[i].value);
}

/* An anonymous volume is removed with its container. */
static void put_overlay(bool *failed, struct arena *arena, json_object *volume, const struct mount *mount)
{
    json_put_text(failed, volume, "Type", "volume");
    json_put_text(failed, volume, "Target", mount->target);
    json_object *options = json_put_object(failed, volume, "VolumeOptions");
    json_put_bool(failed, options, "NoCopy", true);
    json_object *driver = json_put_object(failed, options, "DriverConfig");
    json_put_text(failed, driver, "Name", "local");
    json_object *overlay = json_put_object(failed, driver, "Options");
    json_put_text(failed, overlay, "type", "overlay");
    json_put_text(failed, overlay, "device", "overlay");
    json_put_text(failed, overlay, "o",
                  arena_format(arena, "nosuid,nodev,userxattr,index=off,lowerdir=%s,upperdir=%s,workdir=%s",
                               mount->source, mount->upper, mount->work));
}

static void put_mounts(bool *failed, struct arena *arena, json_object *host, const struct spec *spec)
{
    json_object *binds = json_put_array(failed, host, "Mounts");
    json_object *scratch = json_put_object(failed, host, "Tmpfs");
    /* Podman takes no ids, and would fill a tmpfs with what lay beneath it. */
    const char *owner = spec->traits->is_podman
                            ? "U,notmpcopyup"
                            : arena_format(arena, "uid=%u,gid=%u", spec->plan->uid, spec->plan->gid);
    list_each (mount, &spec->layout->mounts) {
        if (mount->kind == MOUNT_SCRATCH) {
            json_put_text(failed, scratch, mount->target,
                          arena_format(arena, "rw,exec,nosuid,nodev,size=%" PRIu64 ",mode=%o,%s", mount->size,
                                       scratch_mode(spec->plan, mount), owner));
            continue;
        }
        json_object *bind = json_put_object(failed, binds, NULL);
        if (mount->upper) {
            put_overlay(failed, arena, bind, mount);
            continue;
        }
        json_put_text(failed, bind, "Type", "bind");
        json_put_text(failed, bind, "Source", mount->source);
        json_put_text(failed, bind, "Target", mount->target);
        json_put_bool(failed, bind, "ReadOnly", !mount->writable);
        /* The layout has a bind for each known submount. In a user namespace, the kernel lets none be left out. */
        if (!mount->writable && !spec->traits->is_rootless)
            json_put_bool(failed, json_put_object(failed, bind, "BindOptions"), "NonRecursive", true);
    }
}

static void put_devices(bool *failed, struct arena *arena, json_object *host, const struct spec *spec)
{
    json_object *devices = json_put_array(failed, host, "Devices");
    json_object *groups = json_put_array(failed, host, "GroupAdd");
    list_each (device, &spec->plan->devices) {
        json_object *entry = json_put_object(failed, devices, NULL);
        json_put_text(failed, entry, "PathOnHost", device->source);
        json_put_text(failed, entry, "PathInContainer", device->target);
        json_put_text(failed, entry, "CgroupPermissions", "rw");
        /* A rootless engine has no number for a group of the host. */
        if (device->group && !spec->traits->is_rootless)
            json_put_text(failed, groups, NULL, arena_format(arena, "%u", device->group));
    }
}

/* Every setting whose default an engine can be configured to change is sent explicitly. */
static void put_walls(bool *failed, json_object *host, const struct spec *spec)
{
    json_put_bool(failed, host, "AutoRemove", true);
    json_put_bool(failed, host, "ReadonlyRootfs", !spec->plan->root.is_writable);
    json_put_bool(failed, host, "Init", false);
    json_put_text(failed, host, "NetworkMode", "none");
    json_put_text(failed, host, "IpcMode", "private");
    json_put_text(failed, host, "UsernsMode", "host"); /* a remapped uid would not own the workspace */
    if (spec->traits->has_unified_cgroups)
        json_put_text(failed, host, "CgroupnsMode", "private");
    json_put_texts(failed, host, "CapDrop", (const char *const[]){"ALL", NULL});
    if (spec->plan->has_root_inside)
        json_put_texts(failed, host, "CapAdd", root_capabilities);
    /*
     * cordon-init installs its own filter before any command starts. An errno from the engine's would outrank that
     * filter's notifications, so no wall could be named, and would refuse harmless calls that the engine does not know.
     * It also sets no-new-privileges itself: Docker from snap cannot start a container that asks for it.
     */
    json_put_texts(failed, host, "SecurityOpt", (const char *const[]){"label=disable", "seccomp=unconfined", NULL});
    json_put_text(failed, json_put_object(failed, host, "LogConfig"), "Type", "none");
    json_put_text(failed, json_put_object(failed, host, "Sysctls"), "net.ipv4.ip_unprivileged_port_start", "0");
    /*
     * uid 0 owns the tmpfs of the last two paths. This list replaces the engine's own, so it repeats the engine's
     * paths.
     */
    if (spec->plan->uid == 0 || spec->plan->has_root_inside)
        json_put_texts(failed, host, "ReadonlyPaths",
                       (const char *const[]){"/proc/asound", "/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys",
                                             "/proc/sysrq-trigger", "/sys/fs/cgroup", "/dev", NULL});
    if (spec->plan->policy->runtime)
        json_put_text(failed, host, "Runtime", spec->plan->policy->runtime);
}

static void protect_proc(bool *failed, struct arena *arena, json_object *host)
{
    struct strings names = {0};
    strings_split(arena, &names, shared_proc_entries, " ");
    list_each (name, &names)
        json_put_text(failed, json_get(host, "ReadonlyPaths"), NULL, arena_format(arena, "/proc/%s", *name));
}

json_object *spec_to_json(struct arena *arena, const struct spec *spec)
{
    bool failed = false;
    auto_json json_object *root = json_object_new_object();
    json_put_text(&failed, root, "Image", spec->image);
    json_put_texts(&failed, root, "Entrypoint",
                   spec->holder ? (const char *const[]){INSIDE_INIT, INIT_MODE_STREAM, NULL}
                                : (const char *const[]){INSIDE_INIT, INIT_MODE_CONNECT, INSIDE_LINK_SOCKET, NULL});
    json_put_array(&failed, root, "Cmd");
    json_put_text(&failed, root, "WorkingDir", "/");
    /* With root inside, cordon-init gives each command its user. */
    json_put_text(&failed, root, "User",
                  spec->plan->has_root_inside ? "0:0" : arena_format(arena, "%u:%u", spec->plan->uid, spec->plan->gid));
    json_put_text(&failed, root, "Hostname", INSIDE_HOSTNAME);
    /* Disabling the network halves the start time under Docker, but leaves gVisor with no loopback interface. */
    json_put_bool(&failed, root, "NetworkDisabled", !spec->plan->policy->runtime);
    json_put_texts(&failed, json_put_object(&failed, root, "Healthcheck"), "Test", (const char *const[]){"NONE", NULL});

    json_object *labels = json_put_object(&failed, root, "Labels");
    json_put_text(&failed, labels, ID_LABEL, spec->id);
    for (size_t i = 0; i < OWNER_LABEL_COUNT; i++)
        json_put_text(&failed, labels, spec->owner.labels[i].name, spec->owner.labels[i].value);

    json_object *host = json_put_object(&failed, root, "HostConfig");
    struct limits limits = spec_limits(spec);
    put_walls(&failed, host, spec);
    if (spec->plan->has_root_inside && !spec->traits->is_rootless)
        protect_proc(&failed, arena, host);
    put_limits(&failed, host, &limits);
    put_mounts(&failed, arena, host, spec);
    put_devices(&failed, arena, host, spec);
    if (spec->holder) {
        json_put_texts(&failed, host, "VolumesFrom",
                       (const char *const[]){arena_format(arena, "%s:ro", spec->holder), NULL});
        /* With StdinOnce, the end of the attach stream is the end of cordon-init's stdin. */
        json_put_bool(&failed, root, "OpenStdin", true);
        json_put_bool(&failed, root, "StdinOnce", true);
    }
    return failed || arena->failed ? NULL : take(root);
}
