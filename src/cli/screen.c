#include "cli/screen.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ESCAPE '\033'
#define CANCEL '\030'
#define SEQUENCE_LIMIT 96
#define MESSAGES_LIMIT 4096
#define KEYBOARD_STACK_LIMIT 64
/* How long a terminal that takes no output is waited for, in milliseconds. */
#define WRITE_TIMEOUT 1000

/* DEC private modes. The alternate screens come first: leaving one restores a saved cursor. */
#define ALTERNATE_SCREENS 3
static const struct {
    unsigned number;
    bool is_on_by_default;
} modes[] = {
    {1049, false},
    {1047, false},
    {47, false},
    /* cursor keys, reverse video, line wrap, the cursor, the keypad */
    {1, false},
    {5, false},
    {7, true},
    {25, true},
    {66, false},
    /* mouse and focus reports */
    {9, false},
    {1000, false},
    {1001, false},
    {1002, false},
    {1003, false},
    {1004, false},
    {1005, false},
    {1006, false},
    {1015, false},
    {1016, false},
    /* bracketed paste, synchronized output, reports of theme and size */
    {2004, false},
    {2026, false},
    {2031, false},
    {2048, false},
};

enum setting {
    KEYPAD,
    CHARACTER_SET,
    COLOURS,
    CURSOR_SHAPE,
    MODIFIED_KEYS,
    MARGINS,
    SETTING_COUNT
};
static const char *const undo[SETTING_COUNT] = {
    [KEYPAD] = "\033>",
    [CHARACTER_SET] = "\033(B",
    [COLOURS] = "\033[m",
    [CURSOR_SHAPE] = "\033[0 q",
    [MODIFIED_KEYS] = "\033[>4m",
    /* Setting the margins moves the cursor, so it is saved first. */
    [MARGINS] = "\0337\033[r\0338",
};

struct changes {
    bool modes[COUNT_OF(modes)];
    bool settings[SETTING_COUNT];
    unsigned keyboard_pushes[2]; /* the kitty keyboard protocol keeps a stack for each screen */
};

/* In shared memory, for the process that restores the terminal after a SIGKILL. */
static struct screen {
    struct changes changes;
    struct sequence {
        bool is_open;
        size_t length;
        char text[SEQUENCE_LIMIT]; /* what follows the escape character */
    } sequences[2];
    char messages[MESSAGES_LIMIT];
} * screen;
static bool is_watched[2];
static int terminal = -1;

static bool is_on_alternate_screen(void)
{
    return memchr(screen->changes.modes, true, ALTERNATE_SCREENS);
}

static void note_modes(const char *numbers, bool is_on)
{
    for (char *end = NULL; !end || *end == ';'; numbers = end + 1) {
        unsigned long number = strtoul(numbers, &end, 10);
        for (size_t i = 0; i < COUNT_OF(modes); i++) {
            if (modes[i].number != number)
                continue;
            if (i < ALTERNATE_SCREENS)
                memset(screen->changes.modes, false, ALTERNATE_SCREENS);
            screen->changes.modes[i] = is_on != modes[i].is_on_by_default;
        }
    }
    if (!is_on_alternate_screen())
        screen->messages[0] = '\0';
}

/* text follows "ESC [", and ends with final. */
static void note_control(const char *text, char final)
{
    bool *settings = screen->changes.settings;
    unsigned *pushes = &screen->changes.keyboard_pushes[is_on_alternate_screen()];
    bool is_private = strchr("<=>?", text[0]);
    bool has_value = strpbrk(text, "123456789");
    if (text[0] == '?' && (final == 'h' || final == 'l')) {
        note_modes(text + 1, final == 'h');
    } else if (text[0] == '>' && final == 'u') {
        *pushes += *pushes < KEYBOARD_STACK_LIMIT;
    } else if (text[0] == '<' && final == 'u') {
        unsigned long count = has_value ? strtoul(text + 1, NULL, 10) : 1;
        *pushes = count < *pushes ? *pushes - (unsigned)count : 0;
    } else if (strncmp(text, ">4", 2) == 0 && final == 'm') {
        settings[MODIFIED_KEYS] = strpbrk(text + 2, "123");
    } else if (!is_private && final == 'm') {
        settings[COLOURS] = has_value;
    } else if (!is_private && final == 'r') {
        settings[MARGINS] = has_value;
    } else if (!is_private && strstr(text, " q")) {
        settings[CURSOR_SHAPE] = has_value;
    }
}

