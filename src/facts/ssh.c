/* What ssh inside needs in order to know the servers that the caller knows. */
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "facts/facts.h"
#include "wire/messages.h"

#include <fcntl.h>
#include <string.h>

#define SSH_CONFIG_LIMIT (LINK_FILE_LIMIT / 2)

void facts_gather_ssh(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    const char *home = policy->network.ssh_agent ? place_home(arena, &policy->caller) : NULL;
    if (!home)
        return;
    /* A link here could have been left by a command that may write the home folder, and lead to a private key. */
    struct location known = locate(arena, "/", path_join(arena, home, ".ssh/known_hosts"));
    if (known.kind != LOCATION_FILE || !strstr(path_name(known.path), "known_hosts"))
        return;
    facts->known_hosts = known.path;

    struct location config = locate(arena, "/etc", "ssh/ssh_config");
    auto_buffer struct buffer content = BUFFER_UP_TO(SSH_CONFIG_LIMIT);
    if (!policy->image && config.kind == LOCATION_FILE && file_read(AT_FDCWD, config.path, &content))
        facts->ssh_config = (struct copied_file){config.path, arena_copy(arena, buffer_text(&content))};
}
