#include "init/socket_memory.h"

#include "init/proc_text.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>

/* A round figure for a socket's own structures. */
#define SOCKET_COST 2048
#define ANSWER_SIZE (32 << 10)

struct request {
    struct nlmsghdr header;
    union {
        struct unix_diag_req local;
        struct inet_diag_req_v2 inet;
    };
};

/* The word at index in one attribute of a message whose fixed part has header_size bytes; 0 if there is none. */
static uint64_t attribute_word(const struct nlmsghdr *message, size_t header_size, unsigned type, size_t index)
{
    const char *bytes = (const char *)message;
    struct nlattr attribute;
    uint32_t word = 0;
    for (size_t at = NLMSG_SPACE(header_size); at + sizeof attribute <= message->nlmsg_len;
         at += NLMSG_ALIGN(attribute.nla_len)) {
        memcpy(&attribute, bytes + at, sizeof attribute);
        if (attribute.nla_len < sizeof attribute)
            break;
        if (attribute.nla_type == type && sizeof attribute + (index + 1) * sizeof word <= attribute.nla_len)
            memcpy(&word, bytes + at + sizeof attribute + index * sizeof word, sizeof word);
    }
    return word;
}

/* Data is charged to its sender. Once the sender is closed, only the receiver's queue still shows it. */
static uint64_t unix_bytes(const struct nlmsghdr *message)
{
    size_t size = sizeof(struct unix_diag_msg);
    bool has_peer = attribute_word(message, size, UNIX_DIAG_PEER, 0) != 0;
    return attribute_word(message, size, UNIX_DIAG_MEMINFO, SK_MEMINFO_WMEM_ALLOC) +
           (has_peer ? 0 : attribute_word(message, size, UNIX_DIAG_RQLEN, 0));
}

static uint64_t inet_bytes(const struct nlmsghdr *message)
{
    size_t size = sizeof(struct inet_diag_msg);
    return attribute_word(message, size, INET_DIAG_SKMEMINFO, SK_MEMINFO_RMEM_ALLOC) +
           attribute_word(message, size, INET_DIAG_SKMEMINFO, SK_MEMINFO_WMEM_QUEUED);
}

static bool add_dump(int diag, struct request request, uint64_t (*measure)(const struct nlmsghdr *), uint64_t *bytes)
{
    request.header = (struct nlmsghdr){
        .nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP};
    if (send(diag, &request, sizeof request, 0) < 0)
        return false;
    _Alignas(struct nlmsghdr) char answer[ANSWER_SIZE];
    /* The kernel queues each part during the call before, so none is ever waited for. */
    for (ssize_t length; (length = recv(diag, answer, sizeof answer, MSG_DONTWAIT)) > 0;) {
        for (size_t at = 0; at + sizeof(struct nlmsghdr) <= (size_t)length;) {
            const struct nlmsghdr *message = (const void *)(answer + at);
            if (message->nlmsg_type != SOCK_DIAG_BY_FAMILY) {
                int status;
                memcpy(&status, message + 1, sizeof status);
                return status == 0;
            }
            *bytes += measure(message);
            at += NLMSG_ALIGN(message->nlmsg_len);
        }
    }
    return false;
}

bool socket_memory_count(int proc, int diag, uint64_t *bytes)
{
    static const struct {
        const char *file, *label;
        uint8_t family, protocol;
    } kinds[] = {
        {"sockstat", "TCP: inuse", AF_INET, IPPROTO_TCP},
        {"sockstat", "UDP: inuse", AF_INET, IPPROTO_UDP},
        {"sockstat6", "TCP6: inuse", AF_INET6, IPPROTO_TCP},
        {"sockstat6", "UDP6: inuse", AF_INET6, IPPROTO_UDP},
    };
    char text[PROC_TEXT_SIZE];
    proc_read(proc, "net", "sockstat", text);
    *bytes += proc_number(text, "sockets: used") * SOCKET_COST;
    struct request request = {.local = {.sdiag_family = AF_UNIX,
                                        .udiag_states = UINT32_MAX,
                                        .udiag_show = UDIAG_SHOW_PEER | UDIAG_SHOW_RQLEN | UDIAG_SHOW_MEMINFO}};
    bool is_whole = add_dump(diag, request, unix_bytes, bytes);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        /* A dump walks the whole machine's table, so it is asked for only when there is something to find. */
        if (!proc_read(proc, "net", kinds[i].file, text) || !proc_number(text, kinds[i].label))
            continue;
        request.inet = (struct inet_diag_req_v2){.sdiag_family = kinds[i].family,
                                                 .sdiag_protocol = kinds[i].protocol,
                                                 .idiag_ext = 1 << (INET_DIAG_SKMEMINFO - 1),
                                                 .idiag_states = UINT32_MAX};
        is_whole &= add_dump(diag, request, inet_bytes, bytes);
    }
    return is_whole;
}
