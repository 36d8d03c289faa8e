/* describe FOLDER: writes what an installation has in share/. With --options, it prints docs/options.md. */
#include "scripts/describe/describe.h"

#include "base/arena.h"
#include "base/file.h"
#include "base/text.h"

void print_escaped(const char *text, const char *const *replacements)
{
    for (; *text; text++) {
        const char *const *each = replacements;
        while (*each && **each != *text)
            each++;
        if (*each)
            fputs(*each + 1, stdout);
        else
            putchar(*text);
    }
}

static void finish_file(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return;
    perror("describe");
    exit(1);
}

static void begin_file(const char *top, const char *folder, const char *name)
{
    auto_arena struct arena arena = {0};
    const char *path = arena_format(&arena, "%s/%s", top, folder);
    finish_file();
    if (folder_make(AT_FDCWD, path, 0755) && freopen(arena_format(&arena, "%s/%s", path, name), "w", stdout))
        return;
    perror(path);
    exit(1);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    if (text_equal(argv[1], "--options")) {
        print_options_page();
        finish_file();
        return 0;
    }
    begin_file(argv[1], "man/man1", "cordon.1");
    print_manual(NULL);
    for (const struct subcommand *const *each = subcommands; *each; each++) {
        char name[64];
        text_format(name, sizeof name, "cordon-%s.1", (*each)->name);
        begin_file(argv[1], "man/man1", name);
        print_manual(*each);
    }
    begin_file(argv[1], "bash-completion/completions", "cordon");
    print_bash();
    begin_file(argv[1], "zsh/site-functions", "_cordon");
    print_zsh();
    begin_file(argv[1], "fish/vendor_completions.d", "cordon.fish");
    print_fish();
    begin_file(argv[1], "cordon", "policy.schema.json");
    bool is_whole = print_schema();
    finish_file();
    return !is_whole;
}
