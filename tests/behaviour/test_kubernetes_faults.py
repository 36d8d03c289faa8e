"""What goes wrong in a cluster has its own cause and remedy, and what a dead caller leaves is removed."""

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cluster import PATIENCE, RBAC, ROLE
from support.leftovers import eventually
from support.pools import pooled
from support.runner import REPOSITORY

full = pytest.mark.kubernetes_full
OURS = {"app.kubernetes.io/managed-by": "cordon"}
WAITING = "echo started; sleep 100"
BUSY = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"
BROKEN = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"
REFUSED = b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n"
CREATE = r"POST /\S+/pods(\?|$)"
UPLOAD = r"GET \S+/exec\?.*container=store"
lifetimes = pytest.mark.parametrize("lifetime", ["one-shot", pytest.param("long-lived", marks=full)])


@pytest.fixture
def space(kubernetes):
    return kubernetes.namespace


def pod_options(cordon, *options):
    return ["--backend", "kubernetes", "--image", cordon.namespace.cluster.busybox, *options]


def refusal(cordon, lifetime, *options, env=None):
    options = pod_options(cordon, "--retries", "0", *options)
    words = ["run", *options, "--", "echo", "ran"] if lifetime == "one-shot" else ["start", "box", *options]
    done = cordon(*words, env=env, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (125, ""), done.stderr
    assert cordon.namespace.pods() == []
    return done.stderr


@contextlib.contextmanager
def running(cordon, lifetime, *options, line=WAITING):
    """Gives the process of a command that has started, and its pod's name."""
    words = ["run", *pod_options(cordon, *options)]
    before = names(cordon.namespace.pods())
    if lifetime == "long-lived":
        cordon("start", "box", *words[1:], check=True, timeout=PATIENCE)
        words = ["exec", "box"]
    with cordon.spawn(*cordon.argv(*words, "-c", line)) as run:
        try:
            assert run.stdout.readline() == "started\n", run.stderr.read()
            [name] = names(cordon.namespace.pods()) - before
            yield run, name
        finally:
            run.kill()
            if lifetime == "long-lived":
                cordon("stop", "box")


def loss(run, status=125):
    output, errors = run.communicate(timeout=PATIENCE)
    assert (run.returncode, output) == (status, ""), errors
    return errors


def names(objects):
    return {each["metadata"]["name"] for each in objects}


def maps(space):
    return names(space.list("configmaps")) - {"kube-root-ca.crt"}


def phases(space):
    return {pod["metadata"]["name"]: pod["status"]["phase"] for pod in space.pods()}


def create(space, resource, name, labels=None, **fields):
    body = {"metadata": {"name": name, "labels": labels or {}}, **fields}
    return space.cluster.call("POST", f"{space.path}/{resource}", body)


def template(cordon, **spec):
    return ["--pod-template", cordon.write(cordon.root / "template.json", json.dumps({"spec": spec}))]


def test_the_manual_shows_the_role_that_is_shipped():
    assert f"```yaml\n{ROLE.read_text()}```" in (REPOSITORY / "docs/kubernetes.md").read_text()


@full
@lifetimes
def test_a_pod_that_fits_no_node(kubernetes, lifetime):
    nowhere = template(kubernetes, nodeSelector={"cordon.test/absent": "yes"})
    said = refusal(kubernetes, lifetime, *nowhere, env={"CORDON_POD_PATIENCE": "3s"})
    assert re.search(r"not scheduled in \d+s: .*node affinity/selector", said) and "add nodes" in said


@full
@lifetimes
@pytest.mark.parametrize(
    ("options", "cause", "remedy"),
    [
        (["--image", "cordon.test/absent:1", "--pull", "never"], "does not have the image", "--pull missing"),
        (["--image", "127.0.0.1:1/absent:1"], "cannot pull the image", "imagePullSecrets"),
        (["--runtime", "absent"], 'RuntimeClass "absent" not found', "kubectl get runtimeclass"),
    ],
)
def test_a_pod_that_cannot_start(kubernetes, lifetime, options, cause, remedy):
    said = refusal(kubernetes, lifetime, *options)
    assert cause in said and remedy in said


@lifetimes
def test_a_full_quota(kubernetes, space, lifetime):
    create(space, "resourcequotas", "none", spec={"hard": {"pods": "0"}})
    eventually(lambda: space.list("resourcequotas")[0]["status"].get("used"), PATIENCE)
    said = refusal(kubernetes, lifetime)
    assert "exceeded quota" in said and "have the quota raised" in said


def take_right(space, resource, verb):
    path = f"/apis/{RBAC}/v1/namespaces/{space.name}/roles/cordon"
    role = space.cluster.call("GET", path)
    [rule] = [rule for rule in role["rules"] if rule["resources"] == [resource]]
    rule["verbs"] = [each for each in rule["verbs"] if each != verb] or ["watch"]
    space.cluster.call("PUT", path, role)
    eventually(lambda: not space.may(verb, resource), PATIENCE)


@full
@lifetimes
@pytest.mark.parametrize(
    ("resource", "verb"), [("pods", "create"), ("pods", "watch"), ("pods/exec", "get"), ("configmaps", "create")]
)
def test_a_missing_right(kubernetes, space, lifetime, resource, verb):
    take_right(space, resource, verb)
    said = refusal(kubernetes, lifetime)
    assert f'cannot {verb} resource "{resource}"' in said and "bind the Role" in said


def test_doctor_names_each_right_of_the_role_that_is_missing(kubernetes, space):
    del kubernetes.env["SANDBOX_IMAGE"]
    report = json.loads(kubernetes("doctor", "--backend", "kubernetes", "--json", check=True).stdout)
    assert (report["usable"], report["backend"]) == (True, "kubernetes")
    rules = space.cluster.call("GET", f"/apis/{RBAC}/v1/namespaces/{space.name}/roles/cordon")["rules"]
    rights = [f"{verb} {rule['resources'][0]}" for rule in rules for verb in rule["verbs"]]
    space.configure(kubernetes, space.account("nobody"))
    done = kubernetes("doctor", "--backend", "kubernetes", "--json")
    [check] = [check for check in json.loads(done.stdout)["checks"] if check["name"] == "rights"]
    assert (done.returncode, check["detail"].split("may not: ")[1].split(", ")) == (125, rights)
    assert "Role" in check["remedy"]


@full
def test_doctor_tries_a_pod_if_it_has_an_image(kubernetes, space):
    done = kubernetes("doctor", *pod_options(kubernetes), timeout=PATIENCE)
    assert done.returncode == 0 and "started one" in done.stdout, done.stdout
    assert space.pods() == []


@full
def test_doctor_takes_the_limits_that_its_remedy_names(kubernetes, space):
    create(space, "resourcequotas", "small", spec={"hard": {"limits.memory": "1Gi", "limits.cpu": "4"}})
    eventually(lambda: space.list("resourcequotas")[0]["status"].get("used"), PATIENCE)
    done = kubernetes("doctor", *pod_options(kubernetes), timeout=PATIENCE)
    assert done.returncode == 125 and "pass --memory and --cpus" in done.stdout, done.stdout
    kubernetes("doctor", *pod_options(kubernetes, "--memory", "256M", "--cpus", "1"), timeout=PATIENCE, check=True)


@full
def test_doctor_tells_an_administrator_of_a_missing_namespace(kubernetes, space):
    del kubernetes.env["SANDBOX_IMAGE"]
    account = space.account("administrator")
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"kind": "ServiceAccount", "name": "administrator", "namespace": space.name}]
    binding = {"metadata": {"name": space.name}, "roleRef": role, "subjects": subjects}
    space.cluster.call("POST", f"/apis/{RBAC}/v1/clusterrolebindings", binding)
    space.configure(kubernetes, account)
    doctor = ["doctor", "--backend", "kubernetes", "--kube-namespace"]
    eventually(lambda: kubernetes(*doctor, "default").returncode == 0, PATIENCE)
    done = kubernetes(*doctor, "absent")
    assert done.returncode == 125 and "the namespace absent does not exist" in done.stdout, done.stdout


