/* What a sandbox can start from: the operator's templates, and each key's own templates and snapshots. */
#pragma once

#include "base/text.h"
#include "http/program/guest.h"

#define DEFAULT_TAG "default"
#define TEMPLATE_ID_SIZE 21
/* Builds and snapshots for each key, tags for each of them, and bytes in a name or a tag. */
#define CATALOG_ENTRY_LIMIT 10000
#define CATALOG_TAG_LIMIT 64
#define CATALOG_NAME_LIMIT 200

struct stored;

/* One build or snapshot. Those of one name share template.id, and each lasts while it has a tag. */
struct catalog_entry {
    const char *owner;              /* a key's id, or NULL for the operator */
    struct guest_template template; /* alias is its name, which a snapshot need not have */
    struct stored *files;           /* held; NULL for the operator's */
    const char *build_id;           /* a UUID */
    const char *sandbox_id;         /* of a snapshot's source; NULL for a template */
    const char *created_at;         /* as RFC 3339 writes it */
    struct strings tags;
    TAILQ_ENTRY(catalog_entry) others;
    struct arena arena;
};

/* Oldest first within a name. An entry may go at the next turn of the loop. */
extern TAILQ_HEAD(catalog_list, catalog_entry) catalog;

/* A change shows at once. This is called when it is on disk or has failed, perhaps from within the call. */
typedef void catalog_callback(void *context, const cordon_error *error);

/* At the start, between stored_load and stored_sweep. */
bool catalog_load(cordon_error **error);
/* reference is a name or an id, then perhaps ":TAG" or ":BUILD_ID". NULL if the key sees no such thing. */
const struct catalog_entry *catalog_find(const struct key *key, const char *reference);
/* The same, but without a tag any of its entries will do. */
const struct catalog_entry *catalog_find_any(const struct key *key, const char *reference);
bool catalog_shows(const struct key *key, const struct catalog_entry *entry);

/*
 * Starts an entry in its own arena: sets owner, build_id, created_at, tags, and the template's id and alias.
 * reference is "NAME[:TAG]" or NULL, and more_tags may be NULL.
 */
bool catalog_draft(struct catalog_entry *draft, const struct key *key, const char *reference,
                   const struct strings *more_tags, cordon_error **error);
/* Copies a draft, holds its files, and takes its tags from the other entries of that name. */
void catalog_add(const struct catalog_entry *draft, catalog_callback *on_saved, void *context);
/* These refuse the operator's entries. The last two act on every entry with that template.id. */
void catalog_tag(const struct catalog_entry *entry, const struct strings *tags, catalog_callback *on_saved,
                 void *context);
void catalog_untag(const struct catalog_entry *entry, const struct strings *tags, catalog_callback *on_saved,
                   void *context);
void catalog_remove(const struct catalog_entry *entry, catalog_callback *on_saved, void *context);
