#include "http/program/build.h"

#include "http/program/settings.h"
#include "http/program/startup.h"

#define LINE_LIMIT 4096
/* What a line costs beside its text. */
#define LINE_OVERHEAD 64
#define VARIABLES_LIMIT ((size_t)256 << 10)

const char *const step_names[] = {[STEP_FROM] = "FROM",       [STEP_RUN] = "RUN",   [STEP_ENV] = "ENV",
                                  [STEP_WORKDIR] = "WORKDIR", [STEP_USER] = "USER", [STEP_COPY] = "COPY"};
struct build_list builds = TAILQ_HEAD_INITIALIZER(builds);

/* The text must last as long as the build. */
static void add_line(struct build *build, const char *text, bool is_error)
{
    char now[TEXT_TIME_SIZE];
    struct arena *arena = &build->draft.arena;
    list_add(arena, &build->lines, {arena_copy(arena, text_time_now(now, true)), text, build->step, is_error});
}

static void end_line(struct build *build, struct buffer *line)
{
    if (line->length > 0 && build->logged < BUILD_LOG_LIMIT) {
        add_line(build, arena_copy(&build->draft.arena, buffer_text(line)), false);
        build->logged += line->length + LINE_OVERHEAD;
        if (build->logged >= BUILD_LOG_LIMIT)
            add_line(build, "the log is full, so further output is left out", false);
    }
    buffer_clear(line);
}

static bool log_output(void *context, cordon_stream stream, const char *bytes, size_t length)
{
    struct build *build = context;
    struct buffer *line = &build->partial_lines[stream == CORDON_STDERR];
    for (size_t i = 0; i < length && build->logged < BUILD_LOG_LIMIT; i++) {
        if (bytes[i] == '\n' || bytes[i] == '\r' || line->length >= LINE_LIMIT)
            end_line(build, line);
        if (bytes[i] && bytes[i] != '\n' && bytes[i] != '\r')
            buffer_append(line, bytes + i, 1);
    }
    return true;
}

static void forget(struct build *build)
{
    TAILQ_REMOVE(&builds, build, others);
    arena_free(&build->draft.arena);
    free(build);
}

static void conclude(void *context, const cordon_error *error)
{
    struct build *build = context;
    struct arena *arena = &build->draft.arena;
    char now[TEXT_TIME_SIZE];
    build->status = error ? BUILD_FAILED : BUILD_READY;
    build->ended_at = arena_copy(arena, text_time_now(now, true));
    if (error)
        build->failure = arena_format(arena, "%s%s%s", error->message, error->hint[0] ? "; " : "", error->hint);
    add_line(build, error ? build->failure : "the template is ready", error);
    log_debug(settings.log, "build %s of key %s: %s", build->draft.build_id, build->owner->id,
              error ? "failed" : "ready");
    timer_set(&build->patience, NO_DEADLINE);
    if (build->guest && build->guest->state != GUEST_ENDED)
        guest_end(build->guest, "built", NULL, NULL);
    guest_release(take(build->guest));
    uploads_release(take(build->uploads));
    stored_release(take(build->draft.files));
    buffer_free(&build->partial_lines[0]);
    buffer_free(&build->partial_lines[1]);
}

void build_refuse(struct build *build, const cordon_error *error)
{
    conclude(build, error);
}

static void give_up(void *context)
{
    auto_error cordon_error *error = NULL;
    error_set(&error, ERROR_CANCELLED, "the build was never started");
    conclude(context, error);
}

/* Each failure of a step names it. */
static void fail_step(struct build *build, const cordon_error *cause)
{
    auto_error cordon_error *error = NULL;
    error_copy(&error, cause);
    const struct build_step *step = build->step < build->steps.count ? &build->steps.items[build->step] : NULL;
    if (!step)
        error_prefix(&error, "the start or ready command failed");
    else if (step->kind == STEP_RUN)
        error_prefix(&error, "failed to run command '%.200s'", step->arguments.items[0]);
    else
        error_prefix(&error, "%s %.200s", step_names[step->kind], step->arguments.items[0]);
    conclude(build, error);
}

static void publish(struct build *build)
{
    auto_error cordon_error *error = NULL;
    if (build->failure)
        error_set(&error, ERROR_CANCELLED, "%s", build->failure);
    if (error || !arena_check(&build->draft.arena, &error))
        conclude(build, error);
    else
        catalog_add(&build->draft, conclude, build);
}

static bool store(void *context, cordon_error **error)
{
    struct build *build = context;
    return storing_work(&build->storing, error);
}

