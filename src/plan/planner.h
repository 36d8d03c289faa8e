/* The steps of plan_make, in the order that it takes them. None of them looks at the disk. */
#pragma once

#include "plan/plan.h"

#define INSIDE_GIT_CONFIG INSIDE_FOLDER "/gitconfig"
#define PRIVATE_REASON "--private"
#define AUTORUN_REASON "the host runs it unasked"

struct planner {
    struct arena *arena;
    const struct policy *policy;
    const struct facts *facts;
    struct plan *plan;
    cordon_error **error;

    struct strings pins;          /* folders, inside, that must not be renamed */
    const char *cargo_home;       /* set if cargo's cache appears where the caller's is */
    const char *user_name, *home; /* of the command, inside */
    bool has_git_config, has_apt_config;
    bool git_is_opened, git_is_watched, paths_are_watched;
};

/* The root file system, and whom commands run as. */
bool plan_image(struct planner *planner);
/* False if the working directory is not one of the image's. */
bool plan_image_directory(struct planner *planner);
void plan_image_volumes(struct planner *planner);
/* After every default: adds the image's variables. */
void plan_image_variables(struct planner *planner);
/* For one command, on a copy of a plan. */
void plan_change_account_variables(struct planner *planner);
/* What is shown: system folders, scratch space, the workspace, --read and --write. */
bool plan_views(struct planner *planner);
/* Whether the workspace is shown whole. If not, the next two go before and after the listed paths. */
bool plan_shows_workspace(const struct planner *planner);
void plan_withhold_workspace(struct planner *planner);
void plan_place_directory(struct planner *planner);
/* After everything else that is shown. */
void plan_aliases(struct planner *planner);
void plan_devices(struct planner *planner);
/* The files that cordon writes itself. */
void plan_files(struct planner *planner);
bool plan_ssh(struct planner *planner);
void plan_cpu_list(struct planner *planner);
void plan_mirror_files(struct planner *planner);
/* A variable or a config file, with the mirrors' CA files named as they are inside. */
const char *plan_move_certificates(struct planner *planner, const char *text);
/* The files that version managers look for in HOME. */
void plan_toolchain_files(struct planner *planner);
/* Hides and protects paths among those that are shown. */
bool plan_restrictions(struct planner *planner);
/* After the restrictions, which hide the rest of cordon's state. */
void plan_cache_mount(struct planner *planner);
void plan_private_paths(struct planner *planner);
/* After everything else that goes into HOME. */
void plan_home(struct planner *planner);
void plan_cache_variables(struct planner *planner);
/* Pins folders against renaming, adds the parent folders of mount points, and sorts the mounts. */
void plan_finish_mounts(struct planner *planner);
void plan_environment(struct planner *planner);
/* Sets "NAME=VALUE", unless the image sets that name. */
void plan_default_variable(struct planner *planner, const char *assignment);
/* Sets the toolchains' variables, once the mounts are known. */
void plan_toolchain_variables(struct planner *planner);
void plan_sizing_variables(struct planner *planner);
void plan_host_environment(struct planner *planner);
bool plan_guarantees(struct planner *planner);
bool plan_host_guarantees(struct planner *planner);
/* Puts the stage in the workspace's place, so that no mount lets the command write the real workspace. */
bool plan_stage(struct planner *planner);
/* The mounts of cordon-wasm, and the folders that the module can open. */
bool plan_wasm(struct planner *planner);

/* Whether the backend fills this path itself. */
bool mount_is_reserved(const char *target);
/* The mount that decides what is at a path inside, or NULL. It is valid until a mount is added. */
struct mount *mount_covering(const struct mounts *mounts, const char *target);
/* The same, but it ignores a mount whose target is the path itself. */
struct mount *mount_above(const struct mounts *mounts, const char *target);
/* The host's path that a bind shows at a target within it. */
const char *mount_source_at(struct arena *arena, const struct mount *mount, const char *target);
/* Whether it shows a part of the host. */
bool mount_shows_host(const struct mount *mount);
/* Replaces the mount that has the same target, if there is one. */
void mount_add(struct planner *planner, struct mount mount);
/* Where a path of the host appears inside, if it appears. */
const char *inside_path(const struct planner *planner, const char *path);
