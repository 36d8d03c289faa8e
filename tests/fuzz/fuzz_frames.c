/* What cordon-init may send to the manager, and the manager to the proxy; and the saved output of commands. */
#include "backend/link_tree.h"
#include "backend/link_usage.h"
#include "base/clock.h"
#include "keeper/saved_output.h"
#include "proxy/settings.h"
#include "tests/fuzz/fuzz.h"

#include <sys/socket.h>

static void converse(int fd)
{
    struct link link = NO_LINK;
    auto_buffer struct buffer content = BUFFER_UP_TO(4096);
    auto_error cordon_error *error = NULL;
    struct command_exit exit;
    struct usage usage;
    struct command command;
    struct strings none = {0};
    link_greet(&link, fd, deadline_in(SECOND), &error);
    link_read_file(&link, "file", &content, &error);
    link_survey(&link, &usage, &error);
    link_wait(&link, &exit, &error);
    /* No descriptor came, so there are no streams. */
    REQUIRE(!link_spawn(&link, &(struct spawn){.argv = &none, .env = &none, .directory = "/"}, &command, &error));
}

static void configure(int fd)
{
    auto_arena struct arena arena = {0};
    auto_frame struct frame frame = {0};
    struct settings settings;
    if (frame_receive(fd, &frame, 1 << 16, deadline_in(SECOND)))
        settings_read(&arena, &frame, &settings, NULL);
}

static void read_usage(int fd)
{
    auto_arena struct arena arena = {0};
    struct live_usages usages = {0};
    REQUIRE(!link_read_usage(&(struct link){.fd = fd}, &arena, &usages, NULL) || usages.count > 0);
}

static void read_tree(int fd)
{
    struct link link = {.fd = fd};
    struct tree_reader reader;
    struct tree_record record;
    /* The requests are never read, so there must be too few to fill the socket. */
    if (tree_reader_open(&reader, &link, "/", NULL))
        while (link.last_id < 16 && tree_reader_next(&reader, &record, NULL))
            REQUIRE(record.bytes[record.length] == '\0');
    tree_reader_free(&reader);
}

static void write_tree(int fd)
{
    struct link link = {.fd = fd};
    struct tree_writer writer = {.helper = &link};
    REQUIRE(tree_writer_add(&writer, "/a", 0, "", 0, NULL) && tree_writer_add(&writer, "/b", 0, "a", 1, NULL));
    REQUIRE(tree_writer_flush(&writer, NULL) || text_equal(writer.failed_path, "/a") ||
            text_equal(writer.failed_path, "/b"));
    tree_writer_free(&writer);
}

static void read_saved_output(int fd)
{
    auto_frame struct frame frame = {0};
    cordon_cursor cursor = {.position = 2};
    if (frame_receive(fd, &frame, 1 << 16, deadline_in(SECOND)))
        saved_output_deliver(&frame, 1, &cursor, NULL, NULL, NULL);
    REQUIRE(cursor.position >= 2 && cursor.skipped <= cursor.position);
}

FUZZ(bytes, length)
{
    static void (*const readers[])(int) = {converse, configure, read_usage, read_tree, write_tree, read_saved_output};
    for (size_t side = 0; side < COUNT_OF(readers); side++) {
        int ends[2];
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && write(ends[1], bytes, length) == (ssize_t)length);
        shutdown(ends[1], SHUT_WR);
        readers[side](ends[0]);
        close(ends[0]);
        close(ends[1]);
    }
}
