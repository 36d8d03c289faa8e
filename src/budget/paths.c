/* The paths that a budget allows. The disk is never looked at under the lock. */
#include "base/path.h"
#include "base/text.h"
#include "budget/budget.h"
#include "policy/reach.h"

#include <limits.h>

#define PATH_COUNT_LIMIT 10000

struct followed {
    const char *name, *path;
};

/* The name is not made normal first: "link/.." is the folder above where the link leads, as for the kernel. */
static bool follow(struct arena *arena, const char *text, struct followed *followed, cordon_error **error)
{
    if (!text || !text[0] || strlen(text) >= PATH_MAX)
        return fail_with_hint(error, ERROR_INVALID, "name a file or folder", "the path is %s",
                              text && text[0] ? "too long" : "empty");
    const struct caller process = caller_capture(arena, NULL);
    const char *start = text[0] == '/' ? "" : caller_directory(&process, error);
    if (!start)
        return false;
    struct route route;
    followed->name = arena_format(arena, "%s%s%s", start, start[0] ? "/" : "", text);
    if (!reach_follow(arena, followed->name, "/", &route, error))
        return false;
    followed->path = route.end;
    return true;
}

void budget_free_paths(struct allowed_path *paths)
{
    for (struct allowed_path *next; paths; paths = next) {
        next = paths->next;
        free(paths->name);
        free(paths->path);
        free(paths);
    }
}

static bool add(cordon_budget *budget, const struct followed *followed, cordon_error **error)
{
    for (const struct allowed_path *known = budget->paths; known; known = known->next)
        if (text_equal(known->name, followed->name) && text_equal(known->path, followed->path))
            return true;
    if (budget->path_count == PATH_COUNT_LIMIT)
        return fail_with_hint(error, ERROR_INVALID, "allow the folders that hold them", "there are more than %d paths",
                              PATH_COUNT_LIMIT);
    struct allowed_path *added = malloc(sizeof *added);
    if (added)
        *added = (struct allowed_path){NULL, strdup(followed->name), strdup(followed->path)};
    if (!added || !added->name || !added->path) {
        budget_free_paths(added);
        return fail_no_memory(error);
    }
    added->next = budget->paths;
    budget->paths = added;
    budget->path_count++;
    return true;
}

bool cordon_budget_allow_path(cordon_budget *budget, const char *path, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct followed followed;
    if (!cordon_budget_check_permission(budget, CORDON_PERMIT_FILESYSTEM, error))
        return false;
    bool is_followed = follow(&arena, path, &followed, error);
    pthread_mutex_lock(&budget->lock);
    /* Even on failure: a caller who meant to narrow the budget is not left with every path. */
    budget->lists_paths = true;
    bool is_added = is_followed && add(budget, &followed, error);
    pthread_mutex_unlock(&budget->lock);
    return is_added;
}

bool cordon_budget_revoke_path(cordon_budget *budget, const char *path, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_error cordon_error *cause = NULL;
    struct followed followed = {"", ""};
    if (!budget_check_handle(budget, error))
        return false;
    /* A link may lead elsewhere by now, or nowhere, so the name that was allowed counts too. */
    follow(&arena, path, &followed, &cause);
    pthread_mutex_lock(&budget->lock);
    size_t before = budget->path_count;
    for (struct allowed_path **at = &budget->paths; *at;) {
        struct allowed_path *known = *at;
        if (text_equal(known->name, followed.name) || text_equal(known->path, followed.path)) {
            *at = take(known->next);
            budget_free_paths(known);
            budget->path_count--;
        } else {
            at = &known->next;
        }
    }
    bool was_listed = budget->path_count < before;
    pthread_mutex_unlock(&budget->lock);
    if (was_listed)
        return true;
    error_set(&cause, ERROR_NOT_FOUND, "%s is not on the list of allowed paths", followed.name);
    error_hint(&cause, "name a path that was given to cordon_budget_allow_path");
    error_move(error, &cause);
    return false;
}

bool cordon_budget_check_path(cordon_budget *budget, const char *path, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct followed followed;
    if (!cordon_budget_check_permission(budget, CORDON_PERMIT_FILESYSTEM, error) ||
        !follow(&arena, path, &followed, error))
        return false;
    pthread_mutex_lock(&budget->lock);
    bool is_allowed = !budget->lists_paths;
    for (const struct allowed_path *known = budget->paths; known && !is_allowed; known = known->next)
        is_allowed = path_within(followed.path, known->path);
    pthread_mutex_unlock(&budget->lock);
    return is_allowed || fail_with_hint(error, ERROR_DENIED, "allow it with cordon_budget_allow_path",
                                        "%s is outside the allowed paths", followed.path);
}