@full
def test_doctor_and_gc_use_the_cluster_of_a_trusted_project(kubernetes, space):
    image = kubernetes.env.pop("SANDBOX_IMAGE")

    def choose(**options):
        policy = {"backend": "kubernetes", "image": image, "kubernetes": options}
        kubernetes("trust", kubernetes.write("cordon.json", json.dumps(policy)), check=True)

    choose(namespace=space.name)
    assert "started one" in kubernetes("doctor", timeout=PATIENCE, check=True).stdout
    kubernetes("gc", "--backend", "kubernetes", check=True)
    choose(namespace="elsewhere")
    assert "in the namespace elsewhere, you may not" in kubernetes("doctor").stdout
    assert '"elsewhere"' in kubernetes("gc", "--backend", "kubernetes").stderr
    kubernetes("gc", check=True)
    choose(pod_template=str(kubernetes.write("pod.json", "{}")))
    assert "is not trusted" in kubernetes("doctor").stdout


@pytest.mark.parametrize("words", [["run", "-c", "true"], ["gc"], ["doctor"]])
def test_a_clusters_option_without_the_backend_brings_a_warning(plain, words):
    done = plain(words[0], "--kube-namespace", "team", *words[1:], check=True)
    assert "--kube-namespace has no effect without --backend kubernetes" in done.stderr


