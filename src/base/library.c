#include "base/library.h"

#include "base/text.h"

#include <dlfcn.h>

/* The wheel's libraries have names of their own, so that they never meet the host program's other versions. */
static void *open_library(const char *file)
{
#ifdef BUNDLED_PREFIX
    char name[128];
    bool may_be_bundled = !strchr(file, '/') && text_format(name, sizeof name, BUNDLED_PREFIX "%s", file);
    void *bundled = may_be_bundled ? dlopen(name, RTLD_LAZY | RTLD_LOCAL) : NULL;
    if (bundled)
        return bundled;
#endif
    return dlopen(file, RTLD_LAZY | RTLD_LOCAL);
}

bool library_load(const char *file, const char *prefix, const char *names, void *functions)
{
    void *library = open_library(file);
    for (char *member = functions; library && *names; names += strlen(names) + 1, member += sizeof(void *)) {
        char symbol[128];
        void *function = text_format(symbol, sizeof symbol, "%s%s", prefix, names) ? dlsym(library, symbol) : NULL;
        if (!function)
            return false;
        memcpy(member, &function, sizeof function);
    }
    return library != NULL;
}
