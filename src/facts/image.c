#include "facts/facts.h"
#include "facts/layers.h"

void facts_add_image(struct arena *arena, const struct policy *policy, struct image_facts image, struct facts *facts)
{
    id_map_find(arena, &facts->id_map);
    if (uses_image_accounts(policy)) {
        image.passwd = layers_read(arena, &image.layers, "/etc/passwd");
        image.group = layers_read(arena, &image.layers, "/etc/group");
        image.are_accounts_known = true;
    }
    facts->image = image;
}
