/* git's config syntax. What this misreads would go unprotected, so a test compares it with git's own reading. */
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "facts/git.h"

#include <pwd.h>
#include <stdlib.h>
#include <strings.h>

#define END (-1)

struct reader {
    struct arena *arena;
    const char *at, *end;
    struct buffer word;
};

static int peek(const struct reader *reader)
{
    if (reader->at == reader->end)
        return END;
    bool is_crlf = reader->at[0] == '\r' && reader->at + 1 < reader->end && reader->at[1] == '\n';
    return is_crlf ? '\n' : (unsigned char)reader->at[0];
}

/* The end of the text is read as a newline. */
static char next(struct reader *reader)
{
    int character = peek(reader);
    if (character == END)
        return '\n';
    reader->at += character == '\n' && reader->at[0] == '\r' ? 2 : 1;
    return (char)character;
}

static bool is_blank(int character)
{
    return character == ' ' || character == '\t' || character == '\r';
}

static void skip_blanks(struct reader *reader)
{
    while (is_blank(peek(reader)))
        next(reader);
}

static void skip_line(struct reader *reader)
{
    while (next(reader) != '\n')
        continue;
}

static const char *take_word(struct reader *reader, size_t length)
{
    const char *word = arena_copy_bytes(reader->arena, buffer_text(&reader->word), length);
    reader->arena->failed |= reader->word.failed;
    buffer_clear(&reader->word);
    return word;
}

/* Not isalnum and tolower, which follow the host program's locale. */
static const char *read_name(struct reader *reader)
{
    for (;; next(reader)) {
        int character = peek(reader);
        char lower = (char)(character >= 'A' && character <= 'Z' ? character - 'A' + 'a' : character);
        if (!(lower >= 'a' && lower <= 'z') && !(lower >= '0' && lower <= '9') && lower != '-' && lower != '.')
            return take_word(reader, reader->word.length);
        buffer_append(&reader->word, &lower, 1);
    }
}

static bool read_header(struct reader *reader, struct git_setting *header)
{
    const char *name = read_name(reader);
    const char *dot = strchr(name, '.');
    header->section = arena_copy_bytes(reader->arena, name, strcspn(name, "."));
    header->subsection = dot ? dot + 1 : NULL;
    if (!is_blank(peek(reader)))
        return next(reader) == ']';

    skip_blanks(reader);
    if (next(reader) != '"')
        return false;
    if (dot)
        buffer_format(&reader->word, "%s.", dot + 1);
    for (char character; (character = next(reader)) != '"';) {
        if (character == '\\')
            character = next(reader);
        if (character == '\n')
            return false;
        buffer_append(&reader->word, &character, 1);
    }
    header->subsection = take_word(reader, reader->word.length);
    return next(reader) == ']';
}

static const char *read_value(struct reader *reader)
{
    static const char escapes[] = "ntb\\\"";
    static const char meanings[] = "\n\t\b\\\"";
    bool quoted = false;
    size_t kept = 0; /* the length without trailing blanks */
    for (char character; (character = next(reader)) != '\n';) {
        if (!quoted && (character == '#' || character == ';')) {
            skip_line(reader);
            break;
        }
        if (!quoted && is_blank(character)) {
            if (reader->word.length)
                buffer_append(&reader->word, &character, 1);
            continue;
        }
        if (character == '"') {
            quoted = !quoted;
        } else if (character != '\\') {
            buffer_append(&reader->word, &character, 1);
        } else if ((character = next(reader)) != '\n') {
            const char *escape = memchr(escapes, character, sizeof escapes - 1);
            if (!escape)
                return NULL;
            buffer_append(&reader->word, &meanings[escape - escapes], 1);
        }
        kept = reader->word.length;
    }
    return quoted ? NULL : take_word(reader, kept);
}

static bool read_setting(struct reader *reader, struct git_setting *setting)
{
    setting->key = read_name(reader);
    setting->value = NULL;
    skip_blanks(reader);
    char separator = next(reader);
    if (!setting->key[0] || (separator != '=' && separator != '\n'))
        return false;
    return separator == '\n' || (setting->value = read_value(reader));
}

