/* A sandbox's hold on its image, and on the private layer above it. */
#include "facts/facts.h"
#include "sandbox/sandbox.h"

bool sandbox_take_image(struct sandbox *sandbox, const char *made_upper, cordon_error **error)
{
    const struct policy *policy = &sandbox->policy;
    struct instance *instance = &sandbox->instance;
    struct arena *arena = &sandbox->arena;
    if (!policy->image || !sandbox->facts->features.needs_image_store)
        return true;
    struct id_map *map = &sandbox->facts->id_map;
    id_map_find(arena, map);
    if (!image_hold(&sandbox->image, arena, policy, map, &sandbox->log, instance->cancel_fd, error) ||
        (policy->writable_root && !made_upper &&
         !image_upper_make(&sandbox->upper, arena, &policy->caller, map, instance->id, error)))
        return false;
    const struct held_image *held = &sandbox->image;
    struct image_facts image = {held->id, held->layers, made_upper ? made_upper : sandbox->upper.folder,
                                .config = held->config};
    facts_add_image(arena, policy, image, sandbox->facts);
    return true;
}

/* An image need not have the file. */
static bool read_table(struct link *link, struct arena *arena, const char *path, const char **text,
                       cordon_error **error)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(LINK_FILE_LIMIT);
    auto_error cordon_error *cause = NULL;
    *text = link_read_file(link, path, &content, &cause) ? arena_copy(arena, buffer_text(&content)) : NULL;
    if (*text || (cause && cordon_error_errno(cause) == ENOENT))
        return true;
    error_move(error, &cause);
    return false;
}

bool sandbox_read_accounts(struct sandbox *sandbox, struct arena *arena, struct image_facts *image,
                           cordon_error **error)
{
    struct link *link = &sandbox->instance.link;
    image->are_accounts_known = read_table(link, arena, "/etc/passwd", &image->passwd, error) &&
                                read_table(link, arena, "/etc/group", &image->group, error);
    return image->are_accounts_known;
}

void sandbox_release_image(struct sandbox *sandbox)
{
    image_upper_remove(&sandbox->upper);
    image_release(&sandbox->image);
    sandbox->upper = NO_UPPER;
    sandbox->image = NO_HELD_IMAGE;
}
