/* A kubeconfig, which is YAML or JSON, and what an API server sends on an exec's WebSocket. */
#include "kube/channels.h"
#include "kube/yaml.h"
#include "tests/fuzz/fuzz.h"

FUZZ(bytes, length)
{
    auto_arena struct arena arena = {0};
    auto_error cordon_error *error = NULL;
    auto_json json_object *top = yaml_parse("input", bytes, length, &error);
    REQUIRE(top ? json_object_is_type(top, json_type_object) : error != NULL);

    /* A kubeconfig names files to read, so a path that could leave the scratch folder is not followed. */
    const char *text = top ? json_text(top) : NULL;
    if (text && !strstr(text, "\"/") && !strstr(text, "\"\\/") && !strstr(text, "..")) {
        struct caller caller = {.directory = scratch(), .has_environment = true};
        variables_set(&arena, &caller.environment, "KUBECONFIG", "kubeconfig");
        put_file("kubeconfig", bytes, length);
        struct kube_config config;
        if (kube_config_load(&arena, &(struct kube_choice){.caller = &caller}, &config, &error))
            REQUIRE(config.server && !strchr(config.namespace, '/'));
        else
            REQUIRE(error);
    }

    auto_buffer struct buffer out = BUFFER_UP_TO(1 << 20);
    struct kube_channels channels = {0};
    struct kube_exec exec = {0};
    for (struct parts rest = {bytes, length}; rest.length > 0;) {
        struct parts part = next_part(&rest);
        if (!kube_channels_feed(&channels, part.bytes, part.length, &out, &exec))
            break;
    }
    REQUIRE(out.length <= length && strlen(exec.stderr_text) < sizeof exec.stderr_text);
}
