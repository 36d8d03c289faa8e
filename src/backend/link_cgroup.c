#include "backend/link_cgroup.h"

#include "base/text.h"

#define CGROUP_PATH "/sys/fs/cgroup/%s"
#define CGROUP_PATH_SIZE 128

static bool read_cgroup_file(void *link, const char *name, struct buffer *content)
{
    char path[CGROUP_PATH_SIZE];
    return text_format(path, sizeof path, CGROUP_PATH, name) && link_read_file(link, path, content, NULL);
}

struct pipeline {
    struct link *link;
    uint32_t answered; /* the id of the last answer */
    unsigned waiting;
    bool has_failed;
};

static bool ask(void *context, const char *name, struct buffer *content)
{
    (void)content;
    struct pipeline *pipeline = context;
    char path[CGROUP_PATH_SIZE];
    pipeline->has_failed = pipeline->has_failed || !text_format(path, sizeof path, CGROUP_PATH, name) ||
                           !link_ask_for_file(pipeline->link, path, NULL);
    pipeline->waiting += !pipeline->has_failed;
    return false;
}

static bool take_answer(void *context, const char *name, struct buffer *content)
{
    struct pipeline *pipeline = context;
    if (pipeline->waiting == 0)
        return false;
    pipeline->waiting--;
    return link_await_file(pipeline->link, ++pipeline->answered, name, content, NULL);
}

/* The first pass only asks for each file, so that all of them take one round trip. */
bool link_cgroup_measure(struct link *link, unsigned version, struct usage *usage)
{
    struct pipeline pipeline = {.link = link, .answered = link->last_id};
    cgroup_measure(&(struct cgroup_files){ask, &pipeline, version}, usage);
    return cgroup_measure(&(struct cgroup_files){take_answer, &pipeline, version}, usage);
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
