"""First inputs for each target, and inputs that once found a fault."""

import json
import struct
import tarfile
from pathlib import Path

from support import images

POLICIES = Path(__file__).resolve().parents[2] / "policies"


def parts(*each):
    return b"\xff".join(one if isinstance(one, bytes) else one.encode() for one in each)


def frame(kind, number, *values):
    payload = b"".join(
        struct.pack(">Q", value) if isinstance(value, int) else struct.pack(">Q", len(value)) + value + b"\0"
        for value in values
    )
    return struct.pack(">IHHI", len(payload), kind, 0, number) + payload


def record(kind, channel, payload=b""):
    return struct.pack(">3I", kind, channel, len(payload)) + payload


def pax_tar(name, **members):
    entry = tarfile.TarInfo(name)
    for member, value in members.items():
        setattr(entry, member, value)
    return entry.tobuf(tarfile.PAX_FORMAT) + bytes(1024)


def rpc(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}) + "\n"


def request(kind, **members):
    return json.dumps({"type": kind, "request_id": 1} | members)


def rows(*paths, mode=0o100644):
    return b"".join(b"%d 4 1 2 3 0 0 %s\0" % (mode, path) for path in paths)


POLICY = """{"version": 1, "extends": "workspace-write", "permissions": ["no-gpu"], // a comment
 "filesystem": {"read": ["~/a"], "hide": ["**/.env*"], "protect": "ci/", "mount_at": "/w", "workspace": "read-only"},
 "network": {"allow": ["@github", "GET a.test/v1/*", "10.0.0.0/8"], "deny": ["*.b.test:22"], "publish": [80],
   "resolve": ["a.test=::1"], "upstream_proxy": "http://u:p@p.test:8", "max_sent": "1.5M"},
 "secrets": [{"env": "T", "hosts": ["a.test"], "inject": "header:X-Key"}, "U=b.test",
   {"env": "V", "hosts": "c.test", "command": ["~/a", "b"], "refresh": "5m", "swap": ["body"]}],
 "limits": {"memory": "50%", "timeout": "1h30m", "cpus": 1.5}, "env": {"CI": 1}, "pass_env": ["A_*"],}"""
CONNECT = "CONNECT a.test:1 HTTP/1.1\r\n\r\n"
HEADING = '{"version": 1, "layer": "%s", "since": 4000000000000000000}'
ARGUMENTS = {"command": "a", "stdin": "", "timeout": 1.5, "offset": 2, "stat": True}
LAYER = '{"status": "Downloading", "id": "a", "progressDetail": {"current": 1, "total": 2}}\n'
INFO = '0{"MemoryLimit": true, "NCPU": 2, "SecurityOptions": ["name=rootless"], "CgroupVersion": "2"}'
IMAGE = '0{"Id": "a", "Config": {"Volumes": {"/v": {}}}}'
BLOB = {"digest": "sha256:" + "0a" * 32, "size": 2}
MANIFEST = json.dumps({"schemaVersion": 2, "config": BLOB, "layers": [BLOB | {"mediaType": "a+gzip"}]})
PLATFORMS = [{"os": "linux", "architecture": name, "variant": "v8"} for name in ["arm", "amd64", "arm64"]]

