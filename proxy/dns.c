/* Only the first question is read. Nothing comes before it that a name could point to, so compression is an error. */
#include "proxy/dns.h"

#include "base/text.h"

#define FLAG_ANSWER 0x80 /* these four are in the header's third byte */
#define FLAG_OPCODE 0x78
#define FLAG_AUTHORITATIVE 0x04
#define FLAG_WANTS_RECURSION 0x01
#define FLAG_OFFERS_RECURSION 0x80 /* in the fourth, with the code */
#define ANSWER_LIFE_SECONDS 60

static unsigned number_at(const unsigned char *bytes)
{
    return (unsigned)bytes[0] << 8 | bytes[1];
}

/* The offset after the name, or 0 if it is malformed. */
static size_t skip_name(const unsigned char *bytes, size_t length)
{
    for (size_t at = NS_HFIXEDSZ; at < length && at < NS_HFIXEDSZ + NS_MAXCDNAME; at += 1U + bytes[at]) {
        if (bytes[at] == 0)
            return at + 1;
        if (bytes[at] > NS_MAXLABEL)
            break;
    }
    return 0;
}

/* labels has passed skip_name. A label may hold any byte, and a dot or a colon would make it read as another name. */
static bool read_host_name(const unsigned char *labels, char name[HOST_NAME_LIMIT + 1])
{
    char text[NS_MAXCDNAME];
    size_t length = 0;
    for (; *labels; labels += 1 + *labels) {
        if (memchr(labels + 1, '.', *labels) || memchr(labels + 1, ':', *labels))
            return false;
        memcpy(text + length, labels + 1, *labels);
        length += *labels;
        text[length++] = '.';
    }
    struct destination destination;
    if (!destination_parse(text, length, 1, &destination) || destination.is_address)
        return false;
    memcpy(name, destination.host, sizeof destination.host);
    return true;
}

static ns_rcode read_question(const unsigned char *bytes, size_t length, struct dns_query *query)
{
    if (bytes[2] & FLAG_OPCODE)
        return ns_r_notimpl;
    size_t end = skip_name(bytes, length);
    if (number_at(bytes + 4) != 1 || end == 0 || length - end < NS_QFIXEDSZ)
        return ns_r_formerr;
    query->length = end + NS_QFIXEDSZ;
    unsigned type = number_at(bytes + end);
    if (number_at(bytes + end + NS_INT16SZ) != ns_c_in)
        return ns_r_notimpl;
    /* Programs make reverse look-ups by themselves, so one is not reported as an attempt to reach a host. */
    if (type == ns_t_ptr || !read_host_name(bytes + NS_HFIXEDSZ, query->name))
        return ns_r_nxdomain;
    query->wants_ipv4 = type == ns_t_a || type == ns_t_any;
    return ns_r_noerror;
}

bool dns_parse(const unsigned char *bytes, size_t length, struct dns_query *query)
{
    if (length < NS_HFIXEDSZ || bytes[2] & FLAG_ANSWER)
        return false;
    *query = (struct dns_query){.length = NS_HFIXEDSZ};
    query->problem = read_question(bytes, length, query);
    memcpy(query->start, bytes, query->length);
    return true;
}

size_t dns_answer(const struct dns_query *query, ns_rcode code, const struct address *address,
                  unsigned char out[DNS_ANSWER_SIZE])
{
    /* A pointer to the question's name, the type, the class, the TTL and the length of the address. */
    static const unsigned char record[] = {
        NS_CMPRSFLGS, NS_HFIXEDSZ, 0, ns_t_a, 0, ns_c_in, 0, 0, 0, ANSWER_LIFE_SECONDS, 0, NS_INADDRSZ,
    };
    bool has_record = address && query->wants_ipv4;
    memcpy(out, query->start, query->length);
    out[2] = FLAG_ANSWER | FLAG_AUTHORITATIVE | (out[2] & (FLAG_OPCODE | FLAG_WANTS_RECURSION));
    out[3] = (unsigned char)(FLAG_OFFERS_RECURSION | code);
    memset(out + 4, 0, NS_HFIXEDSZ - 4);
    out[5] = query->length > NS_HFIXEDSZ;
    out[7] = has_record;
    if (!has_record)
        return query->length;
    memcpy(out + query->length, record, sizeof record);
    memcpy(out + query->length + sizeof record, address->bytes + sizeof address->bytes - NS_INADDRSZ, NS_INADDRSZ);
    return query->length + sizeof record + NS_INADDRSZ;
}
