/* Turns a plan's mounts into the steps that cordon-init carries out, with /proc, /sys and /dev added. */
#pragma once

#include "plan/plan.h"
#include "wire/frame.h"

/* A part of /proc, /sys or /dev. */
struct kernel_step {
    enum step step;
    unsigned flags;
    const char *target, *text;
};

struct kernel_steps LIST_OF(struct kernel_step);

/* These add the count and the mounts of MESSAGE_WALLS: those that every sandbox has, and the plan's. */
struct kernel_steps steps_of_kernel(struct arena *arena);
void steps_add_kernel(struct frame *frame, const struct kernel_steps *steps);
/* Adds the part of MESSAGE_WALLS that describes an image. True if the monitor will have files to give back. */
bool steps_add_image(struct frame *frame, struct arena *arena, const struct plan *plan);
void steps_add(struct frame *frame, const struct plan *plan);
