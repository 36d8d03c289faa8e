/* The table of processes.h, and the answers to the calls of process_calls.h. */
#include "base/thread.h"
#include "sandbox/exec.h"
#include "sandbox/long_lived.h"
#include "sandbox/process_calls.h"

#include <inttypes.h>
#include <sys/param.h>

/* A killed command is given up well before this. */
#define KILL_TIMEOUT (20 * SECOND)
/* Of one answer. Streams that take turns at every byte would otherwise not fit in a frame. */
#define PIECE_LIMIT (1 << 19)

void processes_init(struct processes *table, const struct log *log)
{
    *table = (struct processes){.lock = PTHREAD_MUTEX_INITIALIZER, .log = log};
    condition_init(&table->changed);
}

static void free_detached(struct detached *process)
{
    if (!process)
        return;
    cordon_request_free(process->request);
    cordon_result_free(process->result);
    error_clear(&process->error);
    free(process->output);
    free(process);
}

/* Needs the lock, which the thread of an ended command does not take again. */
static void forget(struct detached **entry)
{
    struct detached *process = *entry;
    *entry = process->next;
    pthread_join(process->thread, NULL);
    free_detached(process);
}

/* Those that ended first go first. */
static void forget_surplus(struct processes *table)
{
    for (;;) {
        size_t count = 0;
        struct detached **oldest = NULL;
        for (struct detached **entry = &table->first; *entry; entry = &(*entry)->next) {
            count += (*entry)->ended_at != 0;
            if ((*entry)->ended_at && !(*entry)->waiters && (!oldest || (*entry)->ended_at < (*oldest)->ended_at))
                oldest = entry;
        }
        if (count <= ENDED_LIMIT || !oldest)
            return;
        forget(oldest);
    }
}

int64_t processes_last_activity(struct processes *table)
{
    pthread_mutex_lock(&table->lock);
    int64_t moment = table->running > 0 ? clock_now() : table->last_end;
    pthread_mutex_unlock(&table->lock);
    return moment;
}

void processes_interrupt(struct processes *table)
{
    pthread_mutex_lock(&table->lock);
    table->interruptions++;
    pthread_cond_broadcast(&table->changed);
    pthread_mutex_unlock(&table->lock);
}

void processes_settle(struct processes *table)
{
    pthread_mutex_lock(&table->lock);
    while (table->running > 0 || table->waiters > 0)
        pthread_cond_wait(&table->changed, &table->lock);
    pthread_mutex_unlock(&table->lock);
}

void processes_free(struct processes *table)
{
    while (table->first)
        forget(&table->first);
    pthread_cond_destroy(&table->changed);
}

static bool keep_output(void *context, cordon_stream stream, const char *bytes, size_t length)
{
    struct detached *process = context;
    pthread_mutex_lock(&process->table->lock);
    output_ring_add(process->output, (struct output_piece){stream, bytes, length});
    pthread_cond_broadcast(&process->table->changed);
    pthread_mutex_unlock(&process->table->lock);
    return true;
}

static void *drive(void *context)
{
    struct detached *process = context;
    struct processes *table = process->table;
    cordon_error *error = NULL;
    cordon_result *result = cordon_exec_finish(process->exec, &error);
    const cordon_error *problem = result ? cordon_result_error(result) : error;
    const char *program = process->request->argv.items[0];
    if (table->log && problem)
        log_warning(table->log, "process %" PRIu64 " (%s) failed: %s", process->tag.id, program, problem->message);
    else if (table->log)
        log_notice(table->log, "process %" PRIu64 " (%s) ended: %s, status %d", process->tag.id, program,
                   cordon_result_outcome(result), cordon_result_exit_code(result));
    pthread_mutex_lock(&table->lock);
    process->result = result;
    process->error = error;
    table->last_end = process->ended_at = clock_now();
    table->running--;
    pthread_cond_broadcast(&table->changed);
    pthread_mutex_unlock(&table->lock);
    return NULL;
}

