/* A command that process.Process has started, and the calls that wait on it. */
#pragma once

#include "http/e2b/connect.h"
#include "http/program/command.h"

/* A call that lasts: it is among its process's listeners, feeders or killers until it is answered or closed. */
struct process_call {
    struct http_request *request;
    struct process *process; /* NULL once it has left */
    LIST_ENTRY(process_call) others;
};

LIST_HEAD(process_calls, process_call);

struct process {
    struct tenant tenant;
    struct guest *guest;
    struct guest_command *command;
    json_object *start; /* the message that started it */
    bool has_started, has_terminal, takes_input, is_killed;
    struct process_calls listeners; /* Start and Connect */
    struct process_calls feeders;   /* SendInput and StreamInput */
    struct process_calls killers;   /* SendSignal, which answers SIGKILL when the process has gone */
};

/* The process that the message selects by pid or tag. Otherwise it replies, and returns NULL. */
struct process *process_select(struct http_request *request, json_object *message);
void process_call_join(struct process_call *call, struct process *process, struct process_calls *list);
void process_call_leave(struct process_call *call);
void process_reply_done(struct http_request *request);

/* process_events.c */

/* Sends the process's events as the reply. */
void listeners_add(struct http_request *request, struct process *process);
void listeners_send_start(struct process *process);
void listeners_send_output(struct process *process, cordon_stream stream, const char *bytes, size_t length);
void listeners_send_end(struct process *process, const cordon_result *result, const cordon_error *error);
/* Holds output while every listener is behind. */
void listeners_pace(struct process *process);

/* process_input.c */

void process_input_send(struct http_request *request);
void process_input_stream(struct http_request *request);
void process_input_end(struct http_request *request);
/* The backlog has gone, or with has_ended, the process has. */
void feeders_wake(struct process *process, bool has_ended);
