#include "base/http.h"
#include "unit.h"

#include <string.h>
#include <sys/socket.h>

static unsigned status_of(const char *line)
{
    return http_status(line, strlen(line));
}

UNIT_CASE(a_status_is_exactly_three_digits_after_a_known_version)
{
    assert_int_equal(status_of("HTTP/1.1 101 Switching Protocols\r\n"), 101);
    assert_int_equal(status_of("HTTP/1.0  200\r\n"), 200);
    assert_int_equal(status_of("HTTP/1.1 407"), 407);
    const char *bad[] = {
        "",           "HTTP/1.1 20", "HTTP/1.1 2000", "HTTP/1.1 200x", "HTTP/1.1 +200", "HTTP/1.1 099", "HTTP/1.1\n200",
        "HTTP/2 200", "SSH-2.0- 200"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(status_of(bad[i]), 0);
}

UNIT_CASE(a_field_is_trimmed_and_an_ambiguous_one_is_refused)
{
    char value[8];
    const char *line = "server:\t a: b \r\n";
    assert_true(http_field_copy(line, strlen(line), "Server", value, sizeof value));
    assert_string_equal(value, "a: b");
    assert_false(http_field_copy(line, strlen(line), "Serve", value, sizeof value));
    struct http_field field;
    const char *bad[] = {"", "A", ": b", "A : b", " A: b", "\tA: b", "A: b\rC: d", "A: b\nC: d"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(http_field_parse(bad[i], strlen(bad[i]), &field));
    assert_false(http_field_parse("A: b\0c", 6, &field));
}

UNIT_CASE(a_head_split_anywhere_leaves_what_follows_in_the_socket)
{
    const char *text = "HTTP/1.1 200 OK\r\nA: b\r\n\r\n\n\nrest";
    size_t head_length = strlen(text) - strlen("\n\nrest");
    for (size_t split = 0; split < head_length; split++) {
        int ends[2];
        char rest[16] = "";
        auto_buffer struct buffer head = BUFFER_UP_TO(head_length + split % 2 * 100);
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
        send(ends[0], text, split, 0);
        assert_int_equal(http_head_receive(ends[1], &head), HTTP_HEAD_PARTIAL);
        send(ends[0], text + split, strlen(text) - split, 0);
        assert_int_equal(http_head_receive(ends[1], &head), HTTP_HEAD_WHOLE);
        recv(ends[1], rest, sizeof rest - 1, 0);
        assert_string_equal(rest, "\n\nrest");

        auto_buffer struct buffer small = BUFFER_UP_TO(4);
        send(ends[0], "HTTP", 4, 0);
        assert_int_equal(http_head_receive(ends[1], &small), HTTP_HEAD_TOO_LARGE);
        close(ends[0]);
        buffer_clear(&head);
        assert_int_equal(http_head_receive(ends[1], &head), HTTP_HEAD_CLOSED);
        close(ends[1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_status_is_exactly_three_digits_after_a_known_version),
        cmocka_unit_test(a_field_is_trimmed_and_an_ambiguous_one_is_refused),
        cmocka_unit_test(a_head_split_anywhere_leaves_what_follows_in_the_socket),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