static bool reserve_place(struct processes *table, cordon_error **error)
{
    pthread_mutex_lock(&table->lock);
    bool has_room = table->starting + table->running < DETACHED_LIMIT;
    table->starting += has_room;
    pthread_mutex_unlock(&table->lock);
    if (has_room)
        return true;
    error_set(error, ERROR_UNAVAILABLE, "the sandbox runs %d detached commands already", DETACHED_LIMIT);
    error_hint(error, "kill some, or wait for them to end");
    error_mark_retryable(error);
    return false;
}

/* Nobody would hear of a program that cannot start, so that is the caller's error. */
static bool check_start(const struct exec *exec, cordon_error **error)
{
    int number = exec->command.exec_errno;
    error_copy(error, exec->report.error);
    if (number)
        return fail_with_cause(error, number, number == ENOENT ? ERROR_NOT_FOUND : ERROR_INVALID,
                               "run it without detaching to see what would help", "cannot run %s: %s",
                               exec->request->argv.items[0], text_of_errno(number));
    return !exec->report.error;
}

static bool spawn(cordon_sandbox *handle, struct frame *question, struct frame *answer, cordon_error **error)
{
    struct processes *table = &sandbox_of(handle)->processes;
    struct detached *process = calloc(1, sizeof *process);
    bool has_place = ((process && (process->output = calloc(1, sizeof *process->output))) || fail_no_memory(error)) &&
                     (process->request = process_unpack_request(question, error)) && reserve_place(table, error);
    if (!has_place) {
        free_detached(process);
        return false;
    }
    process->table = table;
    process->request->is_detached = true;
    cordon_request_set_output_callback(process->request, keep_output, process);
    process->exec = long_lived_exec(handle, process->request, error);
    const struct exec *exec = (const struct exec *)process->exec;
    bool has_started = exec && check_start(exec, error);
    if (has_started)
        process->tag = exec->tag;

    pthread_mutex_lock(&table->lock);
    table->starting--;
    has_started = has_started && (thread_start(&process->thread, drive, process) ||
                                  fail_errno(error, "cannot start a thread for the command"));
    if (has_started) {
        struct detached **end = &table->first;
        while (*end)
            end = &(*end)->next;
        *end = process;
        table->running++;
        frame_add_number(answer, process->tag.id);
        forget_surplus(table);
    }
    pthread_mutex_unlock(&table->lock);
    if (has_started)
        return true;
    if (exec && !exec->command.exec_errno)
        cordon_request_cancel(process->request);
    cordon_result_free(cordon_exec_finish(process->exec, NULL));
    free_detached(process);
    return false;
}

static struct detached *find(const struct processes *table, uint64_t id, cordon_error **error)
{
    for (struct detached *process = table->first; process; process = process->next)
        if (process->tag.id == id)
            return process;
    error_set(error, ERROR_NOT_FOUND, "the sandbox has no detached process %" PRIu64, id);
    error_hint(error, "'cordon ps NAME' lists them; of those that have ended, the last %d are kept", ENDED_LIMIT);
    return NULL;
}

/* Gives up the lock until the command has ended, or has written past the position. */
static void await(struct detached *process, uint64_t position, int64_t deadline)
{
    struct processes *table = process->table;
    uint64_t interruptions = table->interruptions;
    process->waiters++;
    table->waiters++;
    while (!process->ended_at && process->output->end <= position && table->interruptions == interruptions &&
           condition_wait_until(&table->changed, &table->lock, deadline))
        continue;
    process->waiters--;
    if (--table->waiters == 0)
        pthread_cond_broadcast(&table->changed);
}

static int64_t read_deadline(struct frame *question)
{
    uint64_t wait = frame_number(question);
    return deadline_in((int64_t)MIN(wait, (uint64_t)PROCESS_WAIT_LIMIT));
}

