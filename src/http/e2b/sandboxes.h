/* The protocol's two descriptions of a sandbox. Both add to an object, as json_put does. */
#pragma once

#include "http/program/guest.h"
#include "http/program/request.h"

/* The SDK tries only what this version of envd could do. */
#define ENVD_VERSION "0.6.4"

#define SANDBOX_TIME_SIZE 40

/* What create, connect and fork answer with, which holds the tokens. */
void sandbox_put(bool *failed, json_object *object, const struct guest *guest);
/* What a list holds, without them. */
void sandbox_put_detail(bool *failed, json_object *object, const struct guest *guest);
void sandbox_reply(struct http_request *request, unsigned status, const struct guest *guest);

/* A time on the wall clock, as RFC 3339 writes it. */
void sandbox_put_time(bool *failed, json_object *object, const char *key, int64_t time);
/* Rounded up; without a limit, the machine's. */
int64_t sandbox_cpu_count(const struct guest *guest);

/* Handlers of sandbox_routes. */
void sandboxes_list_page(struct http_request *request);
void sandboxes_list_running(struct http_request *request);
void sandbox_reply_metrics(struct http_request *request);
