/*
 * The run's variables travel on the link, and its CA and generated files are mounts, so a commit holds none of them.
 * It would keep the container's entry point and labels, so those are overridden.
 */
#include "backend/docker/commit.h"

#include "backend/docker/owner.h"
#include "base/text.h"
#include "image/reference.h"

#define COMMIT_TIMEOUT (1800 * SECOND)

/* An engine fills in whatever is missing or null from the container, and cannot drop a label, only empty it. */
static json_object *config_of(struct arena *arena, const struct image *base)
{
    bool failed = false;
    auto_json json_object *config = json_parse(base->config_json, strlen(base->config_json));
    if (!json_object_is_type(config, json_type_object)) {
        json_release(&config);
        config = json_object_new_object();
    }
    if (!json_get(config, "Entrypoint"))
        json_put_array(&failed, config, "Entrypoint");
    json_object *labels = json_get(config, "Labels");
    if (!json_object_is_type(labels, json_type_object))
        labels = json_put_object(&failed, config, "Labels");
    json_put_text(&failed, labels, ID_LABEL, "snapshot");
    struct owner owner = owner_identify(arena, "/");
    for (size_t i = 0; i < OWNER_LABEL_COUNT; i++)
        json_put_text(&failed, labels, owner.labels[i].name, "");
    return failed ? NULL : take(config);
}

bool commit_container(const struct container *container, const struct image *base, const char *name, int cancel_fd,
                      cordon_error **error)
{
    auto_arena struct arena arena = {0};
    __attribute__((cleanup(engine_close))) struct engine engine = {.arena = &arena, .cancel_fd = cancel_fd};
    struct reference reference;
    if (!reference_parse(&arena, name, &reference, error))
        return false;
    auto_json json_object *config = config_of(&arena, base);
    if (!config)
        return fail_no_memory(error);
    auto_call struct call commit = {.purpose = "commit the container",
                                    .method = "POST",
                                    .path = arena_format(&arena, "/commit?container=%s&repo=%s&tag=%s&pause=0",
                                                         container->name, url_escape(&arena, reference.repository, ""),
                                                         url_escape(&arena, reference.version, "")),
                                    .json = config,
                                    .timeout = COMMIT_TIMEOUT};
    return engine_connect_like(&engine, container->engine, error) && engine_call(&engine, &commit, error) &&
           call_succeeded(&commit, error);
}
