#include "guard/config_review.h"

#include "base/clock.h"
#include "base/compat.h"
#include "base/file.h"
#include "base/text.h"
#include "facts/git_risk.h"

#include <poll.h>
#include <stdio.h>

#define NAME_LIST_LIMIT 400
#define DISABLED "# disabled by cordon: "
/* The parser stops at a line that git would reject, and so never reaches this. */
#define END_MARK "\n\n[cordon]\nend\n"

bool config_read(const struct sighting *sighting, struct buffer *content)
{
    buffer_clear(content);
    if (!sighting->exists)
        return true;
    errno = EINVAL;
    return S_ISREG(sighting->status.st_mode) &&
           (file_read(sighting->folder, sighting->name, content) || errno == ENOENT);
}

static int compare_optional(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) : (a != NULL) - (b != NULL);
}

static int compare_settings(const void *first, const void *second)
{
    const struct git_setting *a = first;
    const struct git_setting *b = second;
    const char *pairs[][2] = {
        {a->section, b->section}, {a->subsection, b->subsection}, {a->key, b->key}, {a->value, b->value}};
    int order = 0;
    for (size_t i = 0; i < COUNT_OF(pairs) && order == 0; i++)
        order = compare_optional(pairs[i][0], pairs[i][1]);
    return order;
}

static struct git_settings parse_sorted(struct arena *arena, const struct buffer *content)
{
    struct git_settings settings = {0};
    git_config_parse(arena, buffer_text(content), content->length, &settings);
    if (settings.count)
        qsort(settings.items, settings.count, sizeof *settings.items, compare_settings);
    return settings;
}

static bool holds(const struct git_settings *sorted, const struct git_setting *setting)
{
    return sorted->count && bsearch(setting, sorted->items, sorted->count, sizeof *setting, compare_settings);
}

/* A subsection can be a URL with a password in it, as in url.<base>.insteadOf, and is then left out. */
static void add_name(struct arena *arena, const char **list, const struct git_setting *setting)
{
    if (*list && strlen(*list) > NAME_LIST_LIMIT) {
        *list = text_ends_with(*list, "...") ? *list : arena_format(arena, "%s, ...", *list);
        return;
    }
    const char *middle = setting->subsection && strchr(setting->subsection, '@') ? "*" : setting->subsection;
    const char *name = arena_format(arena, "%.64s.%.128s%s%.64s", setting->section, middle ? middle : "",
                                    middle ? "." : "", setting->key);
    if (!*list || !strstr(*list, name))
        *list = *list ? arena_format(arena, "%s, %s", *list, name) : name;
}

/* A NUL would cut the text short, and git ends a value at one anyway. */
static void copy_text(struct buffer *out, const char *text, size_t from, size_t to, bool as_comment)
{
    for (size_t i = from; i < to; i++) {
        if (as_comment && (i == from || text[i - 1] == '\n'))
            buffer_append_text(out, DISABLED);
        buffer_append(out, text[i] ? &text[i] : "?", 1);
    }
}

static bool is_malformed(struct arena *arena, const struct buffer *content)
{
    auto_buffer struct buffer marked = BUFFER_UP_TO(2 * GIT_FILE_LIMIT);
    buffer_append(&marked, buffer_text(content), content->length);
    buffer_append_text(&marked, END_MARK);
    struct git_settings settings = {0};
    git_config_parse(arena, buffer_text(&marked), marked.length, &settings);
    return !settings.count || settings.items[settings.count - 1].end != marked.length;
}

struct config_review config_review(struct arena *arena, const struct guard_entry *entry, const struct buffer *content)
{
    struct git_settings trusted = parse_sorted(arena, &entry->trusted);
    struct git_settings seen = parse_sorted(arena, &entry->seen);
    struct git_settings sorted = parse_sorted(arena, content);
    struct git_settings settings = {0};
    const char *text = buffer_text(content);
    git_config_parse(arena, text, content->length, &settings);

    struct config_review review = {.is_malformed = is_malformed(arena, content)};
    auto_buffer struct buffer disabled = BUFFER_UP_TO(16 * GIT_FILE_LIMIT);
    size_t copied = 0;
    list_each (setting, &settings) {
        if (git_setting_runs_a_program(setting) && !holds(&trusted, setting)) {
            add_name(arena, &review.running, setting);
            copy_text(&disabled, text, copied, setting->start, false);
            copy_text(&disabled, text, setting->start, setting->end, true);
            copied = setting->end;
        } else if (!holds(&seen, setting) && !git_setting_is_harmless(setting)) {
            add_name(arena, &review.others, setting);
        }
    }
    list_each (setting, &seen)
        if (!holds(&sorted, setting) && !git_setting_is_harmless(setting))
            add_name(arena, &review.others, setting);
    copy_text(&disabled, text, copied, content->length, false);
    arena->failed |= disabled.failed;
    review.disabled = arena_copy(arena, buffer_text(&disabled));
    return review;
}

/*
 * Taking git's lock would make the host's git fail, so this only waits for it to be free. A git that starts later
 * cannot finish before the caller's next step.
 */
static bool is_unchanged(const struct sighting *sighting, const struct buffer *reviewed, int64_t deadline)
{
    char lock[NAME_MAX + 1];
    struct stat status;
    bool has_name = text_format(lock, sizeof lock, "%s.lock", sighting->name);
    while (has_name && fstatat(sighting->folder, lock, &status, AT_SYMLINK_NOFOLLOW) == 0 && clock_now() < deadline)
        poll(NULL, 0, 1);
    auto_buffer struct buffer now = BUFFER_UP_TO(GIT_FILE_LIMIT);
    return config_read(sighting, &now) && now.length == reviewed->length &&
           !memcmp(buffer_text(&now), buffer_text(reviewed), now.length);
}

/* The two files change places, so that even a write that the host makes just now is kept. */
bool config_replace(const struct sighting *sighting, const struct buffer *reviewed, const char *text, int64_t deadline,
                    char copy[NAME_MAX + 1])
{
    int folder = sighting->folder;
    const struct stat *old = &sighting->status;
    mode_t mode = old->st_mode & ACCESSPERMS;
    if (!sighting_name_aside(sighting, copy) ||
        !(file_create(folder, copy, text, strlen(text), mode) ||
          (folder_regain_rights(folder) && file_create(folder, copy, text, strlen(text), mode))))
        return false;
    if (geteuid() == 0 && fchownat(folder, copy, old->st_uid, old->st_gid, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (clock_now() < deadline && !is_unchanged(sighting, reviewed, deadline)) {
        unlinkat(folder, copy, 0);
        errno = EAGAIN;
        return false;
    }
    if (renameat2(folder, copy, folder, sighting->name, RENAME_EXCHANGE) == 0)
        return true;
    /* NFS cannot exchange. */
    char draft[NAME_MAX + 1];
    memcpy(draft, copy, sizeof draft);
    return errno == EINVAL && sighting_name_aside(sighting, copy) &&
           renameat(folder, sighting->name, folder, copy) == 0 && renameat(folder, draft, folder, sighting->name) == 0;
}
