#include "http/program/jobs.h"

#include "base/thread.h"
#include "http/program/events.h"

#include <sys/eventfd.h>

#define THREAD_LIMIT 8

struct job_list {
    struct job *first, **end;
};

struct queue {
    size_t thread_limit, thread_count, idle_count, waiting_count;
    struct job_list waiting;
    const void *groups[THREAD_LIMIT]; /* of the jobs that are running */
    pthread_cond_t changed;
};

/* With the main thread and the library's LOOP_THREAD_LIMIT, the server stays under 32 threads. */
static struct queue queues[JOB_QUEUE_COUNT] = {
    [JOB_QUICK] = {THREAD_LIMIT, .changed = PTHREAD_COND_INITIALIZER},
    [JOB_LIFE_CYCLE] = {6, .changed = PTHREAD_COND_INITIALIZER},
    [JOB_BUILD] = {3, .changed = PTHREAD_COND_INITIALIZER},
};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct job_list finished;
static struct fd_watch finish_watch;
static size_t unfinished_count; /* the loop's own */

static void append(struct job_list *list, struct job *job)
{
    job->next = NULL;
    *(list->first ? list->end : &list->first) = job;
    list->end = &job->next;
}

static size_t count_running(const struct queue *queue, const void *group)
{
    size_t count = 0;
    for (size_t i = 0; group && i < THREAD_LIMIT; i++)
        count += queue->groups[i] == group;
    return count;
}

static struct job *take_next(struct queue *queue)
{
    struct job **place = &queue->waiting.first;
    while (*place && count_running(queue, (*place)->group) >= JOB_GROUP_LIMIT)
        place = &(*place)->next;
    struct job *job = *place;
    if (!job)
        return NULL;
    *place = job->next;
    if (!job->next)
        queue->waiting.end = place;
    queue->waiting_count--;
    return job;
}

static void finish(struct job *job)
{
    append(&finished, job);
    eventfd_write(finish_watch.fd, 1);
}

_Noreturn static void *work(void *context)
{
    struct queue *queue = context;
    pthread_mutex_lock(&lock);
    for (;;) {
        struct job *job = take_next(queue);
        if (!job) {
            pthread_cond_wait(&queue->changed, &lock);
            continue;
        }
        const void **slot = queue->groups;
        while (*slot)
            slot++;
        *slot = job->group ? job->group : job;
        queue->idle_count--;
        pthread_mutex_unlock(&lock);
        if (job->work(job->context, &job->error))
            error_clear(&job->error);
        else
            error_set(&job->error, ERROR_SYSTEM, "the server could not do that");
        pthread_mutex_lock(&lock);
        *slot = NULL;
        queue->idle_count++;
        finish(job);
    }
}

void job_submit(struct job *job, enum job_queue which)
{
    struct queue *queue = &queues[which];
    pthread_t thread;
    unfinished_count++;
    job->error = NULL;
    pthread_mutex_lock(&lock);
    if (queue->waiting_count >= queue->idle_count && queue->thread_count < queue->thread_limit &&
        thread_start(&thread, work, queue)) {
        pthread_detach(thread);
        queue->thread_count++;
        queue->idle_count++;
    }
    if (queue->thread_count > 0) {
        append(&queue->waiting, job);
        queue->waiting_count++;
        pthread_cond_signal(&queue->changed);
    } else {
        error_set_errno(&job->error, "the server cannot start a thread");
        finish(job);
    }
    pthread_mutex_unlock(&lock);
}

static void deliver(void *unused, uint32_t events)
{
    (void)unused, (void)events;
    eventfd_read(finish_watch.fd, &(eventfd_t){0});
    pthread_mutex_lock(&lock);
    struct job *next = take(finished.first);
    pthread_mutex_unlock(&lock);
    while (next) {
        struct job *job = next;
        next = job->next;
        auto_error cordon_error *error = take(job->error);
        unfinished_count--;
        job->on_done(job->context, error);
    }
}

bool jobs_open(cordon_error **error)
{
    finish_watch = (struct fd_watch){eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), deliver, .context = NULL};
    return (finish_watch.fd >= 0 && watch_set(&finish_watch, EPOLLIN)) || fail_errno(error, "cannot make an eventfd");
}

bool jobs_are_idle(void)
{
    return unfinished_count == 0;
}
