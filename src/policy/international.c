#include "policy/international.h"

#include "base/library.h"
#include "base/text.h"

/* From idn2.h, which the build then does without. Browsers and curl convert with the same flags. */
#define IDN2_NFC_INPUT 1
#define IDN2_NONTRANSITIONAL 8

static bool is_ascii(const char *text)
{
    while (*text && (unsigned char)*text < 0x80)
        text++;
    return !*text;
}

const char *international_to_ascii(struct arena *arena, const char **name)
{
    if (is_ascii(*name))
        return NULL;
    int (*convert)(const char *, char **, int) = NULL;
    if (!library_load("libidn2.so.0", "idn2_", LIBRARY_NAME(lookup_u8), &convert))
        return "an international name needs libidn2; install it, or write the name in its xn-- form";
    auto_free char *ascii = NULL;
    if (convert(*name, &ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) != 0)
        return "the international name is not UTF-8, is too long, or holds a character that host names cannot";
    *name = arena_copy(arena, ascii);
    return NULL;
}
