#include "facts/facts.h"
#include "facts/layers.h"
#include "policy/mirrors.h"

/* Where distributions list their own archives. */
static const char *const apt_sources[] = {
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d/debian.sources",
    "/etc/apt/sources.list.d/ubuntu.sources",
};

static void gather_apt_sources(struct arena *arena, const struct strings *layers, struct facts *facts)
{
    for (size_t i = 0; i < COUNT_OF(apt_sources); i++) {
        const char *content = layers_read(arena, layers, apt_sources[i]);
        if (content)
            list_add(arena, &facts->image_apt_sources, {apt_sources[i], content});
    }
    if (facts->image_apt_sources.count)
        facts->host_apt_sources = mirrors_read_apt_sources(arena);
}

void facts_add_image(struct arena *arena, const struct policy *policy, struct image_facts image, struct facts *facts)
{
    if (uses_image_accounts(policy)) {
        image.passwd = layers_read(arena, &image.layers, "/etc/passwd");
        image.group = layers_read(arena, &image.layers, "/etc/group");
        image.are_accounts_known = true;
    }
    if (policy->writable_root && policy->mirrors.has_apt)
        gather_apt_sources(arena, &image.layers, facts);
    facts->image = image;
}
