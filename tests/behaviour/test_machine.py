"""The sandbox looks like a machine of its own size: limits, loopback, /sys, /dev and /etc."""

import os
import shutil

import pytest

from support.runner import SYSTEM_PATH, unavailable

MIB = 1 << 20

SIZES = """
public class Sizes {
    static byte[] garbage;

    public static void main(String[] arguments) {
        byte[][] alive = new byte[400][100_000];
        for (int i = 0; i < 20_000; i++)
            garbage = alive[i % alive.length] = new byte[100_000];
        System.out.println(Runtime.getRuntime().maxMemory() + " " + Runtime.getRuntime().availableProcessors());
    }
}
"""

LOOPBACK = """
import http.client, http.server, os, socket, sys, threading, urllib.parse

class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200 if self.path == "/page" else 404)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass

threading.Thread(target=Server(("::", 8123), Handler).serve_forever, daemon=True).start()
proxy = urllib.parse.urlsplit(os.environ["http_proxy"]).netloc
for host in ["0.0.0.0", "127.0.0.1", "127.0.0.2", "127.1.2.3", "[::1]", "localhost", "app.localhost", "cordon"]:
    tunnel = http.client.HTTPConnection(proxy)
    tunnel.connect()
    tunnel.sock.sendall(f"CONNECT {host}:8123 HTTP/1.1\\r\\n\\r\\n".encode())
    assert b" 200 " in tunnel.sock.recv(4096), host
    ways = [(http.client.HTTPConnection(f"{host}:8123"), ""), (tunnel, ""),
            (http.client.HTTPConnection(proxy), f"http://{host}:8123")]
    for client, start in ways:
        client.request("POST", start + "/page", b"x" * 100_000)
        reply = client.getresponse()
        body = reply.read()
        is_named = start and sys.argv[1] in ("remote", "kubernetes") and b"as NO_PROXY says" in body
        assert is_named or (reply.status, len(body)) == (200, 100_000), (host, start, body[:200])
"""


def require(program):
    if not shutil.which(program, path=SYSTEM_PATH):
        unavailable(f"{program} is not installed")


def require_two_cpus():
    if len(os.sched_getaffinity(0)) < 2:
        unavailable("a limit of one CPU is no limit here")


@pytest.fixture(params=["native", "docker"])
def local(request, make_cordon, user):
    return make_cordon(user, request.param)


def test_java_sizes_itself_from_the_limits_and_prints_nothing_about_it(local):
    require("java")
    local.write("Sizes.java", SIZES)
    done = local.run("--memory", "400M", "--cpus", "1", "--", "java", "Sizes.java")
    assert (done.returncode, done.stderr) == (0, "")
    heap, cpus = map(int, done.stdout.split())
    assert 50 * MIB < heap < 200 * MIB and cpus == 1


def test_node_sees_the_memory_limit(local):
    require("node")
    done = local.run("--memory", "400M", "--", "node", "-p", "process.constrainedMemory()", check=True)
    assert int(done.stdout) == 400 * MIB


def test_builds_see_the_cpu_limit_unless_the_user_says_otherwise(local):
    require_two_cpus()
    line = "nproc; getconf _NPROCESSORS_ONLN; echo ${GOMAXPROCS-unset} $GOMEMLIMIT"
    limited = ["--cpus", "0.5", "--memory", "100M"]
    assert local.run(*limited, "-c", line).stdout.split() == ["1", "1", "1", str(90 * MIB)]
    chosen = local.run(*limited, "-e", "GOMEMLIMIT=off", "-c", line, env={"GOMAXPROCS": "7"})
    assert chosen.stdout.split()[2:] == ["7", "off"]
    assert local.run("--memory", "0", "-c", line).stdout == local.host("sh", "-c", line).stdout


def test_the_cgroup_files_cannot_be_changed(local):
    line = 'cd /sys/fs/cgroup; f=$(ls memory.max memory/memory.limit_in_bytes); echo 999999999 > "$f"; cat "$f"'
    done = local.run("--memory", "100M", "-c", line)
    assert int(done.stdout) == 100 * MIB and "Read-only file system" in done.stderr


