/*
 * The requests that cordon-image makes of itself, each in a process of its own, because touching a layer's files takes
 * a user namespace, and reading a stranger's tar takes confinement. words are those after the verb.
 */
#pragma once

#include "image/call.h"
#include "image/program/tar.h"

/* FORM DIGEST SIZE LIMIT: unpacks the data into the layer whose folder it is given. FORM is oci, overlay or any. */
bool worker_unpack(char **words, struct unpacked *result, cordon_error **error);
/* FORM FOLDER...: writes these folders, by their absolute paths, as one tar. FORM is oci or overlay. */
bool worker_pack(char **words, struct unpacked *result, cordon_error **error);
/* LEFT_OUT: writes the user's folder that it is given as a tar in the form overlay. */
bool worker_pack_host(char **words, struct unpacked *result, cordon_error **error);
/* The size of the layer whose folder it is given. */
bool worker_measure(char **words, struct unpacked *result, cordon_error **error);
/* PATH */
bool worker_remove(char **words, struct unpacked *result, cordon_error **error);

/* Enters a user namespace with the caller's map, which it also returns. */
bool become_root_inside(struct id_map *map, cordon_error **error);
/* Whether what was unpacked in this folder is an image's archive, as opposed to a root file system. */
bool holds_image_archive(int folder);
