/*
 * The names of sandboxes. In a private folder, NAME.socket reaches the keeper, and NAME.json describes the sandbox once
 * it is ready. A name is taken while NAME.json is locked, so it is free again the moment that its keeper dies.
 * Files are made and removed only under a lock on the folder.
 */
#pragma once

#include "base/arena.h"
#include "base/json.h"

#define NAME_LIMIT 64

struct name {
    const char *text;
    int folder;
    int record; /* the keeper's own, locked; else -1 */
};

#define NO_NAME ((struct name){.folder = -1, .record = -1})

/* Checks the text, which must outlast the name, and opens the folder. */
bool name_open(struct name *name, const char *text, cordon_error **error);
void name_close(struct name *name);

#define auto_name __attribute__((cleanup(name_close)))

/* Takes the name, and returns a listening socket; or -1. */
int name_claim(struct name *name, cordon_error **error);
/* Removes its files. Does nothing unless the name was claimed. */
void name_release(struct name *name);
/* The record then has the state "paused". A newline at its end says so, since readers see one byte come or go whole. */
void name_mark_paused(const struct name *name, bool is_paused);
bool name_is_taken(const struct name *name);
/* These two fail with CAUSE_NO_KEEPER if no keeper has the name. */
/* The record of a live sandbox; an empty object while it starts; or NULL. */
json_object *name_describe(const struct name *name, cordon_error **error);
/* A connection to a keeper of this user's; or -1. */
int name_connect(const struct name *name, cordon_error **error);

/* The names that have a record, live or not, in order. */
bool names_list(struct arena *arena, struct strings *names, cordon_error **error);
/* Removes the files of keepers that have died, and adds to the count. */
bool names_collect(size_t *removed, cordon_error **error);
