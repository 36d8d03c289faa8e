#include "report/clues.h"

#include "base/text.h"

#include <locale.h>
#include <pthread.h>

#define SEARCHED_BYTES 16384

static size_t copy_end(char *out, const struct buffer *part)
{
    size_t used = 0;
    for (size_t at = part->length > SEARCHED_BYTES ? part->length - SEARCHED_BYTES : 0; at < part->length; at++)
        if (part->bytes[at])
            out[used++] = part->bytes[at];
    return used;
}

struct clues clues_gather(struct arena *arena, const struct capture *const captures[2], const struct strings *env)
{
    char *text = arena_alloc(arena, 2 * (2 * (size_t)SEARCHED_BYTES + 1) + 1);
    for (size_t i = 0, used = 0; text && i < 2; i++) {
        used += copy_end(text + used, &captures[i]->head);
        used += copy_end(text + used, &captures[i]->tail);
        text[used++] = '\n';
    }
    return (struct clues){arena, text ? text : "", env};
}

static void add_quoted_names(struct arena *arena, struct clue *clue)
{
    static const char *const quotes[][2] = {
        {" '", "'"},           {" \"", "\""},         {" `", "`"},
        {" \u2018", "\u2019"}, {" \u201e", "\u201c"}, {" \u201c", "\u201d"},
        {" \u00bb", "\u00ab"}, {" \u00ab", "\u00bb"}, {" \u00ab\u00a0", "\u00a0\u00bb"}};
    /* The longest opening is last, and wins over the one that it starts with. */
    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        size_t opening = strlen(quotes[i][0]);
        if (clue->names.count && !(i == COUNT_OF(quotes) - 1 && strstr(clue->line, quotes[i][0])))
            continue;
        clue->names = (struct strings){0};
        for (const char *start, *end = clue->line;
             (start = strstr(end, quotes[i][0])) && (end = strstr(start + opening, quotes[i][1]));)
            if (end > start + opening)
                strings_add(arena, &clue->names,
                            arena_copy_bytes(arena, start + opening, (size_t)(end - start) - opening));
    }
}

/* As in "sh: 1: cannot create PATH: phrase", or in another language "sh: PATH kann nicht ...: phrase". */
static void add_bare_name(struct arena *arena, struct clue *clue, const char *phrase)
{
    const char *end = strcasestr(clue->line, arena_format(arena, ": %s", phrase));
    const char *start = end;
    while (start && start > clue->line && start[-1] != ' ')
        start--;
    const char *absolute = start && memchr(start, '/', (size_t)(end - start)) ? NULL : strstr(clue->line, " /");
    if (absolute && (!start || absolute[1 + strcspn(absolute + 1, " :")] != ':'))
        strings_add(arena, &clue->names, arena_copy_bytes(arena, absolute + 1, strcspn(absolute + 1, " :")));
    else if (start != end)
        strings_add(arena, &clue->names, arena_copy_bytes(arena, start, (size_t)(end - start)));
}

static struct clue find_last(const struct clues *clues, const char *const *phrases, size_t count)
{
    const char *last = NULL, *phrase = NULL;
    for (size_t i = 0; i < count; i++) {
        for (const char *found = clues->text; phrases[i][0] && (found = strcasestr(found, phrases[i])); found++) {
            if (!last || found > last) {
                last = found;
                phrase = phrases[i];
            }
        }
    }
    if (!last)
        return (struct clue){0};
    while (last > clues->text && last[-1] != '\n')
        last--;
    struct clue clue = {.line = arena_copy_bytes(clues->arena, last, strcspn(last, "\r\n"))};
    add_quoted_names(clues->arena, &clue);
    if (!clue.names.count)
        add_bare_name(clues->arena, &clue, phrase);
    return clue;
}

struct clue clue_of_phrase(const struct clues *clues, const char *phrase)
{
    return find_last(clues, &phrase, 1);
}

/* "" if this machine has no such locale. A name with a slash would have the C library load any file. */
static const char *error_in_locale(struct arena *arena, int number, const char *name)
{
    /* glibc shares a locale's data between threads, under a lock that ThreadSanitizer cannot see. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    locale_t locale = strchr(name, '/') ? NULL : newlocale(LC_MESSAGES_MASK | LC_CTYPE_MASK, name, NULL);
    const char *text = locale ? arena_copy(arena, strerror_l(number, locale)) : "";
    if (locale)
        freelocale(locale);
    pthread_mutex_unlock(&lock);
    return text;
}

static const char *locale_of(const struct strings *env)
{
    static const char *const variables[] = {"LC_ALL", "LC_MESSAGES", "LANG"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *name = variables_get(env, variables[i]);
        if (name && name[0])
            return name;
    }
    return "C";
}

struct clue clue_of_error(const struct clues *clues, int number, const char *symbol)
{
    struct arena *arena = clues->arena;
    const char *phrases[] = {error_in_locale(arena, number, "C"), error_in_locale(arena, number, locale_of(clues->env)),
                             arena_format(arena, "%s:", symbol)};
    return find_last(clues, phrases, COUNT_OF(phrases));
}
