/* libarchive, loaded when first needed. */
#pragma once

#include "base/error.h"

#include <archive.h>
#include <archive_entry.h>

#define LIBARCHIVE_FUNCTIONS(each)                                                                                     \
    each(write_new) each(write_set_format_gnutar) each(write_open_memory) each(write_open_fd) each(write_header)       \
        each(write_data) each(write_close) each(write_free) each(entry_new) each(entry_clear) each(entry_set_pathname) \
            each(entry_set_mode) each(entry_set_symlink) each(entry_set_size) each(entry_set_uid) each(entry_set_gid)  \
                each(entry_set_mtime) each(entry_free) each(read_new) each(read_support_format_tar) each(read_open_fd) \
                    each(read_next_header) each(read_data) each(read_free) each(entry_pathname) each(entry_mode)       \
                        each(entry_symlink) each(entry_hardlink) each(entry_mtime) each(entry_mtime_nsec)              \
                            each(entry_size) each(write_set_format_pax) each(write_set_options) each(error_string)

#define LIBARCHIVE_MEMBER(name) __typeof__(archive_##name) *(name);

struct libarchive {
    LIBARCHIVE_FUNCTIONS(LIBARCHIVE_MEMBER)
};

bool libarchive_load(struct libarchive *functions, cordon_error **error);