static bool read_output(struct detached *process, struct frame *question, struct frame *answer)
{
    const struct output_ring *ring = process->output;
    uint64_t position = frame_number(question);
    uint64_t limit = frame_number(question);
    position = MIN(position, ring->end);
    await(process, position, read_deadline(question));
    position = MAX(position, output_ring_start(ring));
    uint64_t end = limit && limit < ring->end - position ? position + limit : ring->end;
    uint64_t reached = position;
    for (size_t count = 0; reached < end && count < PIECE_LIMIT; count++)
        reached += output_ring_piece(ring, reached, end).length;
    frame_add_number(answer, position);
    frame_add_number(answer, process->ended_at && reached == ring->end);
    while (position < reached) {
        struct output_piece piece = output_ring_piece(ring, position, reached);
        frame_add_number(answer, piece.stream);
        frame_add_bytes(answer, piece.bytes, piece.length);
        position += piece.length;
    }
    return true;
}

static bool read_result(struct detached *process, struct frame *question, struct frame *answer, cordon_error **error)
{
    await(process, UINT64_MAX, read_deadline(question));
    frame_add_number(answer, process->result != NULL);
    if (process->result)
        process_pack_result(answer, process->result);
    error_copy(error, process->error);
    return !process->error;
}

/* A command in the foreground is listed too, and its own caller waits for its end. */
static bool kill_process(struct sandbox *sandbox, struct frame *question, cordon_error **error)
{
    uint64_t id = frame_number(question);
    int signal_number = (int)frame_number(question);
    pthread_mutex_lock(&sandbox->lock);
    sandbox_await_snapshot(sandbox);
    bool is_paused = sandbox->state == SANDBOX_PAUSED;
    struct exec *exec = sandbox->execs;
    while (exec && exec->tag.id != id)
        exec = exec->next;
    bool is_running = exec != NULL;
    bool has_existed = id > 0 && id <= sandbox->last_process_id;
    if (is_running && !is_paused && signal_number)
        cordon_request_signal(exec->request, signal_number);
    else if (is_running && !is_paused)
        cordon_request_cancel(exec->request);
    pthread_mutex_unlock(&sandbox->lock);
    if (!has_existed)
        return fail_with_hint(error, ERROR_NOT_FOUND, "'cordon ps NAME' lists them",
                              "the sandbox has no process %" PRIu64, id);
    if (is_running && is_paused)
        return fail_with_hint(error, ERROR_UNAVAILABLE, "resume it first, as with 'cordon resume NAME'",
                              "the sandbox is paused");

    struct processes *table = &sandbox->processes;
    pthread_mutex_lock(&table->lock);
    struct detached *process = signal_number ? NULL : find(table, id, NULL);
    if (process)
        await(process, UINT64_MAX, deadline_in(KILL_TIMEOUT));
    bool has_ended = !process || process->ended_at;
    pthread_mutex_unlock(&table->lock);
    return has_ended || fail(error, ERROR_UNAVAILABLE, "process %" PRIu64 " was killed, but has not ended yet", id);
}

bool long_lived_ask_processes(cordon_sandbox *handle, struct frame *question, struct frame *answer,
                              cordon_error **error)
{
    uint64_t call = frame_number(question);
    if (question->malformed || call >= PROCESS_CALL_COUNT)
        return fail(error, ERROR_PROTOCOL, "the keeper cannot read the request");
    if (call == PROCESS_SPAWN)
        return spawn(handle, question, answer, error);
    if (call == PROCESS_LIST || call == PROCESS_USAGE)
        return processes_describe(handle, call == PROCESS_LIST, answer, error);
    if (call == PROCESS_KILL)
        return kill_process(sandbox_of(handle), question, error);

    struct processes *table = &sandbox_of(handle)->processes;
    pthread_mutex_lock(&table->lock);
    struct detached *process = find(table, frame_number(question), error);
    bool is_done = process && (call == PROCESS_READ ? read_output(process, question, answer)
                                                    : read_result(process, question, answer, error));
    pthread_mutex_unlock(&table->lock);
    return is_done;
}
