/*
 * The object stores that a repository borrows from, as after `git clone --shared`. A workspace could name any of the
 * user's repositories, so it must also know one of that repository's commits, which no one can guess.
 */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "facts/git.h"

#include <limits.h>

#define ALTERNATE_LIMIT 16
#define ID_LENGTH 40 /* of a SHA-256 id, the start is enough */
#define ID_COUNT_LIMIT 256
#define BRANCH_LIMIT 256
#define TABLE_LIMIT 64 /* git keeps a stack to about the logarithm of its size */
#define TABLE_SIZE_LIMIT ((size_t)16 << 20)

static bool is_object_store(struct arena *arena, const struct location *store)
{
    return store->kind == LOCATION_FOLDER && text_equal(path_name(store->path), "objects") &&
           locate(arena, store->folder, "HEAD").kind == LOCATION_FILE &&
           locate(arena, store->folder, "refs").kind == LOCATION_FOLDER;
}

/* A link would let the workspace pass another repository's records off as its own. What fits in the buffer is used. */
static void read_record(struct arena *arena, const char *folder, const char *name, struct buffer *records)
{
    struct location file = locate(arena, folder, name);
    if (file.links.count || file.kind != LOCATION_FILE)
        return;
    auto_buffer struct buffer content = BUFFER_UP_TO(GIT_FILE_LIMIT);
    file_read(AT_FDCWD, file.path, &content);
    buffer_format(records, "%s\n", buffer_text(&content));
}

static void read_reftables(struct arena *arena, const char *folder, struct buffer *records)
{
    auto_buffer struct buffer list = BUFFER_UP_TO(2 * GIT_FILE_LIMIT);
    read_record(arena, folder, "reftable/tables.list", &list);
    struct strings names = {0};
    strings_split(arena, &names, buffer_text(&list), "\n");
    for (size_t i = 0; i < names.count && i < TABLE_LIMIT && !records->failed; i++) {
        struct location file = locate(arena, folder, arena_format(arena, "reftable/%s", names.items[i]));
        auto_buffer struct buffer content = BUFFER_UP_TO(TABLE_SIZE_LIMIT);
        if (!strchr(names.items[i], '/') && !file.links.count && file_read(AT_FDCWD, file.path, &content))
            git_reftable_ids(buffer_text(&content), content.length, records);
    }
}

static void read_records(struct arena *arena, const char *folder, struct buffer *records)
{
    auto_dir DIR *branches = opendir(path_join(arena, folder, "refs/heads"));
    const struct dirent *entry;
    for (unsigned count = 0; branches && count < BRANCH_LIMIT && (entry = readdir(branches)); count++)
        read_record(arena, folder, arena_format(arena, "refs/heads/%s", entry->d_name), records);
    read_record(arena, folder, "packed-refs", records);
    read_record(arena, folder, "logs/HEAD", records);
    read_reftables(arena, folder, records);
}

static bool shares_a_commit(struct arena *arena, const char *borrower, const char *lender)
{
    auto_buffer struct buffer ours = BUFFER_UP_TO(4 * GIT_FILE_LIMIT);
    auto_buffer struct buffer theirs = BUFFER_UP_TO(4 * GIT_FILE_LIMIT);
    read_records(arena, borrower, &ours);
    read_records(arena, lender, &theirs);
    unsigned count = 0;
    for (const char *at = buffer_text(&ours); *at && count < ID_COUNT_LIMIT;) {
        size_t length = strspn(at, "0123456789abcdef");
        /* An id of mostly zeros is too easy to guess, since git writes all zeros for "no commit". */
        bool is_id = length >= ID_LENGTH && !memmem(at, ID_LENGTH, "00000000", 8);
        if (is_id && memmem(buffer_text(&theirs), theirs.length, at, ID_LENGTH))
            return true;
        count += is_id;
        at += length ? length : 1;
    }
    return false;
}

static void follow(struct arena *arena, const struct policy *policy, struct git_facts *git, const char *objects)
{
    auto_buffer struct buffer content = BUFFER_UP_TO((size_t)ALTERNATE_LIMIT * PATH_MAX);
    if (!file_read(AT_FDCWD, path_join(arena, objects, "info/alternates"), &content))
        return;
    bool is_trusted = !path_within(objects, policy->workspace) && !path_within(objects, git->common);
    struct strings lines = {0};
    strings_split(arena, &lines, buffer_text(&content), "\n");
    for (size_t i = 0; i < lines.count && i < ALTERNATE_LIMIT && git->alternates.count < ALTERNATE_LIMIT; i++) {
        struct location store = locate(arena, objects, lines.items[i]);
        if (strings_contain(&git->alternates, store.path) || !is_object_store(arena, &store))
            continue;
        if (is_trusted || path_within(store.path, policy->workspace) ||
            shares_a_commit(arena, git->common, store.folder)) {
            list_add(arena, &git->alternates, store.path);
            follow(arena, policy, git, store.path);
        } else {
            strings_add_once(arena, &git->unproven_stores, store.path);
        }
    }
}

void git_gather_alternates(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    follow(arena, policy, &facts->git, path_join(arena, facts->git.common, "objects"));
}
