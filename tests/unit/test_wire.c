#include "base/clock.h"
#include "base/fd.h"
#include "base/file_limit.h"
#include "unit.h"
#include "wire/frame.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

struct pair {
    int sender, receiver;
};

static struct pair pair_open(void)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    return (struct pair){ends[0], ends[1]};
}

static void pair_close(struct pair *pair)
{
    close_fd(&pair->sender);
    close_fd(&pair->receiver);
}

#define auto_pair __attribute__((cleanup(pair_close)))

static int64_t soon(void)
{
    return deadline_in(20 * SECOND);
}

UNIT_CASE(values_arrive_as_they_were_sent)
{
    auto_pair struct pair pair = pair_open();
    auto_arena struct arena arena = {0};
    struct strings words = {0};
    strings_add(&arena, &words, "");
    strings_add(&arena, &words, "two words");
    auto_frame struct frame sent = frame_new(7, 0xfffffffe);
    frame_add_number(&sent, UINT64_MAX - 1);
    frame_add_bytes(&sent, "a\0b", 3);
    frame_add_strings(&sent, &words);
    assert_true(frame_send(pair.sender, &sent, soon()));

    auto_frame struct frame got = {0};
    assert_true(frame_receive(pair.receiver, &got, FRAME_LIMIT, soon()));
    assert_true(got.type == 7 && got.id == 0xfffffffe && frame_number(&got) == UINT64_MAX - 1);
    size_t length;
    assert_memory_equal(frame_bytes(&got, &length), "a\0b", 3);
    assert_int_equal(length, 3);
    assert_false(frame_is_whole(&got));
    struct strings list = {0};
    frame_strings(&got, &arena, &list);
    assert_int_equal(list.count, 2);
    assert_true(strings_contain(&list, "") && strings_contain(&list, "two words"));
    assert_true(frame_is_whole(&got));
}

UNIT_CASE(the_header_is_twelve_big_endian_bytes)
{
    auto_pair struct pair pair = pair_open();
    auto_frame struct frame frame = frame_new(0x0102, 0x03040506);
    frame_add_number(&frame, 9);
    assert_true(frame_send(pair.sender, &frame, soon()));
    char bytes[32];
    assert_int_equal(read(pair.receiver, bytes, sizeof bytes), 20);
    assert_memory_equal(bytes, "\0\0\0\10\1\2\0\0\3\4\5\6\0\0\0\0\0\0\0\11", 20);
}

UNIT_CASE(descriptors_travel_are_checked_for_kind_and_close_with_the_frame)
{
    auto_pair struct pair pair = pair_open();
    auto_frame struct frame frame = frame_new(1, 1);
    frame_add_fd(&frame, pair.sender);
    frame_add_fd(&frame, pair.sender);
    assert_true(frame_send(pair.sender, &frame, soon()));
    assert_true(frame_receive(pair.receiver, &frame, 0, soon()));

    auto_close int taken = frame_take_fd(&frame, 0, S_IFSOCK);
    assert_true(frame_is_whole(&frame));
    assert_int_equal(frame_take_fd(&frame, 1, S_IFIFO), -1);
    assert_false(frame_is_whole(&frame));
    int left = frame.fds[1];
    frame_free(&frame);
    assert_int_equal(fcntl(left, F_GETFD), -1);
    assert_int_equal(fcntl(taken, F_GETFD), FD_CLOEXEC);
}

UNIT_CASE(a_descriptor_that_finds_no_room_is_too_many_open_files_and_the_link_goes_on)
{
    auto_pair struct pair pair = pair_open();
    auto_frame struct frame frame = frame_new(1, 1);
    frame_add_number(&frame, 7);
    frame_add_fd(&frame, pair.sender);
    assert_true(frame_send(pair.sender, &frame, soon()) && frame_send(pair.sender, &frame, soon()));
    uint32_t before = file_limit_set(1);
    int cause = frame_receive(pair.receiver, &frame, FRAME_LIMIT, soon()) ? 0 : errno;
    file_limit_set(before);
    assert_int_equal(cause, EMFILE);
    assert_true(frame_receive(pair.receiver, &frame, FRAME_LIMIT, soon()));
    assert_int_equal(frame_number(&frame), 7);
}

static void *send_large(void *pair)
{
    auto_frame struct frame frame = frame_new(1, 1);
    for (uint64_t i = 0; i < 200000; i++)
        frame_add_number(&frame, i);
    frame_add_fd(&frame, ((struct pair *)pair)->sender);
    return frame_send(((struct pair *)pair)->sender, &frame, soon()) ? pair : NULL;
}

