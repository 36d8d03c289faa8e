/* A template's start and ready commands. No memory is stored, so they run in each sandbox that starts from its files.
 */
#pragma once

#include "http/program/task.h"

#define READY_SECONDS 300

/* For task_start: it ends when the ready command has succeeded, and leaves the start command running. */
cordon_request *startup_request(const struct guest_template *template, bool shows_output);
/* guest_open, and then those commands. If they fail, the guest is ended, unless it resumes: its files would be out of
 * reach. */
struct guest *guest_start(const struct key *owner, const struct guest_spec *spec, guest_callback *on_open,
                          void *context);
