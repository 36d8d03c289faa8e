#include "backend/link_cgroup.h"

#include "base/text.h"

static bool read_cgroup_file(void *link, const char *name, struct buffer *content)
{
    char path[128];
    return text_format(path, sizeof path, "/sys/fs/cgroup/%s", name) && link_read_file(link, path, content, NULL);
}

struct cgroup_files link_cgroup(struct link *link, unsigned version)
{
    return (struct cgroup_files){read_cgroup_file, link, version};
}

/* The file is a heading and a line for each swap area. A kernel without swap lacks it. */
bool link_machine_has_swap(struct link *link)
{
    auto_buffer struct buffer areas = BUFFER_UP_TO(LINK_FILE_LIMIT);
    auto_error cordon_error *problem = NULL;
    if (!link_read_file(link, "/proc/swaps", &areas, &problem))
        return problem->code != ERROR_NOT_FOUND;
    const char *end = strchr(buffer_text(&areas), '\n');
    return !end || end[1];
}