SEEDS = {
    "agent": [
        (POLICIES.parent / "tests/compatibility/samples/agent-1.json").read_bytes(),
        b'{"model": "a", "permissions": {"allow": ["b", "sk-ant-c", {"d": "https://e:f@g.test"}]}}',
        b'a = """\nmodel = 1\n"""\nmodel = "sk-ant-b"\nmodel: c\n[d]\n',
    ],
    "manifest": [
        parts(
            MANIFEST, json.dumps({"rootfs": {"diff_ids": [BLOB["digest"]]}}), 'Bearer realm="a\\"b",service=c, Basic'
        ),
        parts(MANIFEST, json.dumps(PLATFORMS[0]), 'Basic realm="a", bearer scope = "b,c" ,realm="\\'),
        json.dumps(
            {"schemaVersion": 2, "manifests": [BLOB, *(BLOB | {"platform": one} for one in PLATFORMS)]}
        ).encode(),
        json.dumps({"schemaVersion": 2, "manifests": [BLOB | {"platform": PLATFORMS[0]}]}).encode(),
    ],
    "policy": [POLICY.encode(), POLICY.encode("utf-16"), *(path.read_bytes() for path in sorted(POLICIES.iterdir()))],
    "rules": [
        parts("GET,PUT *.a.test:8/v1/*/x", "b.a.test:8", "GET", "v1/%2e%2e/a;b/x?q"),
        parts("[64:ff9b::1.2.3.4]:80", "[::ffff:1.2.3.4]:80", "a.test", ""),
        parts("10.0.0.0/8", "10.1.2.3", "GET", ""),
        parts("https://bücher.test/", "xn--bcher-kva.test.", "GET", ""),
    ],
    "frames": [
        frame(64, 0, 3, 9) + frame(65, 1, b"text") + frame(65, 2, 1, 2, 3, 4) + frame(68, 1, 0, 0, 1, 1, 0),
        frame(66, 0, 0, b"what", b"hint") + frame(67, 3, 0),
        frame(65, 1, 0, 4096, 1000, 2, 7, 2048, 500, 1),
        frame(65, 1, 0, 0, b"name", 0, 0o100644, b"", 0, 4, b"") + frame(65, 2, 0, 0, b"text", 13),
        frame(65, 1, 1, 28),
        frame(0, 0, 1, 0, 1, b"out", 1, 3, 2, b"err"),
        frame(1, 0, 1, 0, 0, 0, 0, 1, b"a.test", 0, b"", b"", b"", b"", 0, 0, 0),
    ],
    "store": [
        pax_tar("0/file"),
        pax_tar("0/large", size=1 << 40, mtime=1.25, gid=1 << 30),
        pax_tar("0/" + "long" * 40, type=tarfile.SYMTYPE, linkname="far" * 50, uid=1 << 30),
    ],
    "stream": [
        record(0, 0, struct.pack(">5I", 1, 65, 1, kind, 1))
        + record(1, 1, b"data")
        + b"".join(record(each, 1, struct.pack(">I", 3)) for each in [2, 5, 6, 7, 3, 4])
        for kind in range(7)
    ],
    "acceptor": [
        parts("CONN", "ECT b.test:443 HTTP/1.1\r\n", "\r\n"),
        parts(CONNECT, "GET /a/%2e/b HTTP/1.1\r\nHost: a.test:1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"),
        parts(CONNECT, b"\x16\x03\x01\x00\x2d\x01\x00\x00\x29\x03\x03" + bytes(33) + b"\x00\x02\x13\x01\x01\x00"),
        parts("POST http://a.test:1/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n", "1\r\na\r\n0\r\n\r\n"),
        parts("PUT http://[::1]/ HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\na"),
    ],
    "http": [parts("HTTP/1.1 200 OK\r\nA: b\r", "\n\r", "\nrest"), b"Name:\t value \r\n"],
    "port_reply": [b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\n\n"],
    "kube": [
        b"current-context: a\ncontexts: [{name: a, context: {cluster: c, user: u}}]\n"
        b"clusters:\n- &c {name: c, cluster: {server: a.test, certificate-authority-data: LS0tLS1CRUdJTiA=}}\n"
        b"users:\n- <<: *c\n  name: u\n"
        b"  user: {as: b, as-user-extra: {k: [0644]}, exec: {command: x, apiVersion: v}}\n",
        parts(b"\x02\x02\x01a\x89\x01", b'p\x80\x00\x82\x02\x02e\x82\x15\x03{"status":"Success"}'),
    ],
    "pod_template": [
        b"apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: {a: b}, annotations: {a.test/b: c}}\n"
        b"spec:\n  hostNetwork: false\n  hostUsers: false\n  nodeSelector: {pool: a}\n  tolerations: [{key: a}]\n"
        b"  securityContext: {seccompProfile: {type: RuntimeDefault}}\n  containers:\n  - name: a\n"
        b"    securityContext: {privileged: false}\n    resources: {requests: {cpu: 1}, limits: {a.test/gpu: 1}}\n",
        b'{"kind": "PodTemplate", "template": {"spec": {"nodeName": "a", "hostPID": true, "volumes": []}}}',
        b'{"spec.nodeName": "a", "spec": {"containers[0].resources": {"limits.a": 1}}}',
    ],
    "websocket": [parts(b"\x01\x07s3cr/et", b"\x89\x00\x80\x7e\x00\x07+va lue"), parts("s3cr%2F", "et\\u002bva+lue")],
    "sigv4": [
        parts(
            "/a/../b%20c//cordon-0/?z=%2f&a+b&key=cordon-0",
            f"AWS4-HMAC-SHA256 Credential=cordon-0/20260101/r/{service}/aws4_request, SignedHeaders=content-type;host",
            "Content-Type",
            kind,
            "body",
        )
        for service, kind in [("s3", "text/xml;  a=b"), ("sts", "application/json")]
    ],
    "ssh_agent": [
        b"\0\0\0\x01\x0b",
        b"\0\0\0\x0f\x0d\0\0\0\x01k\0\0\0\x01d\0\0\0\0",
        b"\0\0\0\x2a\x1b\0\0\0\x18session-bind@openssh.com" + bytes(13),
    ],
    "dns": [b"ab\x01\x00\x00\x01" + bytes(6) + b"\x01a\x04test\x00\x00\x01\x00\x01"],
    "engine": [
        parts("0OK", INFO, IMAGE, "1{}", '0{"Error": {"Message": "m"}}', '0{"Action": "oom"}\n', "4", "0{}"),
        parts("0OK", INFO, '3{"message": "m"}', "0" + LAYER + '{"errorDetail": {"message": "denied"}}', "5runtime"),
        b"tmpfs /a\\040b tmpfs rw,size=64k 0 0\n",
    ],
    "mcp": [
        parts(rpc("initialize", protocolVersion="2025-03-26"), f"[{rpc('tools/list').strip()}]\n", rpc("ping")),
        parts(
            rpc("initialize", protocolVersion="2025-11-25"),
            rpc("tools/call", name="run", arguments=ARGUMENTS, _meta={"progressToken": 1}),
            rpc("notifications/cancelled", requestId=1),
        ),
        parts(rpc("server/discover", _meta={"io.modelcontextprotocol/protocolVersion": "2026-07-28"})),
    ],
    "worker": [
        parts(
            request("ToolCallRequest", server="a", tool="t", args={"a": [1.5e3, None, "\u00e9\U0001f600"]}),
            request("ResourceReadRequest", server="a", uri="a://%2e"),
            request("StashPut", key="k", value=[1], ttl_secs=5),
            *(request(kind, key="k") for kind in ["StashGet", "StashKeys", "StashDelete"]),
            request("Log", message="Bearer x token=y /a/b https://a.test"),
            request("ExecutionComplete", result={"Ok": {"a": True}}, error_kind="timeout"),
        )
    ],
    "stage": [
        parts(HEADING % "overlay", "", "", "", "", "new\n", b"\0\1"),
        parts(HEADING % "copy", rows(b"old", b"a"), rows(b"d"), rows(b"token", b"a"), "", "new\n"),
        parts(HEADING % "overlay", "", "", "", rows(b"token", b"old", b"link/kept", b"../kept", mode=0)),
        parts(HEADING % "overlay", "", "", "", rows(b"token", b"..", b"link", mode=0o40777)),
    ],
    "ignore": [
        parts("", "\ufeff*.o\r\n!z.o\r\n# note\r\n", "!b.o\n"),
        parts("", "*\n", ""),
        parts("*[\\", "", "*\n/../z.o\n**/a.o \\ \n!\n/\n"),
        parts("\n*", "", "*\n"),
        parts("\f", "/\v", "*\n"),
    ],
    "layer": [
        images.compress(images.layer(*entries)[:3584] + padding, compression)
        for entries in [
            [images.symlink("a", "../"), images.file("a/kept", "x"), images.hard_link("b", "a/kept")],
            [
                images.folder("a/b", pax_headers={"SCHILY.xattr.user.a": "y"}),
                images.opaque("a"),
                images.whiteout("a/b"),
            ],
            [images.symlink("a", "../kept"), images.file("a"), images.folder("a"), images.entry("a", b"6")],
        ]
        for padding, compression in [(b"", None), (b"\0", None), (b"", "gzip")]
    ],
    "serve": [
        parts("DELETE", "/sandboxes/a%2Fb?x=1", "api.sandboxes.test:7878"),
        parts("GET", "/metrics", "localhost.", "", "", "Bearer e2b_0"),
        parts("GET", "/files?path=a&signature=v1_a&signature_expiration=1", f"49983-{'a' * 20}.localhost"),
        parts(
            *["POST", "/process.Process/Start", "127.0.0.1:1", "a" * 20, "49983", "Basic dXNlcjo="],
            b'\0\0\0\0\2{}\0\0\0\0\x0e{"a":',
            b'"\\u0000"}',
        ),
    ],
    "git": [
        b'[core]\n\thooksPath = "a b"\\\n c ; d\n[remote "o\\"x"] url=x\n[a.b]\nbare\n',
        *(b"DIRC" + struct.pack(">II", version, 1) + bytes(60) + b"\0\1\0a\0" + bytes(28) for version in [2, 4]),
    ],
}