/* The start command is tried after the files are stored, so that what it leaves behind is not among them. */
static void finish_storing(void *context, const cordon_error *cause)
{
    struct build *build = context;
    const struct guest_template *template = &build->draft.template;
    auto_error cordon_error *error = NULL;
    build->draft.files = storing_end(&build->storing, cause, &error);
    if (!build->draft.files) {
        conclude(build, error);
    } else if (template->start_command || template->ready_command) {
        add_line(build, "trying the start and ready commands", false);
        build->task.on_output = log_output;
        task_start(&build->task, build->guest, startup_request(template, true));
    } else {
        publish(build);
    }
}

static void begin_storing(struct build *build)
{
    auto_error cordon_error *error = NULL;
    build->storing = (struct storing){build->guest->sandbox, .origin = build->guest->spec.template.files};
    if (!storing_begin(&build->storing, build->owner, &error)) {
        conclude(build, error);
        return;
    }
    build->job = (struct guest_job){store, finish_storing, .context = build};
    guest_submit(build->guest, &build->job, JOB_BUILD);
}

/* For the inside of double quotes, where only $NAME and ${...} keep their meaning. */
static const char *escape_value(struct arena *arena, const char *value)
{
    char *escaped = arena_alloc(arena, 2 * strlen(value) + 1), *out = escaped;
    for (; escaped && *value; *out++ = *value++)
        if (strchr("\\\"`", *value) ||
            (*value == '$' && value[1] != '{' && value[1] != '_' && ((value[1] | ' ') < 'a' || (value[1] | ' ') > 'z')))
            *out++ = '\\';
    return escaped ? escaped : "";
}

static cordon_request *make_request(struct build *build, const struct build_step *step, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct guest_template template = build->draft.template;
    const struct strings *given = &step->arguments;
    struct strings arguments = {0};
    bool is_gzip = false;
    if (step->kind == STEP_RUN && given->count > 1 && given->items[1][0])
        template.user = given->items[1];
    if (step->kind == STEP_ENV) {
        for (size_t i = 1; i < given->count; i += 2)
            strings_add(&arena, &arguments, escape_value(&arena, given->items[i]));
    } else if (step->kind == STEP_COPY) {
        if ((build->input = uploads_open(build->uploads, step->hash, &is_gzip, error)) < 0)
            return NULL;
        for (size_t i = 0; i < 4; i++)
            strings_add(&arena, &arguments, i < given->count ? given->items[i] : "");
        strings_add(&arena, &arguments, is_gzip ? "-xzpf" : "-xpf");
    } else {
        strings_add(&arena, &arguments, given->items[0]);
    }
    bool as_root = step->kind != STEP_RUN && step->kind != STEP_ENV;
    cordon_request *request =
        arena.failed ? NULL : task_request(step_names[step->kind], &template, as_root, &arguments);
    if (request && build->input >= 0)
        cordon_request_set_stdin_fd(request, build->input);
    return request;
}

static void run_step(struct build *build)
{
    if (build->step == build->steps.count) {
        begin_storing(build);
        return;
    }
    auto_error cordon_error *error = NULL;
    const struct build_step *step = &build->steps.items[build->step];
    add_line(build, arena_format(&build->draft.arena, "%s %.200s", step_names[step->kind], step->arguments.items[0]),
             false);
    cordon_request *request = make_request(build, step, &error);
    build->task.on_output = step->kind == STEP_ENV || step->kind == STEP_WORKDIR ? NULL : log_output;
    if (error)
        fail_step(build, error);
    else
        task_start(&build->task, build->guest, request);
}

/* ENV prints each value with a NUL after it, and WORKDIR the whole path. */
static bool take_effect(struct build *build, const cordon_result *result, cordon_error **error)
{
    const struct build_step *step = &build->steps.items[build->step];
    struct guest_template *template = &build->draft.template;
    struct arena *arena = &build->draft.arena;
    size_t length = 0, total = 0;
    const char *printed = cordon_result_stdout(result, &length), *end = printed + length;
    if (step->kind == STEP_USER)
        template->user = step->arguments.items[0];
    if (step->kind == STEP_WORKDIR && (printed[0] != '/' || length >= PATH_MAX))
        return fail(error, ERROR_INVALID, "the path is too long");
    if (step->kind == STEP_WORKDIR)
        template->directory = arena_copy(arena, printed);
    for (size_t i = 0; step->kind == STEP_ENV && i < step->arguments.count; i += 2) {
        if (printed >= end || cordon_result_truncated(result))
            return fail(error, ERROR_INVALID, "the values are longer than --max-output");
        variables_set(arena, &template->env, step->arguments.items[i], printed);
        printed += strlen(printed) + 1;
    }
    list_each (variable, &template->env)
        total += strlen(*variable);
    return (total <= VARIABLES_LIMIT || fail(error, ERROR_INVALID, "a template has at most 256K of variables")) &&
           arena_check(arena, error);
}