@full
@lifetimes
def test_an_eviction(kubernetes, space, lifetime):
    with running(kubernetes, lifetime) as (run, name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        space.cluster.call("POST", f"{space.path}/pods/{name}/eviction", eviction)
        said = loss(run)
    assert "the pod was evicted" in said and "priorityClassName" in said


@full
@lifetimes
def test_a_deleted_pod(kubernetes, space, lifetime):
    with running(kubernetes, lifetime) as (run, name):
        space.cluster.call("DELETE", f"{space.path}/pods/{name}?gracePeriodSeconds=0")
        assert "the pod was deleted" in loss(run)


@full
@lifetimes
@pytest.mark.parametrize("hog", ["head -c 300m /dev/zero | tail", "exec head -c 300m /dev/zero > /tmp/large"])
def test_a_memory_kill(kubernetes, lifetime, hog):
    with running(kubernetes, lifetime, "--memory", "64M", line=f"echo started; {hog}") as (run, _):
        said = loss(run, 137)
    assert "ran out of memory" in said and "raise --memory" in said


@full
@lifetimes
def test_a_cut_connection_is_not_retried(kubernetes, space, lifetime):
    space.relay.reads_requests = True
    with running(kubernetes, lifetime, "--retries", "2") as (run, _):
        space.relay.cut()
        said = loss(run)
    assert "connection to the pod was cut" in said and "load balancer" in said
    assert len(space.relay.seen(CREATE)) == 1 and space.pods() == []
    assert "was applied" not in said


@full
@lifetimes
def test_a_cut_connection_says_that_half_of_the_work_was_applied(kubernetes, space, lifetime):
    with running(kubernetes, lifetime, "--policy", "workspace-write", line=f"touch half; {WAITING}") as (run, _):
        space.relay.cut()
        said = loss(run)
    assert (kubernetes.workspace / "half").exists()
    assert f"had changed by then was applied to {kubernetes.workspace}" in said


@full
@pytest.mark.parametrize("options", [["--atomic"], ["--stage", "work"]])
def test_a_cut_connection_applies_nothing_of_a_staged_run(kubernetes, space, options):
    with running(kubernetes, "one-shot", *options, line=f"touch half; {WAITING}") as (run, _):
        space.relay.cut()
        said = loss(run)
    assert (list(kubernetes.workspace.iterdir()), "then was applied" in said) == ([], False), said


@full
@lifetimes
def test_an_api_server_that_restarts_under_a_command(kubernetes, space, lifetime):
    with running(kubernetes, lifetime) as (run, name):
        space.relay.is_down = True
        space.relay.cut()
        said = loss(run)
    assert "the API server went away" in said and "once the cluster answers" in said
    eventually(lambda: phases(space)[name] in ["Succeeded", "Failed"], PATIENCE)
    assert "pods may be left" in kubernetes("gc", check=True).stderr
    space.relay.is_down = False
    kubernetes("gc", check=True)
    assert space.pods() == []


@full
@pytest.mark.parametrize(
    ("pattern", "reply", "retries", "creates"),
    [(CREATE, BUSY, 0, 2), (CREATE, BROKEN, 1, 2), (r"GET .*watch=", b"", 0, 1), (r"GET .*/exec", BROKEN, 1, 2)],
    ids=["429", "503", "cut-watch", "exec-503"],
)
def test_a_fault_before_the_command_is_outlasted(kubernetes, space, pattern, reply, retries, creates):
    space.relay.on(pattern, reply, times=1)
    done = kubernetes("run", *pod_options(kubernetes, "--retries", retries), "--", "echo", "ran", timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    assert space.relay.rules[0]["left"] == 0
    assert len(space.relay.seen(CREATE)) == creates and space.pods() == []


def lose_the_pod_at_the_upload(space, fault):
    """The link is open by then, and the command has not been sent."""

    def delete(_):
        [name] = names(space.pods())
        space.cluster.call("DELETE", f"{space.path}/pods/{name}?gracePeriodSeconds=0")

    space.relay.before(UPLOAD, space.relay.cut if fault == "cut" else delete)


@full
@pytest.mark.parametrize("fault", ["cut", "deleted"])
def test_a_pod_that_is_lost_before_the_command_is_sent_is_replaced(kubernetes, space, fault):
    lose_the_pod_at_the_upload(space, fault)
    done = kubernetes("build", *pod_options(kubernetes, "--retries", "1"), "-c", "echo ran >>log", timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert (kubernetes.workspace / "log").read_text() == "ran\n"
    assert len(space.relay.seen(CREATE)) == 2 and space.pods() == []


@full
@pytest.mark.parametrize(("fault", "cause"), [("cut", "connection to the pod was cut"), ("deleted", "pod was deleted")])
def test_with_no_retry_left_that_loss_is_named(kubernetes, space, fault, cause):
    lose_the_pod_at_the_upload(space, fault)
    assert cause in refusal(kubernetes, "long-lived")


@full
def test_a_ready_pod_whose_connection_was_dropped_unnoticed_is_passed_over(kubernetes, space):
    source = """
    def drop():
        pathlib.Path("../ready").touch()
        eventually(pathlib.Path("../dropped").exists)

    with cordon.Manager(pool=1, backend=BACKEND, retries=0) as manager:
        assert after(drop, manager, "echo ran").stdout == "ran\\n"
    """
    space.relay.reads_requests = True
    with ThreadPoolExecutor(1) as threads:
        running_script = threads.submit(pooled, kubernetes, source, timeout=180)
        eventually(lambda: running_script.done() or (kubernetes.root / "ready").exists(), PATIENCE)
        space.relay.drop_silently()
        kubernetes.write(kubernetes.root / "dropped", "")
        running_script.result()


@full
def test_sandboxes_of_one_manager_share_a_login_until_it_is_refused_or_the_plugin_changes(kubernetes, space):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": space.token}})
    log = kubernetes.write(kubernetes.root / "logins", "")
    login = kubernetes.write(kubernetes.root / "login", f"#!/bin/sh\necho $1 >>{log}; echo '{answer}'\n", 0o755)
    config = json.loads((kubernetes.root / "kube/config").read_text())
    config["users"][0]["user"] = {"exec": {"apiVersion": version, "command": str(login), "args": ["first"]}}
    kubernetes.write(kubernetes.root / "kube/config", json.dumps(config), 0o600)
    space.relay.on(r"POST /\S+/configmaps", REFUSED, times=1)
    source = """
    log, config = pathlib.Path("../logins"), pathlib.Path("../kube/config")
    with cordon.Manager(backend=BACKEND) as manager:
        manager.run("true").check()
        assert log.read_text().split() == ["first", "first"], "once more after the refusal"
        with ThreadPoolExecutor(2) as threads:
            for result in threads.map(manager.run, ["true", "true"]):
                result.check()
        assert log.read_text().split() == ["first", "first"]
        config.write_text(config.read_text().replace('"first"', '"second"'))
        manager.run("true").check()
        assert log.read_text().split() == ["first", "first", "second"]
    """
    pooled(kubernetes, source, timeout=180)


def test_a_manager_starts_with_a_plugin_from_the_system_but_with_no_kubeconfig_from_the_workspace(kubernetes, space):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": space.token}})
    config = json.loads((kubernetes.root / "kube/config").read_text())
    config["users"][0]["user"] = {"exec": {"apiVersion": version, "command": "printf", "args": ["%s", answer]}}
    source = """
    try:
        with cordon.Manager(backend=BACKEND):
            print("started")
    except cordon.Error as error:
        print(error)
    """
    for folder, said in [(kubernetes.root, "started"), (kubernetes.workspace, "can run programs")]:
        path = kubernetes.write(folder / "kubeconfig", json.dumps(config), 0o600)
        assert said in pooled(kubernetes, source, env={"KUBECONFIG": path})


@full
def test_a_run_outlasts_the_removal_of_its_configmap(kubernetes, space):
    space.relay.on("POST .*/configmaps", b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\n{}", times=1)
    done = kubernetes("run", *pod_options(kubernetes, "--retries", "1"), "--", "echo", "ran", timeout=PATIENCE)
    assert (done.returncode, done.stdout, space.relay.rules[0]["left"]) == (0, "ran\n", 0), done.stderr


@full
def test_a_dead_callers_pod_ends_and_gc_removes_only_that(kubernetes, space):
    with running(kubernetes, "one-shot") as (dead, name):
        space.relay.reads_requests = True
        kubernetes("gc", check=True)
        assert space.relay.requests == []
        dead.kill()
    eventually(lambda: phases(space)[name] in ["Succeeded", "Failed"], PATIENCE)
    idle = {"containers": [{"name": "idle", "image": space.cluster.busybox}], "schedulerName": "none"}
    create(space, "pods", "cordon-strangers", spec=idle)
    create(space, "configmaps", "cordon-init-strangers")
    assert len(maps(space)) == 2
    # The pod, the ConfigMap and the run's folder.
    assert kubernetes("gc", check=True).stdout == "removed 3 leftovers\n"
    assert (names(space.pods()), maps(space)) == ({"cordon-strangers"}, {"cordon-init-strangers"})
    space.relay.requests.clear()
    kubernetes("gc", check=True)
    assert space.relay.requests == []


@full
def test_gc_from_another_machine_takes_only_cordons_finished_pods(kubernetes, space):
    done = {
        "containers": [{"name": "c", "image": space.cluster.busybox, "command": ["true"]}],
        "restartPolicy": "Never",
    }
    create(space, "pods", "cordon-finished", OURS, spec=done)
    create(space, "pods", "cordon-strangers", spec=done)
    elsewhere = {"XDG_STATE_HOME": kubernetes.folder(kubernetes.root / "elsewhere")}
    with running(kubernetes, "one-shot") as (run, live):
        eventually(lambda: list(phases(space).values()).count("Succeeded") == 2, PATIENCE)
        kubernetes("gc", "--backend", "kubernetes", env=elsewhere, check=True)
        assert len(space.pods()) == 3
        kubernetes("gc", "--backend", "kubernetes", env=elsewhere | {"SANDBOX_ORPHAN_THRESHOLD_SECS": "0"}, check=True)
        assert names(space.pods()) == {live, "cordon-strangers"} and len(maps(space)) == 1 and run.poll() is None


def test_a_record_of_version_1_is_read_and_a_later_one_is_left(kubernetes, space):
    idle = {"containers": [{"name": "idle", "image": space.cluster.busybox}], "schedulerName": "none"}
    record = (REPOSITORY / "tests/compatibility/samples/pods-1.json").read_text().replace("@NAMESPACE@", space.name)
    record = record.replace("@SERVER@", f"https://127.0.0.1:{space.relay.port}")
    for name, version, labels in [("cordon-old", 1, OURS), ("cordon-new", 2, OURS), ("cordon-strangers", 1, {})]:
        create(space, "pods", name, labels, spec=idle)
        kubernetes.write(kubernetes.state / "pods" / name, record.replace('"version":1', f'"version":{version}'))
    kubernetes("gc", check=True)
    assert names(space.pods()) == {"cordon-new", "cordon-strangers"}
    assert [path.name for path in (kubernetes.state / "pods").iterdir()] == ["cordon-new"]


@pytest.mark.parametrize("known_as", ["workspace", *(pytest.param(way, marks=full) for way in ["writable", "here"])])
def test_gc_does_not_trust_a_kubeconfig_that_a_command_could_have_written(kubernetes, space, known_as):
    asked = ["--backend", "kubernetes"] if known_as == "here" else []
    folder = str(kubernetes.workspace)
    where = {"server": f"https://127.0.0.1:{space.relay.port}", "namespace": space.name}
    record = {"version": 1, **where} | {"workspace": {"workspace": folder}, "writable": {"writable": [folder]}}.get(
        known_as, {}
    )
    kubernetes.write(kubernetes.state / "pods/cordon-dead", json.dumps(record))
    planted = kubernetes.write("config", (kubernetes.root / "kube/config").read_text())
    space.relay.reads_requests = True
    here = kubernetes.workspace if asked else kubernetes.home
    assert "can run programs" in kubernetes("gc", *asked, env={"KUBECONFIG": planted}, cwd=here).stderr
    assert space.relay.requests == []
    kubernetes("gc", *asked, cwd=here, check=True)
    assert space.relay.requests