static void note_sequence(const char *text, char final)
{
    if (text[0] == '[')
        note_control(text + 1, final);
    else if (text[0] == '(')
        screen->changes.settings[CHARACTER_SET] = final != 'B';
    else if (text[0] == '=' || text[0] == '>')
        screen->changes.settings[KEYPAD] = final == '=';
    else if (text[0] == 'c')
        screen->changes = (struct changes){0};
}

static void follow(struct sequence *sequence, char byte)
{
    if (byte == ESCAPE || byte == CANCEL) {
        sequence->is_open = byte == ESCAPE;
        sequence->length = 0;
    }
    if (!sequence->is_open || (unsigned char)byte < ' ')
        return;
    sequence->text[sequence->length++] = byte;
    sequence->text[sequence->length] = '\0';
    bool is_final = sequence->text[0] == '[' ? sequence->length > 1 && byte >= '@' : byte >= '0';
    if (is_final)
        note_sequence(sequence->text, byte);
    sequence->is_open = !is_final && sequence->length < SEQUENCE_LIMIT - 1;
}

static bool on_output(void *context, cordon_stream stream, const char *bytes, size_t length)
{
    (void)context;
    size_t index = stream == CORDON_STDERR;
    for (size_t i = 0; is_watched[index] && i < length; i++)
        follow(&screen->sequences[index], bytes[i]);
    return true;
}

bool screen_watch(cordon_request *request)
{
    is_watched[0] = isatty(STDOUT_FILENO);
    is_watched[1] = isatty(STDERR_FILENO);
    /* Output that goes to a pipe or a file is not slowed for the sake of stderr. */
    if (!is_watched[0])
        return true;
    void *shared = mmap(NULL, sizeof *screen, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    terminal = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (shared == MAP_FAILED || terminal < 0)
        return false;
    screen = shared;
    cordon_request_set_output_callback(request, on_output, NULL);
    return true;
}

void screen_keep_message(const char *line)
{
    if (!screen || !is_watched[1] || !is_on_alternate_screen())
        return;
    /* The latest lines say why the command ended, so the older ones make room. */
    size_t used = strlen(screen->messages);
    if (used + strlen(line) + sizeof "cordon: \r\n" > MESSAGES_LIMIT)
        used = 0;
    (void)snprintf(screen->messages + used, MESSAGES_LIMIT - used, "cordon: %s\r\n", line);
}

static void pop_keyboard(unsigned pushes)
{
    if (pushes)
        dprintf(terminal, "\033[<%uu", pushes);
}

void screen_reset(void)
{
    if (!screen || poll(&(struct pollfd){.fd = terminal, .events = POLLOUT}, 1, WRITE_TIMEOUT) != 1)
        return;
    const struct changes *changes = &screen->changes;
    if (screen->sequences[0].is_open || screen->sequences[1].is_open)
        dprintf(terminal, "%c", CANCEL);
    if (is_on_alternate_screen())
        pop_keyboard(changes->keyboard_pushes[1]);
    for (size_t i = 0; i < COUNT_OF(modes); i++)
        if (changes->modes[i])
            dprintf(terminal, "\033[?%u%c", modes[i].number, modes[i].is_on_by_default ? 'h' : 'l');
    pop_keyboard(changes->keyboard_pushes[0]);
    for (size_t i = 0; i < SETTING_COUNT; i++)
        if (changes->settings[i])
            dprintf(terminal, "%s", undo[i]);
    dprintf(terminal, "%s", screen->messages);
    *screen = (struct screen){0};
}
