/* The kubeconfig files, merged as kubectl merges them: the first file that has an entry wins. */
#pragma once

#include "base/caller.h"
#include "base/json.h"

struct kube_file {
    const char *path;
    json_object *top;
};

struct kube_files LIST_OF(struct kube_file);

/* A cluster, a user or a context. */
struct kube_entry {
    json_object *fields;
    const char *file; /* NULL: there is no such entry */
};

/* Those of KUBECONFIG, else ~/.kube/config. They need not exist. */
struct strings kube_files_named(struct arena *arena, const struct caller *caller);
/* Skips files that are missing. One that lies in an exposed folder must have been trusted. */
bool kube_files_read(struct arena *arena, const struct caller *caller, const struct strings *exposed,
                     struct kube_files *files, cordon_error **error);
void kube_files_free(struct kube_files *files);
/* kind is "cluster", "user" or "context". */
struct kube_entry kube_files_find(const struct kube_files *files, const char *kind, const char *name);
/* A scalar as text, since YAML takes a name such as 2024 for a number. NULL if it is absent or empty. */
const char *kube_field(json_object *fields, const char *key);
/* A field that names a file, which starts at the folder of the entry's own file; or NULL. */
const char *kube_entry_path(struct arena *arena, const struct kube_entry *entry, const char *key);
