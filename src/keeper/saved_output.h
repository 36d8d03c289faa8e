/*
 * The output of a named sandbox's detached commands, kept after its end beside its log. The file is the payload of a
 * frame: a version, and then for each piece the process id, its position, its stream and its bytes.
 */
#pragma once

#include "wire/frame.h"

/* For the keeper, once the sandbox has been shut down. The latest commands come first, as far as they fit. */
bool saved_output_write(cordon_sandbox *sandbox, const char *name, cordon_error **error);
/* Reads the pieces, which follow the version. */
bool saved_output_deliver(struct frame *saved, uint64_t id, cordon_cursor *cursor, cordon_output_callback *callback,
                          void *context, cordon_error **error);
