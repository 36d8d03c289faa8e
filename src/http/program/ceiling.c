#include "http/program/ceiling.h"

#include "backend/backend.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "base/units.h"
#include "http/program/egress.h"
#include "http/program/settings.h"
#include "http/program/stored.h"
#include "plan/account.h"
#include "sandbox/long_lived.h"
#include "storage/home.h"

#include <inttypes.h>
#include <sys/param.h>

#define DEFAULT_MEMORY (512 * MEBIBYTE)
#define MOVE_IN_SECONDS 30
#define FIRST_USER_ID 1000

static struct served_choices served;

static bool check_options(const struct policy *policy, cordon_error **error)
{
    const cordon_config *config = settings.config;
    const char *no_workspace_hint = "leave it out; clients upload their files, and --read shows a folder to all";
    const char *lasting_hint = "leave it out; a snapshot keeps a sandbox's files";
    const struct {
        bool is_set;
        const char *option, *hint;
    } unfit[] = {
        {policy->full_access, "full-access", "choose another --policy; a server runs nothing on the host"},
        {cordon_config_get(config, "workspace") != NULL, "--workspace", no_workspace_hint},
        {cordon_config_get(config, "directory") != NULL, "--directory", no_workspace_hint},
        {policy->mount_at != NULL, "--mount-at", no_workspace_hint},
        {policy->stage != NULL, "--stage", no_workspace_hint},
        {policy->atomic, "--atomic", no_workspace_hint},
        {policy->write.count != 0, "--write",
         "use --read; through a writable folder, sandboxes would reach each other"},
        {policy->home != NULL, "--home", lasting_hint},
        {policy->private_paths.count != 0, "--private", lasting_hint},
        {policy->network.publish.count != 0, "--publish", "leave it out; clients reach ports through the server"},
        {policy->network.asks, "--ask", "name the hosts with --allow; nobody is there to answer"},
        {policy->user != NULL, "--user", "leave it out; clients choose among the image's accounts"},
        {cordon_config_get(config, "timeout") != NULL, "--timeout", "use --max-life; clients time their own commands"},
        {cordon_config_get(config, "idle") != NULL, "--idle", "use --max-life"},
    };
    for (size_t i = 0; i < COUNT_OF(unfit); i++)
        if (unfit[i].is_set)
            return fail_with_hint(error, ERROR_INVALID, unfit[i].hint, "%s cannot apply to a server's sandboxes",
                                  unfit[i].option);
    return true;
}

/* The policy's image, as from --image, is the template "base". */
static bool adopt_image(const char *image, cordon_error **error)
{
    list_each (template, &settings.templates)
        if (text_equal(template->name, "base"))
            return text_equal(template->image, image) ||
                   fail_with_hint(error, ERROR_INVALID, "leave out --image", "both --image and --template name 'base'");
    list_add(&settings.arena, &settings.templates, {"base", image});
    return true;
}

