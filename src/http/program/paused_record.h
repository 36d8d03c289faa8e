/* What a paused guest needs to come back after a restart. */
#pragma once

#include "http/program/guest.h"

/* On the loop. NULL if memory runs out, which paused_record_save reports. */
json_object *paused_record_make(const struct guest *guest, const struct stored *files);
bool paused_record_save(const char *id, json_object *record, cordon_error **error);
bool paused_record_remove(const char *id, cordon_error **error);
/* Adds the recorded guests, at rest. */
bool paused_records_load(cordon_error **error);