UNIT_CASE(a_frame_larger_than_the_socket_buffer_arrives_whole_with_one_descriptor)
{
    auto_pair struct pair pair = pair_open();
    pthread_t sender;
    assert_int_equal(pthread_create(&sender, NULL, send_large, &pair), 0);
    auto_frame struct frame frame = {0};
    bool received = frame_receive(pair.receiver, &frame, FRAME_LIMIT, soon());
    void *sent = NULL;
    pthread_join(sender, &sent);
    assert_true(received && sent && frame.fd_count == 1);
    for (uint64_t i = 0; i < 200000; i++)
        assert_int_equal(frame_number(&frame), i);
    assert_true(frame_is_whole(&frame));
}

UNIT_CASE(a_bad_or_unfinished_frame_is_refused_with_its_cause)
{
    static const struct {
        char header[12];
        size_t length;
        bool hangs_up;
        int cause;
    } cases[] = {
        {{0, 0, 0, 17}, 12, false, EMSGSIZE},
        {{0, 0, 0, 0, 0, 0, 0, 1}, 12, false, EPROTO},
        {{0, 0, 0, 16}, 12, false, ETIMEDOUT},
        {{0, 0, 0, 16}, 12, true, EPIPE},
        {{0}, 5, true, EPIPE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_pair struct pair pair = pair_open();
        auto_frame struct frame frame = {0};
        assert_true(fd_write_all(pair.sender, cases[i].header, cases[i].length));
        if (cases[i].hangs_up)
            close_fd(&pair.sender);
        assert_fails_with(frame_receive(pair.receiver, &frame, 16, deadline_in(MILLISECOND)), cases[i].cause);
    }
}

UNIT_CASE(sending_fails_without_a_signal_when_overfull_stalled_or_unheard)
{
    static const char zeros[1 << 20];
    auto_pair struct pair pair = pair_open();
    auto_frame struct frame frame = frame_new(1, 1);
    frame_add_bytes(&frame, zeros, sizeof zeros);
    assert_fails_with(frame_send(pair.sender, &frame, deadline_in(MILLISECOND)), ETIMEDOUT);
    close_fd(&pair.receiver);
    assert_fails_with(frame_send(pair.sender, &frame, soon()), EPIPE);
    for (int i = 0; i <= FRAME_FD_LIMIT; i++)
        frame_add_fd(&frame, pair.sender);
    assert_fails_with(frame_send(pair.sender, &frame, soon()), EMSGSIZE);
}

UNIT_CASE(text_with_a_nul_or_a_false_length_is_malformed)
{
    auto_frame struct frame frame = frame_new(1, 1);
    frame_add_bytes(&frame, "a\0b", 3);
    assert_string_equal(frame_text(&frame), "");
    assert_false(frame_is_whole(&frame));
    frame_free(&frame);
    frame_add_number(&frame, UINT64_MAX);
    assert_string_equal(frame_text(&frame), "");
    assert_false(frame_is_whole(&frame));
}

UNIT_CASE(a_list_cut_anywhere_is_never_whole_and_a_damaged_one_is_read_within_bounds)
{
    auto_arena struct arena arena = {0};
    struct strings words = {0};
    strings_split(&arena, &words, "one two three", " ");
    auto_frame struct frame whole = frame_new(1, 1);
    frame_add_strings(&whole, &words);
    unsigned seed = 1;
    for (int round = 0; round < 2000; round++) {
        bool is_cut = round % 2;
        size_t at = (size_t)rand_r(&seed) % whole.payload.length;
        auto_frame struct frame frame = frame_new(1, 1);
        assert_true(buffer_append(&frame.payload, whole.payload.bytes, is_cut ? at : whole.payload.length));
        if (!is_cut)
            frame.payload.bytes[at] = (char)rand_r(&seed);
        struct strings list = {0};
        frame_strings(&frame, &arena, &list);
        assert_true(frame.position <= frame.payload.length && list.count <= words.count + 1);
        assert_false(is_cut && frame_is_whole(&frame));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_arrive_as_they_were_sent),
        cmocka_unit_test(the_header_is_twelve_big_endian_bytes),
        cmocka_unit_test(descriptors_travel_are_checked_for_kind_and_close_with_the_frame),
        cmocka_unit_test(a_descriptor_that_finds_no_room_is_too_many_open_files_and_the_link_goes_on),
        cmocka_unit_test(a_frame_larger_than_the_socket_buffer_arrives_whole_with_one_descriptor),
        cmocka_unit_test(a_bad_or_unfinished_frame_is_refused_with_its_cause),
        cmocka_unit_test(sending_fails_without_a_signal_when_overfull_stalled_or_unheard),
        cmocka_unit_test(text_with_a_nul_or_a_false_length_is_malformed),
        cmocka_unit_test(a_list_cut_anywhere_is_never_whole_and_a_damaged_one_is_read_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
