/*
 * A call of cordon-image, by the library or by cordon-image itself. The request is its command line. It answers in
 * frames on descriptor 3, of which the last is IMAGE_DONE or IMAGE_FAILED, and it dies with the thread that called.
 */
#pragma once

#include "base/caller.h"
#include "base/log.h"
#include "base/process.h"

#define IMAGE_PROGRAM "cordon-image"

enum image_fd {
    IMAGE_FD_SOCKET = 3,
    IMAGE_FD_DATA,   /* what is read or written, if the request has such a thing */
    IMAGE_FD_FOLDER, /* where it works, likewise */
};

enum image_message {
    IMAGE_LOG = 1,  /* level, line */
    IMAGE_PROGRESS, /* subject, done, total, finished */
    IMAGE_FAILED,   /* code, retryable, errno, message, hint */
    IMAGE_DONE,     /* digest, size */
};

struct image_call {
    struct process process;
    int socket;
    char digest[72]; /* of the tar that was packed or unpacked, or "" */
    uint64_t size;
};

#define NO_IMAGE_CALL ((struct image_call){.process = NO_PROCESS, .socket = -1})

struct image_request {
    const char *const *words;    /* NULL-terminated */
    const struct caller *caller; /* NULL gives it an empty environment */
    int data, folder;            /* or -1; they stay the caller's */
};

bool image_call_start(struct image_call *call, const struct image_request *request, cordon_error **error);
/* Passes messages on until the answer comes. log may be NULL, and cancel_fd -1. */
bool image_call_finish(struct image_call *call, const struct log *log, int cancel_fd, cordon_error **error);
/* Kills the process, if there still is one. */
void image_call_abandon(struct image_call *call);
/* Starts and finishes. */
bool image_call(const struct image_request *request, const struct log *log, int cancel_fd, cordon_error **error);

#define auto_image_call __attribute__((cleanup(image_call_abandon)))
#define IMAGE_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
