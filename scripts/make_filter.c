/*
 * Prints cordon-init's seccomp filters as C arrays, from the rules in wire/filter.h. Compiling one takes longer than a
 * whole native start, so it is done at build time.
 *
 * libseccomp supplies the calls' numbers only. Its compiler cannot filter a call that is newer than its tables on a
 * second architecture, nor compare an argument with a set of 32-bit values.
 */
#include "wire/filter.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/net.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* Linux 4.18's headers lack it. */
#ifndef SECCOMP_FILTER_FLAG_NEW_LISTENER
#define SECCOMP_FILTER_FLAG_NEW_LISTENER (1UL << 3)
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define RULE_COUNT COUNT_OF(filter_rules)
#define LONGEST_JUMP 250
#define X32_BIT 0x40000000U
/* All but the first need a capability. They are stopped so that the wall can be named. */
#define NEW_NAMESPACES                                                                                                 \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)
#define KEY_ARGUMENT 5
/* A list is a header of 4 bytes and at least three entries of 8. */
#define SMALLEST_ACL 28

/* For root with one id, these succeed and do nothing. */
static const char *const faked_calls[] = {
    "chown",       "chown32",   "fchown",      "fchown32",    "fchownat",   "lchown",     "lchown32",
    "setgid",      "setgid32",  "setgroups",   "setgroups32", "setregid",   "setregid32", "setresgid",
    "setresgid32", "setresuid", "setresuid32", "setreuid",    "setreuid32", "setuid",     "setuid32",
};

/* The program is built from its end, so every jump's target is known. A label counts steps from the end. */
typedef unsigned label;
static struct sock_filter steps[BPF_MAXINSNS];
static label step_count;
static label allow;

static label emit(unsigned code, uint32_t value, unsigned yes, unsigned no)
{
    struct sock_filter step = {(uint16_t)code, (uint8_t)yes, (uint8_t)no, value};
    if (step_count == BPF_MAXINSNS)
        abort();
    steps[step_count] = step;
    return step_count++;
}

static label verdict(uint32_t action)
{
    for (label at = step_count; at-- > 0 && step_count - at < LONGEST_JUMP / 2;)
        if (steps[at].code == (BPF_RET | BPF_K) && steps[at].k == action)
            return at;
    return emit(BPF_RET | BPF_K, action, 0, 0);
}

/* The kernel ignores the errno here. cordon-init returns it directly on a machine where it can have no listener. */
static label notify(int error)
{
    return verdict(SECCOMP_RET_USER_NOTIF | (uint32_t)error);
}

static label within_reach(label target)
{
    return step_count - target < LONGEST_JUMP ? target : emit(BPF_JMP | BPF_JA, step_count - target - 1, 0, 0);
}

static label branch(unsigned comparison, uint32_t value, label yes, label no)
{
    yes = within_reach(yes);
    no = within_reach(no);
    return emit(BPF_JMP | comparison | BPF_K, value, step_count - yes - 1, step_count - no - 1);
}

static label if_equal(uint32_t value, label yes, label no)
{
    return branch(BPF_JEQ, value, yes, no);
}

/* A step that is no jump goes on to the step after it, so next must be the newest label. */
static label before(unsigned code, uint32_t value, label next)
{
    if (next != step_count - 1)
        abort();
    return emit(code, value, 0, 0);
}

static label load(size_t offset, label next)
{
    return before(BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset, next);
}

/* The kernel reads only the low half of an int argument, so only that half may be compared. */
static label low(unsigned argument, label next)
{
    size_t skipped = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0;
    return load(offsetof(struct seccomp_data, args) + 8 * (size_t)argument + skipped, next);
}

static label high(unsigned argument, label next)
{
    size_t skipped = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 0 : 4;
    return load(offsetof(struct seccomp_data, args) + 8 * (size_t)argument + skipped, next);
}

