#include "init/loopback.h"

#include "base/scope.h"

#include <net/if.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* After the C library's header, whose types it then leaves alone. */
#include <linux/ipv6.h>

/*
 * With AI_ADDRCONFIG, glibc looks up no family whose only address is 127.0.0.1 or ::1. So each family gets a second
 * one. A kernel may lack IPv6, and the sandbox works without either.
 */
static void add_second_addresses(int control)
{
    struct ifreq ipv4 = {.ifr_name = "lo:1"};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK + 1)}};
    memcpy(&ipv4.ifr_addr, &address, sizeof address);
    ioctl(control, SIOCSIFADDR, &ipv4);

    struct in6_ifreq ipv6 = {
        .ifr6_addr.s6_addr = {0xfd, 'c', 'o', 'r', 'd', 'n', [15] = 1}, .ifr6_prefixlen = 128, .ifr6_ifindex = 1};
    auto_close int control6 = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ioctl(control6, SIOCSIFADDR, &ipv6);
}

bool loopback_set_up(void)
{
    auto_close int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq loopback = {.ifr_name = LOOPBACK_DEVICE, .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    if (control < 0 || ioctl(control, SIOCSIFFLAGS, &loopback) != 0)
        return false;
    add_second_addresses(control);
    return true;
}
