/* Why this machine refuses namespaces, and what to do about it. */
#include "backend/backend.h"

#include "base/file.h"
#include "base/text.h"

/* The first file that holds its text names the cause. */
static const struct {
    const char *path, *text;
    bool is_whole;
    const char *remedy;
} causes[] = {
    {"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", true,
     "AppArmor restricts user namespaces here: install cordon's profile, as docs/native.md shows"},
    {"/proc/sys/kernel/unprivileged_userns_clone", "0\n", true,
     "user namespaces are off: run sysctl kernel.unprivileged_userns_clone=1 as root"},
    {"/proc/sys/user/max_user_namespaces", "0\n", true,
     "user namespaces are off: run sysctl user.max_user_namespaces=15000 as root"},
    {"/proc/self/status", "Seccomp:\t2", false,
     "a container or sandbox around cordon forbids namespaces: run cordon outside it, or give it a Docker engine"},
};

void remedy_suggest(cordon_error **error)
{
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        auto_buffer struct buffer content = BUFFER_UP_TO(16 << 10);
        file_read(AT_FDCWD, causes[i].path, &content);
        const char *text = buffer_text(&content);
        if (causes[i].is_whole ? text_equal(text, causes[i].text) : strstr(text, causes[i].text) != NULL)
            error_hint(error, "%s", causes[i].remedy);
    }
    error_hint(error, "the native backend needs Linux 5.14 with user namespaces; see 'cordon doctor'");
}
