"""cordon allow, deny and publish, and --ask: the network of a sandbox that is running."""

from support.named import started
from support.servers import PINS

STATUS = "curl -s -o /dev/null -w '%{http_code} '"


def statuses(run, *urls):
    return run("-c", "\n".join(f"{STATUS} {url}" for url in urls)).stdout.split()


def test_a_sandbox_goes_online_and_offline_again(plain, http):
    with started(plain, *PINS) as run:
        assert statuses(run, http.url()) == ["403"]
        plain("allow", "dev", http.host(), check=True)
        assert statuses(run, http.url(), http.url(name="other.test")) == ["200", "403"]
        plain("deny", "dev", "*", check=True)
        assert statuses(run, http.url()) == ["403"]
