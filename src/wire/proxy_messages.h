/*
 * What the manager and cordon-proxy say to each other. Each line gives a frame's values in order.
 * When the manager shuts its side of the socket, the proxy sends its remaining reports, and exits.
 */
#pragma once

#define PROXY_VERSION 1
#define PROXY_CONTROL_FD 3

/* The most entries in each of the report's two lists. */
#define PROXY_ENTRY_LIMIT 256
#define PROXY_NAME_LIMIT 512             /* names that the DNS stub gives an address */
#define PROXY_DIRECT_LISTENER_LIMIT 1536 /* listeners that stand for one destination */
#define PROXY_SECRET_LIMIT ((size_t)16 << 10)

enum proxy_event {
    EVENT_CONNECTION,
    EVENT_DENIAL,        /* has a reason */
    EVENT_SECRET,        /* number is its place among the secrets */
    EVENT_APPROVAL,      /* number is the answer */
    EVENT_SSH_SIGNATURE, /* no host; the reason is the key's fingerprint */
    EVENT_SSH_REFUSAL,   /* no host; the reason says what was asked of the SSH agent */
};

#define PROXY_OBSTACLE_LIMIT 16 /* told of for each command; they are advice, so the rest are dropped */

/* Why something that was allowed cannot have worked as it would outside. */
enum obstacle_kind {
    OBSTACLE_HTTP2,      /* the client speaks nothing else to an inspected host */
    OBSTACLE_HANDSHAKE,  /* the client gave up after it had the proxy's certificate */
    OBSTACLE_OTHER_HOST, /* this and the rest: a placeholder went out as it was */
    OBSTACLE_PLAIN_HTTP,
    OBSTACLE_IN_QUERY,
    OBSTACLE_IN_PATH,
    OBSTACLE_IN_BODY,
    OBSTACLE_UNSIGNABLE, /* the request was refused instead */
    OBSTACLE_KIND_COUNT,
};

enum flow {
    FLOW_NONE,
    FLOW_SENT,
    FLOW_RECEIVED,
    FLOW_COUNT,
};

static inline const char *flow_name(enum flow flow)
{
    return flow == FLOW_SENT ? "sent" : "received";
}

enum proxy_message {
    /*
     * From the manager, first and once: PROXY_VERSION, max_sent, max_received,
     * intercepts, allow_private, allow rules, deny rules,
     * trusted certificates as PEM, a folder of more certificates named by hash (or ""),
     * the upstream proxy's URL for plain HTTP and for all else (or ""), the entries of NO_PROXY,
     * a count of pinned names, each as: name, address;
     * a count of secrets, each as: value, key id, session token, placeholder, host rules, injection, name, prefix,
     * allow_http, swap.
     */
    PROXY_CONFIGURE = 1,
    PROXY_LISTENER, /* with a socket on which the sandbox's clients speak to a proxy */

    PROXY_WATCH = 32, /* before any listener: whether to send PROXY_EVENT, how long an answer may take (0: never ask) */
    PROXY_ANSWER,     /* with the question's id: approved */
    PROXY_CATCH_UP,   /* asks for the remaining reports, and then PROXY_CAUGHT_UP */
    PROXY_OWNER,      /* of a long-lived sandbox: its name or "", how long a question waits for a rule (0: never) */

    /* From the manager, while a long-lived sandbox runs. */
    PROXY_RULE = 40, /* 1 to deny, the rule; oldest first. Each is small, since another thread may send meanwhile */
    PROXY_RULES_END, /* they replace the last ones; answered by PROXY_CAUGHT_UP once what they deny is closed */
    PROXY_INTERCEPT, /* make a CA now; answered by PROXY_READY */

    PROXY_SECRET_SOURCE = 80, /* from the manager: a place among the secrets, how long a value lasts; with a socket */
    PROXY_WANTS_VALUE,        /* from cordon-proxy, on that socket */
    PROXY_VALUE,              /* the answer: value, key id, session token */
    PROXY_WARNING,            /* or why there is none, which cordon-proxy passes on to the manager */

    /* From the manager, for clients that know of no proxy. */
    PROXY_STUB = 16,       /* with a datagram socket that gets the sandbox's DNS queries */
    PROXY_DIRECT_LISTENER, /* HOST:PORT; with a listener whose every client means that destination */
    PROXY_NAMED,           /* name, its address inside or ""; answers WANTS_NAME, after the name's listeners */
    PROXY_PUBLISHED,       /* localhost:PORT; with a listener on the host whose clients mean that port inside */
    PROXY_CONNECTED,       /* answers WANTS_CONNECTION, with its id; with the socket, if a server took it */

    PROXY_SSH_LISTENER = 30,    /* with the listener that SSH_AUTH_SOCK names inside */
    PROXY_WANTS_SSH_AGENT = 62, /* from cordon-proxy; CONNECTED answers it, with a socket to the caller's agent */

    /* From cordon-proxy, likewise. */
    PROXY_WANTS_NAME = 48,  /* an allowed name that was looked up inside, a count of ports, each port */
    PROXY_WANTS_CONNECTION, /* an address inside or "" for localhost, a port */

    /* From cordon-proxy. Counts say how many there were since the last frame about the same thing. */
    PROXY_READY = 64, /* the CA certificate as PEM, or "" if nothing is intercepted */
    PROXY_FAILED,     /* the cause; the proxy then exits */
    PROXY_ALLOWED,    /* host, port, count, "", "" */
    PROXY_DENIED,     /* host, port, count, reason, hint */
    /* Follows any new connection or any bytes within a second, and never comes while the network is idle. */
    PROXY_TRAFFIC, /* all bytes sent, all bytes received, the flow whose cap closed the network */
    PROXY_OMITTED, /* count of requests for which the lists had no room */
    PROXY_CAUGHT_UP,
    PROXY_OBSTACLE, /* enum obstacle_kind, host, port, a place among the secrets */

    PROXY_EVENT = 96, /* enum proxy_event, host, port, count, reason, number */
    PROXY_EVENTS_END, /* every event has been sent */
    PROXY_QUESTION,   /* with an id: host, port. The next comes only after its answer */
    PROXY_WAITING,    /* host, port, hint: it waits for the owner to add a rule */
};