void git_config_parse(struct arena *arena, const char *text, size_t length, struct git_settings *settings)
{
    struct reader reader = {arena, text, text + length, BUFFER_UP_TO(length + 1)};
    if (length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0)
        reader.at += 3;
    struct git_setting setting = {.section = ""};
    for (bool is_valid = true; is_valid && peek(&reader) != END;) {
        int character = peek(&reader);
        if (is_blank(character) || character == '\n') {
            next(&reader);
        } else if (character == '#' || character == ';') {
            skip_line(&reader);
        } else if (character == '[') {
            next(&reader);
            is_valid = read_header(&reader, &setting);
        } else {
            setting.start = (size_t)(reader.at - text);
            is_valid = read_setting(&reader, &setting);
            setting.end = (size_t)(reader.at - text);
            if (is_valid)
                list_add(arena, settings, setting);
        }
    }
    buffer_free(&reader.word);
}

bool git_config_read(struct arena *arena, const char *path, struct git_settings *settings)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(GIT_FILE_LIMIT);
    if (!file_read(AT_FDCWD, path, &content))
        return errno == ENOENT || errno == ENOTDIR;
    git_config_parse(arena, buffer_text(&content), content.length, settings);
    return true;
}

static void append_quoted(struct buffer *out, const char *text)
{
    buffer_append_text(out, "\"");
    for (; *text; text++) {
        if (strchr("\n\"\\", *text))
            buffer_append_text(out, "\\");
        buffer_append(out, *text == '\n' ? "n" : text, 1);
    }
    buffer_append_text(out, "\"");
}

const char *git_config_format(struct arena *arena, const struct git_settings *settings)
{
    auto_buffer struct buffer out = BUFFER_UP_TO(ARENA_LIMIT);
    list_each (setting, settings) {
        buffer_format(&out, "[%s%s", setting->section, setting->subsection ? " " : "");
        if (setting->subsection)
            append_quoted(&out, setting->subsection);
        buffer_format(&out, "] %s%s", setting->key, setting->value ? " = " : "");
        if (setting->value)
            append_quoted(&out, setting->value);
        buffer_append_text(&out, "\n");
    }
    arena->failed |= out.failed;
    return arena_copy(arena, buffer_text(&out));
}

bool git_setting_is(const struct git_setting *setting, const char *section, const char *key)
{
    return setting->value && setting->value[0] && text_equal(setting->section, section) &&
           text_equal(setting->key, key);
}

bool git_setting_is_include(const struct git_setting *setting)
{
    return git_setting_is(setting, "include", "path") || git_setting_is(setting, "includeif", "path");
}

bool git_setting_is_true(const struct git_setting *setting)
{
    const char *value = setting->value;
    return !value || strcasecmp(value, "true") == 0 || strcasecmp(value, "yes") == 0 || strcasecmp(value, "on") == 0 ||
           strtol(value, NULL, 10) != 0;
}

/* The folder above the one that holds the git on the caller's PATH. */
static const char *git_prefix(struct arena *arena, const struct caller *caller)
{
    const char *search = caller_variable(caller, "PATH");
    struct strings folders = {0};
    strings_split(arena, &folders, search ? search : "", ":");
    list_each (folder, &folders) {
        const char *program = (*folder)[0] == '/' ? path_resolve(arena, path_join(arena, *folder, "git")) : NULL;
        if (program)
            return path_parent(arena, path_parent(arena, program));
    }
    return "/usr";
}

static const char *home_of(struct arena *arena, const char *user)
{
    struct passwd entry;
    struct passwd *found = NULL;
    char space[4096];
    return getpwnam_r(user, &entry, space, sizeof space, &found) == 0 && found ? arena_copy(arena, found->pw_dir)
                                                                               : NULL;
}

const char *git_expand_path(struct arena *arena, const struct caller *caller, const char *path)
{
    const char *optional = text_after(path, ":(optional)");
    path = optional ? optional : path;
    size_t length = strcspn(path, "/");
    const char *start = NULL;
    if (text_after(path, "%(prefix)//"))
        return path + length + 1;
    if (text_after(path, "%(prefix)/"))
        start = git_prefix(arena, caller);
    else if (path[0] == '~')
        start = length == 1 ? place_home(arena, caller) : home_of(arena, arena_copy_bytes(arena, path + 1, length - 1));
    return start ? arena_format(arena, "%s%s", start, path + length) : path;
}
