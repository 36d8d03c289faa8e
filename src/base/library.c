#include "base/library.h"

#include "base/text.h"

#include <dlfcn.h>

bool library_load(const char *file, const char *prefix, const char *names, void *functions)
{
    void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    for (char *member = functions; library && *names; names += strlen(names) + 1, member += sizeof(void *)) {
        char symbol[128];
        void *function = text_format(symbol, sizeof symbol, "%s%s", prefix, names) ? dlsym(library, symbol) : NULL;
        if (!function)
            return false;
        memcpy(member, &function, sizeof function);
    }
    return library != NULL;
}
