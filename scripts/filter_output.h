/* What the programs that compile seccomp filters share. */
#pragma once

#include <errno.h>
#include <linux/filter.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>

/* libseccomp takes these numbers from the kernel's headers, which may be older. They are the same everywhere. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */
#ifndef __NR_mount_setattr
#define __NR_mount_setattr 442
#endif
#ifndef __NR_quotactl_fd
#define __NR_quotactl_fd 443
#endif
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define HAS_BITS(argument, bits) SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, bits, bits)
/* The kernel reads only the low half of an int argument, so only that half may be compared. */
#define INT_IS(argument, value) SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, 0xffffffff, value)

static inline void check(int status)
{
    if (status >= 0)
        return;
    (void)fprintf(stderr, "make-filter: libseccomp failed with error %d\n", -status);
    exit(1);
}

#define add_rule(filter, action, call, ...)                                                                            \
    check(seccomp_rule_add_array(filter, action, call, COUNT_OF(((struct scmp_arg_cmp[]){__VA_ARGS__})),               \
                                 (struct scmp_arg_cmp[]){__VA_ARGS__}))

static inline scmp_filter_ctx new_filter(uint32_t default_action)
{
    /* Otherwise libseccomp asks the kernel, or the emulator, that it is built on. 5 is the level of Linux 5.0. */
    check(seccomp_api_set(5));
    scmp_filter_ctx filter = seccomp_init(default_action);
    check(filter ? seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) : -ENOMEM);
    /* A tree, not a list: the kernel runs the filter over every call number when it is installed. */
    check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2));
    return filter;
}

static inline void print_filter(scmp_filter_ctx filter, const char *name)
{
    FILE *program = tmpfile();
    check(program ? seccomp_export_bpf(filter, fileno(program)) : -errno);
    rewind(program);
    printf("static const struct sock_filter %s[] = {\n", name);
    for (struct sock_filter step; fread(&step, sizeof step, 1, program) == 1;)
        printf("    {%u, %u, %u, %uU},\n", step.code, step.jt, step.jf, step.k);
    printf("};\n");
    (void)fclose(program);
}
