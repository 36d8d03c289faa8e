"""`cordon` runs a test on every backend, as root and as an ordinary user. `plain` and `docker` run it once a user.

A backend with "+exec" after its name is the long-lived mode: see support/long_lived.py.
"image+root" has root inside: see support/root_inside.py.
"""

import itertools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from support import root_inside
from support.cluster import Namespace, SharedCluster
from support.cluster_choice import choose_cluster_tests, needs_cluster
from support.images import debian_tar
from support.long_lived import SUFFIX, WRAPPER, LongLivedCordon, choose_long_lived_tests, wants_all_modes
from support.remote import machine_image, tls_engine
from support.remote_choice import choose_remote_tests
from support.runner import BUILD, ORDINARY_UID, Cordon, User, require_engine, unavailable
from support.servers import Authority, serving
from support.threat_model import NAMED_TESTS

BACKENDS = ["docker", "native", f"docker{SUFFIX}", f"native{SUFFIX}", *root_inside.MODES]
USERS = ["root", "ordinary"]
CLUSTER = SharedCluster()


def public_folder():
    """pytest's own folders are private to the user who runs it."""
    path = Path(tempfile.mkdtemp(prefix="cordon-test-")).resolve()
    path.chmod(0o755)
    return path


@pytest.fixture(scope="session")
def installation():
    """A copy of the build that an ordinary user can reach, wherever the checkout lies."""
    path = public_folder()
    for part in ["bin", "lib", "libexec", "share"]:
        shutil.copytree(BUILD / part, path / part, symlinks=True)
    shutil.copy(WRAPPER, path)
    yield path
    shutil.rmtree(path)


def user_named(name):
    if os.geteuid() == 0:
        return User(0, 0) if name == "root" else User(ORDINARY_UID, ORDINARY_UID)
    if name == "root":
        unavailable("the tests are not running as root")
    return User(os.geteuid(), os.getegid())


@pytest.fixture(params=USERS)
def user(request):
    return user_named(request.param)


def pytest_configure():
    """Under nohup, cordon would inherit an ignored SIGHUP. A handler ignores it too, but is not inherited."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_generate_tests(metafunc):
    """A test that the threat model names runs everywhere, even if it asks only for `plain`."""
    is_chosen = any("plain" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "plain" not in metafunc.fixturenames or is_chosen:
        return
    if metafunc.function.__name__ in NAMED_TESTS:
        metafunc.parametrize("plain", list(itertools.product(BACKENDS, USERS)), indirect=True, ids="-".join)
    elif metafunc.definition.path.parent.name == "behaviour":
        metafunc.parametrize("plain", [("auto", None), (f"auto{SUFFIX}", None)], indirect=True, ids=lambda x: x[0])


@pytest.fixture(scope="session")
def importer_of_debian(installation, debian):
    """Gives a user's Cordon whose store holds the image. Each user imports it once."""
    made = {}

    def importer(user):
        if user.uid not in made:
            made[user.uid] = root_inside.RootInsideCordon(installation, user.own(public_folder()), user)
            made[user.uid]("image", "import", debian, root_inside.IMAGE, timeout=300, check=True)
        return made[user.uid]

    yield importer
    for each in made.values():
        shutil.rmtree(each.root)


@pytest.fixture
def make_cordon(request, installation):
    made = []

    def make(user, where):
        if where == root_inside.MODE:
            made.append(root_inside.RootInsideCordon(installation, user.own(public_folder()), user))
            return made[-1].link_images_of(request.getfixturevalue("importer_of_debian")(user))
        backend = where.removesuffix(SUFFIX)
        if backend == "docker":
            require_engine()
        kind = Cordon if backend == where else LongLivedCordon
        made.append(kind(installation, user.own(public_folder()), user, backend))
        return made[-1]

    yield make
    for each in made:
        if each.is_long_lived:
            each.close()
        shutil.rmtree(each.root, ignore_errors=True)
    if not wants_all_modes() and any(each.is_long_lived for each in made):
        assert any(each.is_long_lived and each.was_used for each in made), "nothing ran in the long-lived mode"


@pytest.fixture(scope="session")
def image_of_machine():
    with machine_image() as name:
        yield name


@pytest.fixture
def remote(request, make_cordon, image_of_machine):
    """The engine behind TLS on loopback, so that the stream link is used."""
    user = request.getfixturevalue("user") if "user" in request.fixturenames else User(os.geteuid(), os.getegid())
    made = make_cordon(user, "docker")
    made.is_remote = True
    with tls_engine(made.folder(made.root / "engine-keys")) as env:
        user.own(made.root)
        made.env |= env | {"SANDBOX_IMAGE": image_of_machine}
        yield made


@pytest.fixture
def cluster():
    return CLUSTER.get()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    try:
        return (yield)
    finally:
        if not (nextitem and needs_cluster(nextitem)):
            CLUSTER.stop()


@pytest.fixture
def kube_namespace(request, cluster):
    """A test may also choose the Pod Security level, or None, as an indirect parameter."""
    level = "restricted" if request.node.get_closest_marker("restricted") else None
    with Namespace(cluster, getattr(request, "param", level)) as namespace:
        yield namespace


@pytest.fixture
def kubernetes(request, cluster, kube_namespace, make_cordon):
    """Runs once a user if the test also asks for `user`. Its `namespace` is `kube_namespace`."""
    user = request.getfixturevalue("user") if "user" in request.fixturenames else User(os.geteuid(), os.getegid())
    made = kube_namespace.configure(make_cordon(user, "kubernetes"))
    made.env["SANDBOX_IMAGE"] = cluster.machine_image()
    return made


@pytest.fixture(params=[*BACKENDS, "remote", "kubernetes"])
def cordon(request, make_cordon, user):
    return make_cordon(user, request.param) if request.param in BACKENDS else request.getfixturevalue(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    choose_remote_tests(items)
    choose_long_lived_tests(items)
    root_inside.choose_root_inside_tests(items)
    choose_cluster_tests(items)


@pytest.fixture
def docker(make_cordon, user):
    """For what concerns only the engine."""
    return make_cordon(user, "docker")


@pytest.fixture
def plain(request, make_cordon):
    """For what depends on neither the backend nor the user."""
    where, name = getattr(request, "param", ("auto", None))
    return make_cordon(user_named(name) if name else User(os.geteuid(), os.getegid()), where)


@pytest.fixture(scope="session")
def debian(installation):
    path = installation / "debian.tar"
    if ready := os.environ.get("CORDON_TEST_DEBIAN"):
        return shutil.copy(ready, path)
    return debian_tar(path, "python3-pip", "git", "curl", "adduser", "sudo", "openssh-client")


@pytest.fixture(scope="session")
def authority():
    path = public_folder()
    yield Authority(path)
    shutil.rmtree(path)


@pytest.fixture
def http():
    with serving() as server:
        yield server


@pytest.fixture
def https(authority):
    with serving(authority) as server:
        yield server