/* PID 1 is under the filter too. It passes a random key in the last argument, which these calls do not use. */
static label unless_keyed(label stop)
{
    label second_half = high(KEY_ARGUMENT, if_equal(PLACEHOLDER_KEY_HIGH, allow, stop));
    return low(KEY_ARGUMENT, if_equal(PLACEHOLDER_KEY_LOW, second_half, stop));
}

static label if_special_mode(unsigned argument, label stop)
{
    return low(argument, branch(BPF_JSET, S_ISUID | S_ISGID, stop, allow));
}

static label if_own_id(unsigned argument, uint32_t own, label yes, label no)
{
    return low(argument, if_equal(own, yes, if_equal(UINT32_MAX, yes, no)));
}

static label if_other_id(const struct filter_rule *rule)
{
    uint32_t own = rule->test == TEST_OTHER_UID ? PLACEHOLDER_UID : PLACEHOLDER_GID;
    label refuse = verdict(PLACEHOLDER_OTHER_ID);
    label next = allow;
    for (unsigned argument = 0; argument <= rule->argument; argument++)
        next = if_own_id(argument, own, next, refuse);
    return next;
}

static label if_unusual_socket(label stop)
{
    /* Login tools try the audit log and go on without it, so that refusal is not worth a notice. */
    label protocol = if_equal(NETLINK_AUDIT, verdict(SECCOMP_RET_ERRNO | EAFNOSUPPORT), stop);
    protocol = if_equal(NETLINK_SOCK_DIAG, allow, if_equal(NETLINK_KOBJECT_UEVENT, allow, protocol));
    label family = if_equal(AF_NETLINK, low(2, if_equal(NETLINK_ROUTE, allow, protocol)), stop);
    label internet = unless_keyed(verdict(PLACEHOLDER_INTERNET));
    return low(0, if_equal(AF_UNIX, allow, if_equal(AF_INET, internet, if_equal(AF_INET6, internet, family))));
}

/* The kernel drops MS_MGC_VAL from the flags, though its bits look like those of a change of propagation. */
static label if_new_file_system(unsigned argument, label stop)
{
    label propagation = branch(BPF_JSET, MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE, allow, stop);
    label magic = branch(BPF_JSET, 1U << 31, stop, propagation);
    return low(argument, branch(BPF_JSET, MS_BIND | MS_REMOUNT | MS_MOVE, allow, magic));
}

static label compile_test(const struct filter_rule *rule, enum filter_kind kind)
{
    bool allows_namespaces = kind != FILTER_USUAL;
    bool is_nested = kind == FILTER_NESTED;
    if (rule->test == TEST_ABSENT || (rule->test == TEST_FS_CONTEXT && is_nested))
        return verdict(SECCOMP_RET_ERRNO | ENOSYS);
    unsigned at = rule->argument;
    label stop = notify(rule->error);
    switch (rule->test) {
    case TEST_CHMOD:
        return unless_keyed(low(at, branch(BPF_JSET, S_ISUID | S_ISGID, stop, verdict(PLACEHOLDER_PLAIN))));
    case TEST_CREATE:
        return if_special_mode(at, stop);
    case TEST_OPEN:
        return if_special_mode(at, low(at - 1, branch(BPF_JSET, O_CREAT | (O_TMPFILE & ~O_DIRECTORY), stop, allow)));
    case TEST_CHOWN:
        return unless_keyed(
            if_own_id(at, PLACEHOLDER_UID, if_own_id(at + 1, PLACEHOLDER_GID, verdict(PLACEHOLDER_PLAIN), stop), stop));
    case TEST_CHOWN_16:
        return unless_keyed(verdict(PLACEHOLDER_PLAIN));
    case TEST_BIND:
        return low(at, branch(BPF_JGE, sizeof(struct sockaddr_in), unless_keyed(verdict(PLACEHOLDER_BIND)), allow));
    case TEST_OTHER_UID:
    case TEST_OTHER_GID:
        /* In a user namespace of its own, the command has other ids. */
        return allows_namespaces ? allow : if_other_id(rule);
    case TEST_ACL:
        stop = before(BPF_ALU | BPF_AND | BPF_K, 7, if_equal(SMALLEST_ACL % 8, unless_keyed(stop), allow));
        return low(at, branch(BPF_JGE, SMALLEST_ACL, stop, allow));
    case TEST_NEW_NAMESPACE:
        return allows_namespaces ? allow : low(at, branch(BPF_JSET, NEW_NAMESPACES, stop, allow));
    case TEST_NAMESPACE:
        return allows_namespaces ? allow : stop;
    case TEST_MOUNT:
        return is_nested ? allow : stop;
    case TEST_NEW_MOUNT:
        return is_nested ? if_new_file_system(at, unless_keyed(stop)) : stop;
    case TEST_UNLINK:
    case TEST_RENAME:
        return is_nested ? unless_keyed(stop) : allow;
    case TEST_SOCKET:
        return if_unusual_socket(stop);
    case TEST_SOCKETCALL:
        return low(at, if_equal(SYS_SOCKET, stop, if_equal(SYS_SOCKETPAIR, stop, allow)));
    case TEST_INJECTION:
        return low(at, if_equal(TIOCSTI, stop, if_equal(TIOCLINUX, stop, allow)));
    case TEST_LIMIT_PID_1:
        return low(at, if_equal(1, low(2, if_equal(0, high(2, if_equal(0, allow, stop)), stop)), allow));
    case TEST_PID_1:
        return low(at, if_equal(1, stop, allow));
    case TEST_LISTENER:
        return low(at, branch(BPF_JSET, SECCOMP_FILTER_FLAG_NEW_LISTENER, stop, allow));
    default:
        return stop;
    }
}

