/* The store of images, as a sandbox uses it. Whatever needs libcurl, libarchive or a hash runs in cordon-image. */
#pragma once

#include "base/id_map.h"
#include "base/log.h"
#include "facts/image.h"
#include "policy/policy.h"

/* While an image is held, nothing removes its layers. All of its text lies in the arena. */
struct held_image {
    const char *id;        /* "sha256:...", the digest of its configuration */
    struct strings layers; /* absolute folders, lowest first */
    struct image_config config;
    int hold;
    const char *record; /* the name of its record in the store */
};

#define NO_HELD_IMAGE ((struct held_image){.hold = -1})

/* Whether `cordon image` or `cordon snapshot` stored this name, as opposed to a run that fetched it. */
bool image_is_own(const struct caller *caller, const char *name);
/*
 * Holds policy->image: from the store, else the local engine's copy, else a pull, as policy->pull says. A hit starts
 * no process and loads no library. image_release is safe after a failure.
 */
bool image_hold(struct held_image *image, struct arena *arena, const struct policy *policy, const struct id_map *map,
                const struct log *log, int cancel_fd, cordon_error **error);
void image_release(struct held_image *image);

/* A sandbox's private layer. */
struct upper {
    const char *folder; /* mode 0700; holds upper/ and work/, which belong to root inside. NULL if there is none. */
    int lock;
};

#define NO_UPPER ((struct upper){.lock = -1})

/* id is the sandbox's. map is the caller's, here and in image_hold. */
bool image_upper_make(struct upper *upper, struct arena *arena, const struct caller *caller, const struct id_map *map,
                      const char *id, cordon_error **error);
/* Does nothing if there is no folder. gc removes whatever this cannot. */
void image_upper_remove(struct upper *upper);

/*
 * Stores base with the upper folder on top, under name. upper may be NULL. With may_move, the folder is renamed, and
 * renamed back after a failure; otherwise it is copied. Its sandbox is paused. image_upper_remove follows either way.
 */
bool image_commit(const struct held_image *base, struct upper *upper, bool may_move, const char *name,
                  const struct caller *caller, const struct log *log, cordon_error **error);
/* source is a folder, an archive, or "docker:REF". */
bool image_import(const struct caller *caller, const char *source, const char *name, const struct log *log,
                  cordon_error **error);
/* Whether an image can be stored under this name. */
bool image_check_name(const char *name, cordon_error **error);
/* Removes dead upper folders, unfinished work, and layers that no image names or holds. Adds to *removed. */
bool image_collect(const struct caller *caller, size_t *removed, cordon_error **error);