static void finish_task(void *context, const cordon_result *result, const cordon_error *cause)
{
    struct build *build = context;
    auto_error cordon_error *error = NULL;
    end_line(build, &build->partial_lines[0]);
    end_line(build, &build->partial_lines[1]);
    if (build->input >= 0)
        close(take_fd(&build->input));
    if (!result) {
        fail_step(build, cause);
    } else if (build->step == build->steps.count) {
        publish(build);
    } else if (take_effect(build, result, &error)) {
        build->step++;
        run_step(build);
    } else {
        fail_step(build, error);
    }
}

static void begin_steps(void *context, struct guest *guest, const cordon_error *error)
{
    struct build *build = context;
    if (!guest) {
        fail_step(build, error);
        return;
    }
    build->guest = guest_hold(guest);
    if (build->failure)
        publish(build);
    else
        run_step(build);
}

void build_start(struct build *build)
{
    const struct guest_template *template = &build->draft.template;
    bool failed = false;
    auto_json json_object *metadata = json_object_new_object();
    json_put_text(&failed, metadata, "cordon.build", build->draft.build_id);
    struct guest_spec spec = {.template = {.id = template->id, .image = template->image, .files = template->files},
                              .memory = template->memory,
                              .millicpus = template->millicpus,
                              .metadata = metadata,
                              .life = earlier(BUILD_TIME_LIMIT, settings.max_life)};
    build->status = BUILD_RUNNING;
    timer_set(&build->patience, NO_DEADLINE);
    guest_open(build->owner, &spec, begin_steps, build);
}

static bool make_room(const struct key *owner, cordon_error **error)
{
    size_t ended = 0, unfinished = 0;
    for (struct build *build = TAILQ_LAST(&builds, build_list), *older; build; build = older) {
        older = TAILQ_PREV(build, build_list, others);
        if (build->owner == owner && !build->ended_at)
            unfinished++;
        else if (build->owner == owner && ++ended > BUILD_COUNT_LIMIT)
            forget(build);
    }
    return unfinished < BUILD_COUNT_LIMIT || fail_with_hint(error, ERROR_EXCEEDED, "wait for them, or delete them",
                                                            "this key has %zu unfinished builds", unfinished);
}

struct build *build_new(const struct key *owner, const char *reference, const struct strings *tags,
                        cordon_error **error)
{
    struct build *build = malloc(sizeof *build);
    if (!build)
        return error_set_no_memory(error), NULL;
    *build =
        (struct build){.patience = {give_up, .context = build},
                       .task = {finish_task, .context = build},
                       .partial_lines = {BUFFER_UP_TO(2 * (size_t)LINE_LIMIT), BUFFER_UP_TO(2 * (size_t)LINE_LIMIT)},
                       .input = -1};
    TAILQ_INSERT_TAIL(&builds, build, others);
    if (make_room(owner, error) && catalog_draft(&build->draft, owner, reference, tags, error) &&
        ((build->uploads = uploads_hold(owner, build->draft.template.id)) ||
         fail_errno(error, "cannot begin a build"))) {
        build->owner = owner;
        timer_set(&build->patience, deadline_in(BUILD_TIME_LIMIT));
        return build;
    }
    forget(build);
    return NULL;
}

bool builds_abandon(const struct key *owner, const char *name_or_id)
{
    bool has_found = false;
    for (struct build *build = TAILQ_FIRST(&builds), *next; build; build = next) {
        next = TAILQ_NEXT(build, others);
        const struct guest_template *template = &build->draft.template;
        if (build->owner != owner ||
            !(text_equal(template->id, name_or_id) || (template->alias && text_equal(template->alias, name_or_id))))
            continue;
        has_found |= !build->failure || build->ended_at;
        if (build->status == BUILD_WAITING)
            give_up(build);
        if (build->ended_at) {
            forget(build);
            continue;
        }
        build->failure = "the template was deleted";
        if (build->guest && build->guest->state != GUEST_ENDED)
            guest_end(build->guest, "killed", NULL, NULL);
    }
    return has_found;
}
