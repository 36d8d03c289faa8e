/* The inside of a bridge: its records and its channels. What the far side sends is untrusted. */
#pragma once

#include "wire/bridge.h"

#include <netinet/in.h>
#include <stdint.h>
#include <sys/ioctl.h>

#define CHANNEL_LIMIT 512
#define CHANNEL_WINDOW ((size_t)256 << 10)
#define ASKER_LIMIT 256

/* A record is its type, a channel and a length, of 4 big-endian bytes each, and then that many bytes. */
enum record {
    RECORD_FRAME,    /* on the link (0) or an exec helper: id, type, count, a kind and channel each, the payload */
    RECORD_DATA,     /* no more than the window allows */
    RECORD_CREDIT,   /* how many bytes were passed on */
    RECORD_END,      /* no more data follows */
    RECORD_GONE,     /* no more data is taken */
    RECORD_ACCEPTED, /* on a listener: the channel of a new connection */
    RECORD_DATAGRAM,
    RECORD_RESIZE, /* rows, columns */
    RECORD_RESET,  /* the connection was cut short */
    RECORD_BEAT,   /* on channel 0: the sender is still there */
};

/* What the descriptor that was sent is. */
enum channel_kind {
    CHANNEL_SOURCE, /* a pipe or a file to read */
    CHANNEL_SINK,   /* one to write */
    CHANNEL_SOCKET,
    CHANNEL_TERMINAL,
    CHANNEL_LISTENER,
    CHANNEL_DATAGRAMS,
    CHANNEL_LINK, /* a Unix socket, which carries frames and descriptors in its turn */
};

struct channel {
    uint32_t id;    /* 0: the slot is free */
    uint64_t owner; /* the link and the id of the frame that it came with */
    enum channel_kind kind;
    bool is_original; /* and not the far end of a stand-in */
    int fd;
    bool reads, writes; /* what is still to be done with fd */
    bool has_ended;     /* nothing will be added to inbox */
    struct buffer inbox;
    uint64_t sent, credited;
    uint64_t barrier; /* frames with the owner's id wait until this much is credited */
    struct winsize size;
};

struct asker {
    struct sockaddr_in6 address;
    socklen_t size;
    uint16_t ticket;
    char id[2];
};

struct channels {
    struct channel slots[CHANNEL_LIMIT];
    size_t count;
    uint32_t next_id; /* odd on one side, even on the other */
    int folder;
    struct buffer out;
    struct asker askers[ASKER_LIMIT];
    uint16_t next_ticket;
};

uint32_t word_at(const char *bytes);
void word_append(struct buffer *buffer, uint32_t word);
void record_append(struct buffer *out, enum record type, uint32_t channel, const void *bytes, size_t length);

/* Takes over *fd, a descriptor that came with a frame. NULL if it cannot be carried. */
struct channel *channel_adopt(struct channels *channels, int *fd, uint64_t owner);
struct channel *channel_find(struct channels *channels, uint32_t id);
/* Opens this side of the far side's channel. Returns the descriptor to hand on, or -1. */
int channel_stand_in(struct channels *channels, uint32_t id, uint32_t kind);
/* False if the record breaks the protocol. */
bool channel_take_record(struct channels *channels, uint32_t type, uint32_t id, const char *bytes, size_t length);
/* What to poll for, or -1 if not to poll at all. */
int channel_events(const struct channels *channels, const struct channel *channel);
void channel_step(struct channels *channels, struct channel *channel, int ready);
/* Sets the barrier behind all that has been written to the descriptor so far. */
void channel_mark(struct channel *channel);
void channel_free(struct channels *channels, struct channel *channel);