def test_a_server_inside_is_reached_by_every_loopback_name_directly_and_through_the_proxy(cordon, request):
    report = cordon.report("--max-sent", "1K", "--", "python3", "-c", LOOPBACK, request.node.callspec.params["cordon"])
    assert report["exit_code"] == 0, report["stderr"]
    assert not report["network"]["denied"] and not report["network"]["allowed"]


@pytest.mark.parametrize("tunnel", ["", "--proxytunnel"])
def test_the_proxy_reaches_the_hosts_loopback_only_where_a_rule_says_so(plain, http, tunnel):
    line = f"curl -fsS --noproxy '' {tunnel} {http.url(name='127.0.0.1')}"
    assert "403" in plain.run("-c", line).stderr
    assert plain.run("--allow", http.host("127.0.0.1"), "-c", line).stdout == "hello\n"


def test_look_ups_for_configured_families_find_the_loopback(make_cordon, user):
    script = """from socket import *
for family in AF_INET, AF_INET6, AF_UNSPEC:
    print(*sorted({each[4][0] for each in getaddrinfo("localhost", 80, family, flags=AI_ADDRCONFIG)}))"""
    done = make_cordon(user, "native").run("--no-network", "--", "python3", "-c", script, check=True)
    assert done.stdout.splitlines() == ["127.0.0.1", "::1", "127.0.0.1 ::1"]


def test_sys_dev_and_etc_have_what_programs_expect(local):
    pages = "cat /sys/kernel/mm/transparent_hugepage/enabled"
    line = f"""ls /sys/class/net; cat /sys/class/net/lo/mtu /etc/hostname; stat -fc %T /dev/mqueue
        stat -c '%a %u' "$XDG_RUNTIME_DIR"; touch /dev/mqueue/queue "$XDG_RUNTIME_DIR/file" && echo written; {pages}"""
    expected = f"lo\n65536\ncordon\nmqueue\n700 {local.user.uid}\nwritten\n" + local.host("sh", "-c", pages).stdout
    assert local.run("-c", line).stdout == expected
    assert not os.path.exists("/dev/mqueue/queue")


def test_a_workspace_entered_through_a_link_has_both_paths_and_the_same_walls(local):
    local.write("sub/file", "text\n")
    local.write("secret", "hidden\n")
    link = local.root / "link"
    link.symlink_to(local.workspace)
    line = f"cat {link}/secret; cat {link}/sub/file {local.workspace}/sub/file; echo new > {link}/made; cat ../made"
    hide = ["--workspace", local.workspace, "--hide", local.workspace / "secret"]
    done = local.build(*hide, "-c", line, cwd=link / "sub", env={"PWD": link / "sub"})
    assert done.stdout == "text\ntext\nnew\n" and (local.workspace / "made").exists()

    done = local.run("--workspace", link, "-c", f"cat {link}/secret; touch {link}/more")
    assert done.stdout == "hidden\n" and "Read-only file system" in done.stderr


def test_the_link_leads_to_the_stage_in_a_staged_run(local):
    link = local.root / "link"
    link.symlink_to(local.workspace)
    done = local.build("--stage", "try", "-c", f"echo new > {link}/made; cat made", cwd=link, env={"PWD": link})
    assert done.stdout == "new\n" and not (local.workspace / "made").exists()


def test_an_upgraded_connection_through_the_proxy_reaches_a_server_inside(plain):
    script = r"""import os, socket
server = socket.create_server(("127.0.0.3", 8123))
client = socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].rsplit(":")[-1])), 20)
upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
client.sendall(b"GET http://127.0.0.3:8123/ HTTP/1.1\r\nHost: 127.0.0.3:8123\r\n" + upgrade + b"\r\n")
served = server.accept()[0]
assert served.recv(4096).startswith(b"GET / ")
served.sendall(b"HTTP/1.1 101 Switching Protocols\r\n" + upgrade + b"\r\n")
assert b" 101 " in client.recv(4096)
client.sendall(b"ping")
print(served.recv(4).decode())"""
    assert plain.run("--", "python3", "-c", script, check=True).stdout == "ping\n"
