/* What the planner knows about an image. All of it is the image's own word, so none of it is trusted. */
#pragma once

#include "base/arena.h"

struct image_config {
    struct strings env; /* "NAME=VALUE" */
    struct strings volumes;
    const char *user;      /* NULL or "": root */
    const char *directory; /* NULL or "": / */
};

struct image_facts {
    const char *id;        /* NULL without an image */
    struct strings layers; /* absolute folders, lowest first; none where an engine holds the image */
    const char *upper;     /* the folder that holds upper/ and work/, or NULL */
    struct image_config config;
    const char *passwd, *group; /* the text of those files of /etc; NULL if there is none */
    bool are_accounts_known;    /* false: those two have yet to be read */
};
