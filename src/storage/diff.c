#include "storage/diff.h"

#include "base/text.h"
#include "storage/blob_id.h"
#include "storage/libgit2.h"

#include <fcntl.h>
#include <inttypes.h>

#define FILE_LIMIT ((size_t)256 << 20)

struct differ {
    const struct store *store;
    int layer;
    const struct log *log;
    struct buffer *out;
    cordon_error **error;
    bool is_sha256;
    cordon_diff_format format;
    struct comparison total;
    size_t count;
    json_object *list;
    bool failed;
};

/* The body of one file's patch. git applies a binary one only if both ids are whole and right. */
struct patch {
    struct buffer *body;
    char old_id[GIT_ID_SIZE], new_id[GIT_ID_SIZE];
};

/* 0 for what git does not track. */
static unsigned git_mode(mode_t mode)
{
    return S_ISLNK(mode) ? 0120000 : !S_ISREG(mode) ? 0 : mode & S_IXUSR ? 0100755 : 0100644;
}

/* Quotes a name as git does, which also keeps control characters from the terminal. */
static void put_name(struct buffer *out, const char *prefix, const char *path, bool quotes_spaces)
{
    bool is_plain = !quotes_spaces || !strchr(path, ' ');
    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        is_plain &= *at >= ' ' && *at < 127 && *at != '"' && *at != '\\';
    buffer_format(out, "%s%s", is_plain ? "" : "\"", prefix);
    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        buffer_format(out, *at < ' ' || *at >= 127 ? "\\%03o" : *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    buffer_append_text(out, is_plain ? "" : "\"");
}

/* A side that does not exist has an id of zeros. */
static bool identify(struct differ *differ, const struct buffer *content, unsigned mode, char id[GIT_ID_SIZE])
{
    if (mode)
        return blob_id(content, differ->is_sha256, id, differ->error);
    git_format_id(id, (const unsigned char[GIT_SHA256_SIZE]){0}, differ->is_sha256 ? GIT_SHA256_SIZE : GIT_SHA1_SIZE);
    return true;
}

/* patch may be NULL. */
static bool compare(struct differ *differ, const char *path, unsigned old_mode, unsigned new_mode,
                    struct comparison *comparison, struct patch *patch)
{
    auto_buffer struct buffer old = BUFFER_UP_TO(FILE_LIMIT);
    auto_buffer struct buffer new = BUFFER_UP_TO(FILE_LIMIT);
    if ((!old_mode || entry_content(differ->store->workspace, path, old_mode, &old)) &&
        (!new_mode || entry_content(differ->layer, path, new_mode, &new)))
        return libgit2_compare(&old, &new, comparison, patch ? patch->body : NULL, differ->error) &&
               (!patch ||
                (identify(differ, &old, old_mode, patch->old_id) && identify(differ, &new, new_mode, patch->new_id)));
    *comparison = (struct comparison){.is_binary = true};
    /* A running command may have removed it since the scan. */
    if (!patch || errno == ENOENT)
        return true;
    error_set_errno(differ->error, "cannot put %s in a patch", path);
    error_hint(differ->error, "--stat lists it; a patch holds files that you can read, up to 256 MiB each");
    return false;
}

static void put_side(struct buffer *out, const char *sign, const char *prefix, const char *path, unsigned mode)
{
    buffer_append_text(out, sign);
    put_name(out, mode ? prefix : "", mode ? path : "/dev/null", true);
    buffer_append_text(out, "\n");
}

static bool put_patch(struct differ *differ, const char *path, unsigned old_mode, unsigned new_mode)
{
    if (!old_mode && !new_mode)
        return true;
    struct comparison comparison;
    auto_buffer struct buffer body = BUFFER_UP_TO(differ->out->limit);
    struct patch patch = {.body = &body};
    if (!compare(differ, path, old_mode, new_mode, &comparison, &patch))
        return false;
    struct buffer *out = differ->out;
    out->failed |= body.failed;
    if (!patch.old_id[0] || (old_mode == new_mode && !body.length))
        return true;
    buffer_append_text(out, "diff --git ");
    put_name(out, "a/", path, true);
    buffer_append_text(out, " ");
    put_name(out, "b/", path, true);
    if (!old_mode || !new_mode)
        buffer_format(out, "\n%s file mode %o", old_mode ? "deleted" : "new", old_mode | new_mode);
    else if (old_mode != new_mode)
        buffer_format(out, "\nold mode %o\nnew mode %o", old_mode, new_mode);
    if (body.length || !old_mode || !new_mode)
        buffer_format(out, "\nindex %s..%s", patch.old_id, patch.new_id);
    if (old_mode == new_mode)
        buffer_format(out, " %o", old_mode);
    buffer_append_text(out, "\n");
    if (body.length && !comparison.is_binary) {
        put_side(out, "--- ", "a/", path, old_mode);
        put_side(out, "+++ ", "b/", path, new_mode);
    }
    buffer_append(out, buffer_text(&body), body.length);
    return true;
}

/* git refuses a whole patch that names anything in a git folder. */
static bool is_gits_own(const char *path)
{
    for (const char *at = path; (at = strcasestr(at, ".git")); at++)
        if ((at == path || at[-1] == '/') && (!at[4] || at[4] == '/'))
            return true;
    return false;
}

static bool write_patch(struct differ *differ, const struct change *change, const struct entry *now)
{
    unsigned old_mode = git_mode(now->mode);
    unsigned new_mode = git_mode(change->mode);
    if (is_gits_own(change->path))
        return true;
    struct entry staged = {0};
    if (new_mode)
        entry_read(differ->layer, change->path, &staged);
    if (staged.size > FILE_LIMIT || (old_mode && now->size > FILE_LIMIT)) {
        log_warning(differ->log, "%s is larger than 256 MiB, so the patch leaves it out; `cordon apply` carries it",
                    change->path);
        return true;
    }
    if (S_ISLNK(old_mode) == S_ISLNK(new_mode))
        return put_patch(differ, change->path, old_mode, new_mode);
    return put_patch(differ, change->path, old_mode, 0) && put_patch(differ, change->path, 0, new_mode);
}

static const char *status_of(const struct change *change)
{
    return !change->mode ? "deleted" : change->before.mode ? "modified" : "added";
}

static void write_line(struct buffer *out, const struct change *change, const struct comparison *comparison,
                       bool is_protected)
{
    mode_t mode = change->mode ? change->mode : change->before.mode;
    buffer_format(out, "%-8s ", status_of(change));
    put_name(out, "", change->path, false);
    if (S_ISDIR(mode))
        buffer_append_text(out, "/");
    else if (comparison->is_binary)
        buffer_append_text(out, " | binary");
    else
        buffer_format(out, " | +%zu -%zu", comparison->added, comparison->removed);
    if (change->before.mode && change->before.mode != mode && (change->before.mode & S_IFMT) == (mode & S_IFMT))
        buffer_format(out, " (mode %o to %o)", change->before.mode & ENTRY_PERMISSIONS, mode & ENTRY_PERMISSIONS);
    buffer_format(out, "%s%s\n", change->is_stale ? " (conflict)" : "", is_protected ? " (protected)" : "");
}

static void write_json(bool *failed, json_object *list, const struct change *change,
                       const struct comparison *comparison, bool is_protected)
{
    mode_t mode = change->mode ? change->mode : change->before.mode;
    char permissions[8];
    text_format(permissions, sizeof permissions, "%04o", mode & ENTRY_PERMISSIONS);
    json_object *item = json_put_object(failed, list, NULL);
    json_put_text(failed, item, "path", change->path);
    json_put_text(failed, item, "status", status_of(change));
    json_put_text(failed, item, "type", S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "link" : "file");
    json_put_text(failed, item, "mode", permissions);
    json_put_bool(failed, item, "binary", comparison->is_binary);
    json_put_number(failed, item, "insertions", (int64_t)comparison->added);
    json_put_number(failed, item, "deletions", (int64_t)comparison->removed);
    json_put_bool(failed, item, "conflict", change->is_stale);
    json_put_bool(failed, item, "protected", is_protected);
}

static bool write_change(struct differ *differ, const struct stage_part *part, const struct change *change)
{
    struct entry now;
    struct comparison comparison = {0};
    bool is_protected = apply_is_protected(&part->protected, change);
    if (!entry_read(part->store->workspace, change->path, &now))
        return fail_errno(differ->error, "cannot look at %s", change->path);
    /* A hidden file's content must not appear as the old side of a diff. */
    if (differ->format == CORDON_DIFF_PATCH)
        return is_protected || part->prefix[0] || write_patch(differ, change, &now);
    if (!is_protected && !compare(differ, change->path, git_mode(now.mode), git_mode(change->mode), &comparison, NULL))
        return false;
    differ->total.added += comparison.added;
    differ->total.removed += comparison.removed;
    struct change shown = *change;
    shown.path = entry_path(part->store->arena, part->prefix, change->path);
    if (differ->format == CORDON_DIFF_STAT)
        write_line(differ->out, &shown, &comparison, is_protected);
    else
        write_json(&differ->failed, differ->list, &shown, &comparison, is_protected);
    return true;
}

/* What would stop an apply, or may run unasked, has a line of its own even in a folder that is folded. */
static bool needs_attention(const struct stage_part *part, const struct planted *planted, const struct change *change)
{
    list_each (file, &planted->files)
        if (text_equal(file->path, change->path))
            return true;
    return change->is_stale || apply_is_protected(&part->protected, change);
}

static void write_group(struct buffer *out, const char *word, const struct row *group)
{
    buffer_format(out, "%-8s ", word);
    put_name(out, "", group->path, false);
    if (group->first > 1)
        buffer_format(out, "/ | %" PRId64 " changes", group->first);
    buffer_append_text(out, "\n");
}

static bool write_part(struct differ *differ, const struct stage_part *part, const struct planted *planted)
{
    auto_close int layer = entry_open(part->store->folder, STAGE_LAYER, O_PATH | O_DIRECTORY);
    differ->store = part->store;
    differ->layer = layer;
    differ->count += part->chosen.count;
    struct rows groups = {0};
    if (differ->format == CORDON_DIFF_STAT)
        groups = selection_group_ignored(part->store->arena, &part->chosen);
    list_each (change, &part->chosen) {
        struct row *group = change->ignored_at ? (struct row *)rows_find(&groups, change->ignored_at) : NULL;
        bool is_folded = group && group->first > 1;
        if (is_folded && !group->second++)
            write_group(differ->out, text_equal(group->path, GIT_OBJECTS) ? "folded" : "ignored", group);
        if ((!is_folded || needs_attention(part, planted, change)) && !write_change(differ, part, change))
            return false;
    }
    return true;
}

bool diff_write(const struct selection *selection, const struct planted *planted, const struct log *log,
                cordon_diff_format format, struct buffer *out, cordon_error **error)
{
    if ((unsigned)format > CORDON_DIFF_JSON)
        return fail(error, ERROR_INVALID, "%d is not a format of a diff", (int)format);
    const struct store *store = selection->parts.items[0].store;
    auto_json json_object *root = json_object_new_object();
    struct differ differ = {
        store, -1, log, out, error, git_uses_sha256(store->arena, store->workspace_path), format, .failed = !root};
    json_put_number(&differ.failed, root, "version", 1);
    json_put_text(&differ.failed, root, "stage", store->name);
    differ.list = json_put_array(&differ.failed, root, "changes");
    list_each (part, &selection->parts)
        if (!write_part(&differ, part, planted))
            return false;
    json_object *skipped = json_put_array(&differ.failed, root, "skipped");
    struct rows groups = selection_group_ignored(store->arena, &selection->skipped);
    list_each (group, &groups) {
        json_object *item = json_put_object(&differ.failed, skipped, NULL);
        json_put_text(&differ.failed, item, "path", group->path);
        json_put_number(&differ.failed, item, "changes", group->first);
        if (format == CORDON_DIFF_STAT)
            write_group(out, "skipped", group);
    }
    if (format == CORDON_DIFF_STAT && differ.count)
        buffer_format(out, "%zu changed, +%zu -%zu\n", differ.count, differ.total.added, differ.total.removed);
    if (!arena_check(store->arena, error))
        return false;
    if (format != CORDON_DIFF_JSON)
        return true;
    planted_report(planted, &differ.failed, root);
    const char *text = differ.failed ? NULL : json_text(root);
    return (text && buffer_format(out, "%s\n", text)) || fail_no_memory(error);
}
