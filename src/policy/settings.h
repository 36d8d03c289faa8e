/* The inside of a cordon_config. Only this folder uses it. */
#pragma once

#include "base/log.h"
#include "policy/config.h"
#include "policy/options.h"

struct setting {
    const struct option *option;
    const char *value;
};

struct settings LIST_OF(struct setting);

struct cordon_config {
    struct arena arena;
    struct settings from_environment, from_caller; /* in the order given, each checked for its form */
    int64_t reaper_interval, orphan_threshold;
    bool is_named;
    const char *sandbox_name;
    bool is_build;
    struct served_choices served;
    struct log log;
    struct caller caller; /* only the parts that were set */
    struct memo *login;   /* shared with its copies */
};

/* Checks the value, and adds a copy to one of the configuration's two lists. */
bool settings_add(cordon_config *config, struct settings *list, const struct option *option, const char *value,
                  cordon_error **error);