/* Negative if the architecture lacks the call. */
static int number_of(uint32_t arch, const struct filter_rule *rule)
{
    /* Newer than some versions of libseccomp. Numbers from 424 on are the same on every architecture. */
    static const struct {
        const char *name;
        int number;
    } newer[] = {{"quotactl_fd", 443}, {"memfd_secret", 447}, {"mount_setattr", 442},
                 {"fchmodat2", 452},   {"setxattrat", 463},   {"open_tree_attr", 467}},
      /* libseccomp gives no number for a call that socketcall also offers. */
        x86[] = {{"socket", 359},    {"socketpair", 360}, {"chown", 212},     {"lchown", 198},  {"fchown", 207},
                 {"setuid", 213},    {"setreuid", 203},   {"setresuid", 208}, {"setgid", 214},  {"setregid", 204},
                 {"setresgid", 210}, {"bind", 361},       {"chown16", 182},   {"lchown16", 16}, {"fchown16", 95}};
    for (size_t i = 0; i < COUNT_OF(newer); i++)
        if (strcmp(rule->name, newer[i].name) == 0)
            return newer[i].number;
    /* There, the calls with 32-bit ids are the ones in use. */
    for (size_t i = 0; arch == SCMP_ARCH_X86 && i < COUNT_OF(x86); i++)
        if (strcmp(rule->name, x86[i].name) == 0)
            return x86[i].number;
    return seccomp_syscall_resolve_name_arch(arch, rule->name);
}

struct entry {
    uint32_t number;
    label test;
};

static int by_number(const void *one, const void *other)
{
    return (int)((const struct entry *)one)->number - (int)((const struct entry *)other)->number;
}

/* A tree, not a list: the kernel runs the filter over every call number when it is installed. */
static label compile_search(const struct entry *entries, size_t count) // NOLINT(misc-no-recursion)
{
    label next = allow;
    if (count > 4) {
        size_t half = count / 2;
        label upper = compile_search(entries + half, count - half);
        return branch(BPF_JGE, entries[half].number, upper, compile_search(entries, half));
    }
    while (count-- > 0)
        next = if_equal(entries[count].number, entries[count].test, next);
    return next;
}