bool ceiling_settle(cordon_error **error)
{
    struct policy *policy = &settings.policy;
    const struct caller caller = config_caller(settings.config, &settings.arena);
    served = (struct served_choices){place_make_state(&settings.arena, &caller, "empty", error),
                                     .hidden = {settings.key_file, settings.tls_key}};
    config_mark_served(settings.config, served);
    config_mark_build(settings.config);
    if (!served.empty_folder ||
        !config_resolve(settings.config, &(struct call_choices){0}, &settings.arena, policy, error))
        return false;
    /* Pods use none of this machine's memory, and the namespace's quota is their cap. */
    if (!settings.max_memory)
        settings.max_memory = backend_declared(policy)->has_own_capacity
                                  ? (uint64_t)INT64_MAX
                                  : (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return check_options(policy, error) && (!policy->image || adopt_image(policy->image, error));
}

/* A template's wish yields to the operator's limit, since whoever creates the sandbox did not ask for it. */
static uint64_t within(uint64_t wish, uint64_t limit)
{
    return limit && (!wish || wish > limit) ? limit : wish;
}

bool ceiling_fit(struct guest_spec *spec, cordon_error **error)
{
    const struct limits *limits = &settings.policy.limits;
    char text[UNITS_TEXT_SIZE];
    uint64_t most = within(limits->memory, settings.max_memory);
    if (spec->memory > most)
        return fail_with_hint(error, ERROR_INVALID, "ask for less, or have the operator raise --memory or --max-memory",
                              "a sandbox may have at most %s of memory", units_format_size(text, most));
    if (limits->millicpus && spec->millicpus > roundup(limits->millicpus, 1000))
        return fail_with_hint(error, ERROR_INVALID, "ask for fewer, or have the operator raise --cpus",
                              "a sandbox may have at most %g CPUs", (double)limits->millicpus / 1000);
    uint64_t usual = settings.policy.names_memory && limits->memory ? limits->memory : DEFAULT_MEMORY;
    if (!spec->memory)
        spec->memory = within(spec->template.memory ? spec->template.memory : usual, most);
    spec->millicpus = within(spec->millicpus ? spec->millicpus : spec->template.millicpus, limits->millicpus);
    if (!backend_declared(&settings.policy)->has_own_capacity)
        spec->millicpus = MIN(spec->millicpus, (uint64_t)sysconf(_SC_NPROCESSORS_ONLN) * 1000);
    return true;
}

static bool set_each(cordon_config *config, const char *option, const struct strings *values, cordon_error **error)
{
    list_each (value, values)
        if (!cordon_config_set(config, option, *value, error))
            return false;
    return true;
}

/* Without '=', the option would pass one of the operator's variables through. */
static bool set_variables(cordon_config *config, const struct strings *variables, cordon_error **error)
{
    list_each (variable, variables)
        if (!strchr(*variable, '='))
            return fail(error, ERROR_INVALID, "a variable has no value");
    return set_each(config, "env", variables, error);
}

static bool configure(struct arena *arena, cordon_config *config, const struct guest_spec *spec, cordon_error **error)
{
    struct strings own_addresses = {0};
    const char *memory = arena_format(arena, "%" PRIu64 "K", spec->memory / KIBIBYTE);
    const char *cpus = arena_format(arena, "%" PRIu64 ".%03" PRIu64, spec->millicpus / 1000, spec->millicpus % 1000);
    return egress_name_server(arena, &own_addresses, error) && arena_check(arena, error) &&
           set_each(config, "deny", &own_addresses, error) && cordon_config_set(config, "timeout", "0", error) &&
           cordon_config_set(config, "memory", memory, error) &&
           (!spec->millicpus || cordon_config_set(config, "cpus", cpus, error)) &&
           set_variables(config, &spec->template.env, error) && set_variables(config, &spec->env, error);
}

/* Clients tell by it whether a sandbox has kept its processes or started anew. */
static const char *make_boot_id(struct arena *arena)
{
    char id[33];
    if (!text_random(id, sizeof id))
        return NULL;
    return arena_format(arena, "%.8s-%.4s-4%.3s-8%.3s-%.12s\n", id, id + 8, id + 13, id + 17, id + 20);
}

/* Mirror and toolchain settings are mounted in the private HOME. Whatever the sandbox has under their names stays. */
static void link_settings(const struct plan *plan, const char *folder)
{
    auto_close int files = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat owner;
    if (files < 0 || fstat(files, &owner) != 0)
        return;
    const struct home home = {.files = files, .uid = owner.st_uid, .gid = owner.st_gid};
    list_each (mount, &plan->mounts)
        if (mount->kind != MOUNT_SCRATCH && path_below(mount->target, INSIDE_HOME))
            home_add_link(&home, path_below(mount->target, INSIDE_HOME), mount->target);
}

cordon_sandbox *ceiling_open(struct arena *arena, const struct guest_spec *spec, const char *folder,
                             cordon_error **error)
{
    struct served_choices choices = served;
    const struct stored *files = spec->template.files;
    choices.image = files && files->kind != STORED_HOME ? files->image : spec->template.image;
    choices.home = choices.image ? NULL : folder;
    choices.boot_id = make_boot_id(arena);
    if (choices.home && !folder_make(AT_FDCWD, folder, 0700)) {
        error_set_errno(error, "cannot make %s", folder);
        return NULL;
    }
    cordon_sandbox *sandbox = NULL;
    cordon_config *config = cordon_config_copy(settings.config);
    if (!config) {
        error_set_no_memory(error);
    } else if (configure(arena, config, spec, error) && (!files || stored_prepare(files, config, folder, error))) {
        config_mark_served(config, choices);
        sandbox = long_lived_open(settings.pool, config, error);
    }
    cordon_config_free(config);
    if (sandbox && choices.home)
        link_settings(&sandbox_of(sandbox)->plan, folder);
    if (sandbox && spec->has_rules && !egress_apply(sandbox, &spec->allow, &spec->deny, error))
        cordon_sandbox_close(take(sandbox));
    return sandbox;
}

static int errno_of_reading(cordon_sandbox *sandbox, const char *path)
{
    auto_error cordon_error *error = NULL;
    free(cordon_sandbox_read_file(sandbox, path, 1, NULL, &error));
    return error ? error->number : 0;
}

static bool is_taken(struct arena *arena, const struct image_facts *image, unsigned id)
{
    struct account account;
    return (account_find(arena, image->passwd, NULL, arena_format(arena, "%u", id), &account, NULL) && account.name) ||
           (image->group && strstr(image->group, arena_format(arena, ":%u:", id)));
}

/* Debian's /etc/profile replaces PATH, and the SDK runs each command in a login shell. Later files may add to it. */
static const char path_keeper[] = "[ -z \"${BASH-}\" ] || while IFS= read -rd '' cordon_entry; do\n"
                                  "    case $cordon_entry in PATH=*) PATH=${cordon_entry#PATH=} ;; esac\n"
                                  "done 2>/dev/null </proc/$$/environ\n"
                                  "unset cordon_entry\n";

/* The account comes last, so that an image that lacks a tool is left without it. */
static bool make_account(struct arena *arena, cordon_sandbox *sandbox, const struct account *account, bool is_new)
{
    static const char script[] = "[ ! -d /etc/profile.d ] || printf %s \"$5\" >/etc/profile.d/00-cordon-path.sh;"
                                 " mkdir -p \"$1\" && { chown \"$2:$3\" \"$1\" || :; } && { [ -z \"$4\" ] || {"
                                 " printf '\\n%s\\n' \"$4:x:$3:\" >>/etc/group &&"
                                 " printf '\\n%s\\n' \"$4:x:$2:$3::$1:/bin/sh\" >>/etc/passwd; }; }";
    const char *argv[] = {"/bin/sh",
                          "-c",
                          script,
                          "sh",
                          account->home,
                          arena_format(arena, "%u", account->uid),
                          arena_format(arena, "%u", account->gid),
                          is_new ? GUEST_USER : "",
                          path_keeper,
                          NULL};
    cordon_request *request = arena->failed ? NULL : cordon_request_new(argv, NULL);
    if (!request)
        return false;
    cordon_request_set_user(request, "0");
    cordon_request_set_directory(request, "/");
    cordon_request_add_env(request, "PATH=/usr/sbin:/usr/bin:/sbin:/bin");
    cordon_request_set_timeout(request, MOVE_IN_SECONDS);
    cordon_result *result = cordon_sandbox_run(sandbox, request, NULL);
    bool is_made = result && cordon_result_exit_code(result) == 0;
    cordon_result_free(result);
    cordon_request_free(request);
    return is_made;
}

void ceiling_move_in(struct arena *arena, cordon_sandbox *sandbox, struct guest_template *template)
{
    struct sandbox *inner = sandbox_of(sandbox);
    const struct image_facts *image = &inner->facts->image;
    if (template->image && (!template->user || text_equal(template->user, GUEST_USER))) {
        struct account account;
        bool is_new = !account_find(arena, image->passwd, image->group, GUEST_USER, &account, NULL);
        if (is_new) {
            unsigned id = FIRST_USER_ID;
            while (id < 2 * FIRST_USER_ID && is_taken(arena, image, id))
                id++;
            account = (struct account){.uid = id, .gid = id, .home = GUEST_HOME};
        }
        if ((!is_new && errno_of_reading(sandbox, account.home) == EISDIR) ||
            make_account(arena, sandbox, &account, is_new)) {
            template->user = GUEST_USER;
            template->directory = template->directory ? template->directory : account.home;
        }
    }
    if (!template->directory)
        template->directory = arena_copy(arena, sandbox->directory);
    pthread_mutex_lock(&inner->lock);
    sandbox->directory = inner->plan.directory = path_join(&inner->arena, sandbox->directory, template->directory);
    pthread_mutex_unlock(&inner->lock);
}

static bool prove(const char *name, const char *image, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct guest_spec spec = {.template = {name, .image = image}};
    const char *folder = arena_format(&arena, "%s/homes/trial", settings.state);
    cordon_sandbox *sandbox = ceiling_fit(&spec, error) ? ceiling_open(&arena, &spec, folder, error) : NULL;
    bool has_opened = sandbox != NULL;
    if (has_opened && errno_of_reading(sandbox, "/bin/bash") == ENOENT)
        log_warning(settings.log, "the template '%s' has no /bin/bash, which the SDK runs commands with", name);
    cordon_sandbox_close(sandbox);
    tree_remove(AT_FDCWD, folder);
    if (!has_opened)
        error_prefix(error, "the template '%s' gives no sandbox", name);
    return has_opened;
}

bool ceiling_prove(cordon_error **error)
{
    if (!sandbox_pool_new(&settings.pool, settings.config, error))
        return false;
    list_each (template, &settings.templates)
        if (!prove(template->name, template->image, error))
            return false;
    return settings.templates.count || prove("base", NULL, error);
}

void ceiling_close(void)
{
    sandbox_pool_free(take(settings.pool));
}
