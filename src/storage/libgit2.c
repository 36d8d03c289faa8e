/* The library's name changes with each release while these calls do not, so they are declared here. */
#include "storage/libgit2.h"

#include "base/library.h"
#include "base/scope.h"
#include "base/text.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/eventfd.h>

#define NEWEST_MINOR 20
#define OBJECT_BLOB 3
#define SHOW_BINARY (UINT32_C(1) << 30)

struct options {
    unsigned version;
    uint32_t flags;
    uint64_t rest[32];
};

struct output {
    char *bytes;
    size_t reserved, length;
};

/* clang-format off */
#define LIBGIT2_FUNCTIONS(each) \
    each(libgit2_init, int, void) \
    each(diff_options_init, int, struct options *, unsigned) \
    each(patch_from_buffers, int, void **, const void *, size_t, const char *, const void *, size_t, const char *, \
         const struct options *) \
    each(patch_line_stats, int, size_t *, size_t *, size_t *, const void *) \
    each(patch_to_buf, int, struct output *, void *) \
    each(patch_free, void, void *) \
    each(buf_dispose, void, struct output *) \
    each(repository_new, int, struct ignore_list **) \
    each(repository_set_config, int, struct ignore_list *, void *) \
    each(repository_free, void, struct ignore_list *) \
    each(config_new, int, void **) \
    each(config_free, void, void *) \
    each(ignore_add_rule, int, struct ignore_list *, const char *) \
    each(ignore_path_is_ignored, int, int *, struct ignore_list *, const char *) \
    each(odb_hash, int, unsigned char *, const void *, size_t, int)
/* clang-format on */

/* Constant once loaded; a failed load is tried again. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_loaded;
static struct {
    LIBGIT2_FUNCTIONS(LIBRARY_MEMBER)
} git;

static bool load(cordon_error **error)
{
    pthread_mutex_lock(&lock);
    for (int minor = NEWEST_MINOR; !is_loaded && minor >= 0; minor--) {
        char name[32];
        text_format(name, sizeof name, "libgit2.so.1.%d", minor);
        is_loaded = library_load(name, "git_", LIBGIT2_FUNCTIONS(LIBRARY_NAME), &git) && git.libgit2_init() > 0;
    }
    pthread_mutex_unlock(&lock);
    if (is_loaded)
        return true;
    /* dlopen sets no errno, so this asks whether descriptors have run out. */
    auto_close int spare = eventfd(0, EFD_CLOEXEC);
    int cause = spare < 0 ? errno : 0;
    return fail_with_cause(error, cause, ERROR_UNAVAILABLE, "install libgit2 1.x (libgit2-dev on Debian and Ubuntu)",
                           "cannot load libgit2, which compares files");
}

bool libgit2_hash(const struct buffer *content, unsigned char hash[LIBGIT2_HASH_SIZE], cordon_error **error)
{
    return (is_loaded || load(error)) && (git.odb_hash(hash, buffer_text(content), content->length, OBJECT_BLOB) == 0 ||
                                          fail(error, ERROR_SYSTEM, "libgit2 could not hash a file"));
}

static void take_body(const struct output *output, struct comparison *comparison, struct buffer *body)
{
    const char *start = output->length ? strstr(output->bytes, "\n@@ ") : NULL;
    if (output->length && !start)
        comparison->is_binary = (start = strstr(output->bytes, "\nGIT binary patch\n")) != NULL;
    if (start && body)
        buffer_append(body, start + 1, (size_t)(output->bytes + output->length - start - 1));
}

bool libgit2_compare(const struct buffer *old, const struct buffer *new, struct comparison *comparison,
                     struct buffer *body, cordon_error **error)
{
    if (!is_loaded && !load(error))
        return false;
    *comparison = (struct comparison){0};
    struct options options = {0};
    struct output output = {0};
    void *patch = NULL;
    bool is_made = git.diff_options_init(&options, 1) == 0;
    options.flags = SHOW_BINARY;
    is_made = is_made &&
              git.patch_from_buffers(&patch, buffer_text(old), old->length, "file", buffer_text(new), new->length,
                                     "file", &options) == 0 &&
              git.patch_line_stats(NULL, &comparison->added, &comparison->removed, patch) == 0 &&
              git.patch_to_buf(&output, patch) == 0;
    if (is_made)
        take_body(&output, comparison, body);
    git.buf_dispose(&output);
    git.patch_free(patch);
    return is_made || fail(error, ERROR_SYSTEM, "libgit2 could not compare the files");
}

/* A repository with no folder and an empty config. The first pattern matches all, so libgit2 looks at no other list. */
struct ignore_list *libgit2_ignore_new(cordon_error **error)
{
    if (!is_loaded && !load(error))
        return NULL;
    struct ignore_list *list = NULL;
    void *config = NULL;
    bool is_made = git.repository_new(&list) == 0 && git.config_new(&config) == 0;
    if (is_made)
        git.repository_set_config(list, config);
    git.config_free(config);
    if ((is_made || fail_no_memory(error)) && libgit2_ignore_add(list, "!*\n", error))
        return list;
    libgit2_ignore_free(list);
    return NULL;
}

bool libgit2_ignore_add(struct ignore_list *list, const char *lines, cordon_error **error)
{
    return git.ignore_add_rule(list, lines) == 0 || fail(error, ERROR_SYSTEM, "libgit2 could not read an ignore file");
}

bool libgit2_ignore_matches(struct ignore_list *list, const char *path)
{
    int is_ignored = 0;
    return git.ignore_path_is_ignored(&is_ignored, list, path) == 0 && is_ignored;
}

void libgit2_ignore_free(struct ignore_list *list)
{
    if (list)
        git.repository_free(list);
}