static label compile_architecture(uint32_t arch, const label tests[RULE_COUNT], label otherwise)
{
    struct entry entries[RULE_COUNT];
    size_t count = 0;
    for (size_t i = 0; i < RULE_COUNT; i++)
        if (number_of(arch, &filter_rules[i]) >= 0)
            entries[count++] = (struct entry){(uint32_t)number_of(arch, &filter_rules[i]), tests[i]};
    qsort(entries, count, sizeof *entries, by_number);

    allow = verdict(SECCOMP_RET_ALLOW);
    label search = compile_search(entries, count);
    label unknown = verdict(SECCOMP_RET_ERRNO | ENOSYS);
    if (arch == SCMP_ARCH_X86_64)
        unknown = branch(BPF_JGE, 2 * X32_BIT, unknown, branch(BPF_JGE, X32_BIT, notify(ENOSYS), unknown));
    label start = load(offsetof(struct seccomp_data, nr), branch(BPF_JGT, LAST_REVIEWED_CALL, unknown, search));
    return if_equal(arch, start, otherwise);
}

static bool is_same_test(const struct filter_rule *one, const struct filter_rule *other)
{
    return one->test == other->test && one->argument == other->argument && one->error == other->error;
}

static void print_steps(const char *name)
{
    printf("static const struct sock_filter %s[] = {\n", name);
    for (label at = step_count; at-- > 0;)
        printf("    {%u, %u, %u, %uU},\n", steps[at].code, steps[at].jt, steps[at].jf, steps[at].k);
    printf("};\n");
}

/* It goes on top of the other filter, whose notifications its verdict overrules. */
static void print_one_id_filter(const uint32_t *arches)
{
    step_count = 0;
    allow = verdict(SECCOMP_RET_ALLOW);
    label fake = verdict(SECCOMP_RET_ERRNO);
    label start = allow;
    for (; *arches; arches++) {
        label next = allow;
        for (size_t i = 0; i < COUNT_OF(faked_calls); i++) {
            int number = seccomp_syscall_resolve_name_arch(*arches, faked_calls[i]);
            next = number < 0 ? next : if_equal((uint32_t)number, fake, next);
        }
        start = if_equal(*arches, load(offsetof(struct seccomp_data, nr), next), start);
    }
    load(offsetof(struct seccomp_data, arch), start);
    print_steps("one_id_filter");
}

static void print_filter(const char *name, const uint32_t *arches, enum filter_kind kind)
{
    step_count = 0;
    allow = verdict(SECCOMP_RET_ALLOW);
    label tests[RULE_COUNT];
    for (size_t i = 0; i < RULE_COUNT; i++) {
        size_t first = 0;
        while (!is_same_test(&filter_rules[first], &filter_rules[i]))
            first++;
        tests[i] = first < i ? tests[first] : compile_test(&filter_rules[i], kind);
    }
    label start = notify(ENOSYS);
    for (; *arches; arches++)
        start = compile_architecture(*arches, tests, start);
    load(offsetof(struct seccomp_data, arch), start);
    print_steps(name);
}

/* arches ends in 0. The last of them is tested first. */
static void print_target(const char *directive, const uint32_t *arches)
{
    printf("%s\n", directive);
    print_filter("usual_filter", arches, FILTER_USUAL);
    print_filter("namespace_filter", arches, FILTER_NAMESPACES);
    print_filter("nested_filter", arches, FILTER_NESTED);
    print_one_id_filter(arches);
    printf("static const struct filtered_call filtered_calls[] = {\n");
    for (; *arches; arches++)
        for (size_t i = 0; i < RULE_COUNT; i++)
            if (number_of(*arches, &filter_rules[i]) >= 0)
                printf("    {%uU, %d, %zu},\n", *arches, number_of(*arches, &filter_rules[i]), i);
    printf("};\n");
}

/* The constants used here are the same on x86 and arm64, so either can build for the other. */
int main(void)
{
    print_target("#if defined(__x86_64__)", (const uint32_t[]){SCMP_ARCH_X86, SCMP_ARCH_X86_64, 0});
    print_target("#elif defined(__aarch64__)", (const uint32_t[]){SCMP_ARCH_AARCH64, 0});
    print_target("#else", (const uint32_t[]){seccomp_arch_native(), 0});
    printf("#endif\n");
    return 0;
}
