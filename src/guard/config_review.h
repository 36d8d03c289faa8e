/* Judges a git config by its content, when the command may have written it. Used only by the guard. */
#pragma once

#include "facts/git.h"
#include "guard/guard_entry.h"

/* The names of settings are lists for a message, or NULL. */
struct config_review {
    const char *running; /* new settings that name a program or another config file */
    const char *others;  /* added or removed, and not known to be harmless */
    bool is_malformed;
    const char *disabled; /* the content, with the running settings made into comments */
};

/* A missing config is empty. False, with errno, if it is no regular file, or cannot be read. */
bool config_read(const struct sighting *sighting, struct buffer *content);
/* Compares the content with the entry's trusted and seen ones. Pure. */
struct config_review config_review(struct arena *arena, const struct guard_entry *entry, const struct buffer *content);
/*
 * Puts the text in the config's place, and keeps the file that was there under the name in copy. Sets errno.
 * Until the deadline, it gives EAGAIN and does nothing if the config is no longer the one that was reviewed.
 */
bool config_replace(const struct sighting *sighting, const struct buffer *reviewed, const char *text, int64_t deadline,
                    char copy[NAME_MAX + 1]);
