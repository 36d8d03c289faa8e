"""The table in docs/seccomp.md agrees with the compiled filter, which these tests interpret."""

import ctypes
import errno
import re

import pytest

from support.runner import BUILD, REPOSITORY

MANUAL = (REPOSITORY / "docs/seccomp.md").read_text()
ARCHES = {"x86_64": 0xC000003E, "x86": 0x40000003, "aarch64": 0xC00000B7}
ALLOW = 0x7FFF0000
# From 443 on, where libseccomp's tables may end.
NEWER = """quotactl_fd landlock_create_ruleset landlock_add_rule landlock_restrict_self memfd_secret process_mrelease
futex_waitv set_mempolicy_home_node cachestat fchmodat2 map_shadow_stack futex_wake futex_wait futex_requeue statmount
listmount lsm_get_self_attr lsm_set_self_attr lsm_list_modules mseal setxattrat getxattrat listxattrat removexattrat
open_tree_attr file_getattr file_setattr listns rseq_slice_yield"""


def program_for(arch):
    target = (BUILD / "generated/filter.inc").read_text().split("\n#")[arch == "aarch64"]
    steps = re.findall(r"{(\d+), (\d+), (\d+), (\d+)U}", target.split("};")[0])
    return [tuple(map(int, step)) for step in steps]


def verdict(program, arch, number):
    """In the table's words."""
    at = value = 0
    while True:
        code, yes, no, constant = program[at]
        at += 1
        if code == 0x06:
            return "yes" if constant == ALLOW else f"`{errno.errorcode[constant & 0xFFFF]}`"
        if code == 0x20 and constant > 4:
            return "some"
        if code == 0x20:
            value = arch if constant else number
        elif code == 0x05:
            at += constant
        else:
            at += yes if {0x15: value == constant, 0x25: value > constant, 0x35: value >= constant}[code] else no


def name_of(arch, number):
    if number >= 443:
        return NEWER.split()[number - 443]
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_num_arch
    resolve.restype = ctypes.c_char_p
    return (resolve(ctypes.c_uint32(arch), number) or b"").decode()


@pytest.mark.parametrize("arch", ARCHES)
def test_the_table_says_what_the_filter_does_with_every_call(arch):
    rows = re.findall(r"^\| (`[^|]+) \| ([^|]+) \|", MANUAL, re.MULTILINE)
    table = {name.strip("`"): said for names, said in rows for name in names.split()}
    last = int(re.search(r"numbered above (\d+)", MANUAL)[1])
    program = program_for(arch)
    for number in range(last + 1):
        name = name_of(ARCHES[arch], number)
        if arch == "x86" and re.fullmatch(r"([lf]?chown|set(re|res)?[ug]id)(32)?", name):
            name = name.removesuffix("32") if name.endswith(("32", "chown")) else "a call with 16-bit ids"
        assert verdict(program, ARCHES[arch], number) == table.get(name, "yes"), (number, name)
    assert verdict(program, ARCHES[arch], last + 1) == verdict(program, 0, 0) == "`ENOSYS`"
