/* GET and POST /files. */
#pragma once

#include "http/program/request.h"

/* For a request that may use request->guest. */
void upload_start(struct http_request *request);
void download_start(struct http_request *request);
