#include "proxy/confine.h"

#include "base/fd.h"
#include "base/landlock.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>

#include "proxy_filter.inc"

#define READING (RIGHT_READ_FILE | RIGHT_READ_FOLDER)

static const char *const readable[] = {
    /* NSS and OpenSSL modules, and certificates. */
    "/usr", "/lib", "/lib64", "/nix/store", "/gnu/store", "/etc/ld.so.cache", "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    /* The TLS libraries' settings. */
    "/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf", "/etc/crypto-policies", "/etc/gnutls",
    /* The resolver's settings, and the folders in which they are rewritten when the network changes. */
    "/etc/gai.conf", "/etc/host.conf", "/etc/hosts", "/etc/mdns.allow", "/etc/nsswitch.conf", "/etc/resolv.conf",
    "/run/NetworkManager", "/run/resolvconf", "/run/systemd/resolve", "/var/lib/libvirt/dnsmasq"};

/* Where NSS modules find their daemons' sockets. */
static const char *const name_services[] = {"/run/avahi-daemon",    "/run/nscd",
                                            "/run/nslcd",           "/run/systemd/machine",
                                            "/run/systemd/resolve", "/var/lib/sss/pipes"};

/* A path that cannot be opened gets no rule. A rule on a file must leave out the rights of folders. */
static bool grant(int ruleset, const char *path, uint64_t rights)
{
    auto_close int fd = open(path, O_PATH | O_CLOEXEC);
    return fd < 0 || landlock_grant(ruleset, fd, rights) == 0 ||
           (errno == EINVAL && landlock_grant(ruleset, fd, rights & ~(uint64_t)RIGHT_READ_FOLDER) == 0);
}

static bool apply_landlock(int version, const char *root_folder)
{
    bool knows_sockets = version >= LANDLOCK_SOCKET_VERSION;
    auto_close int ruleset = landlock_ruleset_new((struct landlock_ruleset){
        .file_rights =
            RIGHTS_OF_VERSION_2 | (version >= 3 ? RIGHT_TRUNCATE : 0U) | (knows_sockets ? RIGHT_RESOLVE_UNIX : 0U),
        .scopes = version >= 6 ? SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS : 0,
    });
    /* A rule on a file is lost when the file is replaced, as resolv.conf may be. But uid 0 owns the keys in /etc. */
    bool granted =
        ruleset >= 0 && grant(ruleset, root_folder, READING) && (geteuid() == 0 || grant(ruleset, "/etc", READING));
    for (size_t i = 0; i < COUNT_OF(readable); i++)
        granted = granted && grant(ruleset, readable[i], READING);
    for (size_t i = 0; knows_sockets && i < COUNT_OF(name_services); i++)
        granted = granted && grant(ruleset, name_services[i], RIGHT_RESOLVE_UNIX);
#ifdef __SANITIZE_ADDRESS__
    /* Lets a sanitizer put function names in its stack traces. */
    granted = granted && grant(ruleset, "/proc/self", READING) && grant(ruleset, "/proc/self/exe", READING);
#endif
    return granted && landlock_enforce(ruleset) == 0;
}

bool confine_proxy(const char *root_folder, cordon_error **error)
{
    int version = landlock_version();
    if (version >= LANDLOCK_USABLE_VERSION && !apply_landlock(version, root_folder))
        return fail_errno(error, "cannot apply Landlock");
    struct sock_fprog program = {COUNT_OF(proxy_filter), (struct sock_filter *)proxy_filter};
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0 ||
           fail_errno(error, "cannot install its seccomp filter");
}
