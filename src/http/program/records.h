/*
 * What the server keeps across restarts: one JSON object a file, at KIND/ID.json in its state. Each call goes to the
 * disk, so it belongs in a job or in the start-up. All are safe from any thread.
 */
#pragma once

#include "base/json.h"

#define RECORD_VERSION 1
#define RECORD_LIMIT ((size_t)16 << 20)

/* Adds "version" to the object. After a crash the old record is there, or the new. id is of letters, digits, - and _.
 */
bool record_save(const char *kind, const char *id, json_object *record, cordon_error **error);
/* Succeeds if there is none. */
bool record_remove(const char *kind, const char *id, cordon_error **error);
/*
 * Visits the records of a kind, in order of id; the record is borrowed. One that is damaged, or that a later cordon
 * wrote, fails the call, since whoever went on would take its files for leftovers.
 */
bool records_each(const char *kind, bool (*visit)(const char *id, json_object *record, cordon_error **error),
                  cordon_error **error);
/* Adds the strings of an array, as json_put_strings wrote them. */
void record_strings(struct arena *arena, json_object *record, const char *key, struct strings *list);
