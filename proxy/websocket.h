/* An exchange that asks for WebSocket. libcurl only connects; the handshake and the frames are moved here. */
#pragma once

#include "proxy/exchange.h"

/* Once the exchange's transfer has connected. */
void websocket_begin(struct exchange *exchange);
/* For a reply of 101. When libmicrohttpd has sent it, frames start to pass. */
struct MHD_Response *websocket_response(struct exchange *exchange);
/* Ends it, if frames are passing. libmicrohttpd then reports the request as ended. */
void websocket_close(struct exchange *exchange);
void websocket_free(struct exchange *exchange);
