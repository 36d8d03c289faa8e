/* A command in a guest, driven by the loop. It needs no thread while it runs. */
#pragma once

#include "http/program/guest.h"

/* In one sandbox at once. What a command leaves running counts only against --pids. */
#define GUEST_COMMAND_LIMIT 256

struct guest_command;

/*
 * on_start comes first unless it could not start, and on_end last. None is called from within a call of this header's.
 * All but on_end may be NULL.
 */
struct command_callbacks {
    void (*on_start)(void *context);
    void (*on_output)(void *context, cordon_stream stream, const char *bytes, size_t length);
    void (*on_input_taken)(void *context); /* all that was written is on its way to the command */
    /* One of the two is NULL. The command is freed afterwards. */
    void (*on_end)(void *context, const cordon_result *result, const cordon_error *error);
};

/*
 * Takes over the request, and sets its streams. The guest's variables, user and directory fill in what it leaves open.
 * Without has_input, stdin is empty. It is cancelled when the guest ends. NULL if it cannot be tried.
 */
struct guest_command *command_start(struct guest *guest, cordon_request *request, bool has_input,
                                    const struct command_callbacks *callbacks, void *context, cordon_error **error);
/* For cordon_request_signal, _cancel and _resize. */
cordon_request *command_request(struct guest_command *command);
/* After on_start: its pid inside. */
uint32_t command_pid(const struct guest_command *command);
/* After on_start: why its program could not be executed, or 0. */
int command_exec_errno(const struct guest_command *command);
/* In on_end: the limits and walls that it met, as lines that begin with "cordon: ". */
const char *command_notices(const struct guest_command *command);
/* Whether it was cancelled because its sandbox is going. */
bool command_is_evicted(const struct guest_command *command);
/* False if stdin is closed, or more than --max-buffered would wait. */
bool command_write(struct guest_command *command, const void *bytes, size_t length);
/* The bytes that wait. If there are any, on_input_taken or on_end follows. */
size_t command_backlog(const struct guest_command *command);
/* After what was written. */
void command_close_input(struct guest_command *command);
/* While output is held, on_output is not called, and the command slows down as it would on a full pipe. */
void command_hold_output(struct guest_command *command, bool is_held);
