"""An environment for mini-swe-agent, and its SWE-bench runner as a program. Needs the extra `mini-swe-agent`."""

import os
from typing import Any

from minisweagent import environments
from minisweagent.environments.docker import DockerEnvironment, DockerEnvironmentConfig
from pydantic import ConfigDict

from cordon import Error, Sandbox
from cordon._request import Request
from cordon._tasks import MAX_OUTPUT, SANDBOX_LOST, stderr_with_notices, task_options
from cordon._threads import call

# The model reads one text, with both streams in the order in which they were written.
MERGE_STREAMS = ["sh", "-c", 'exec "$@" 2>&1', "sh"]


class CordonEnvironmentConfig(DockerEnvironmentConfig):
    """The Docker environment's settings, so that existing files work. Any other key is a keyword of cordon.Sandbox."""

    model_config = ConfigDict(extra="allow")


class CordonEnvironment(DockerEnvironment):
    """One long-lived sandbox on the task's image, which ends with this object."""

    sandbox: Sandbox | None = None

    def __init__(self, *, config_class: type = CordonEnvironmentConfig, **settings: Any) -> None:
        super().__init__(config_class=config_class, **settings)

    def _start_container(self) -> None:
        if flags := [each for each in self.config.run_args if each != "--rm"]:
            hint = "give cordon's options as keys instead, such as `memory: 2G` or `no_network: true`"
            raise Error(f"cordon cannot honour run_args: {' '.join(flags)}", "unsupported", hint)
        options = task_options(self.config.model_extra or {}, max_output=MAX_OUTPUT)
        self.sandbox = Sandbox(**options, image=self.config.image)

    def execute(self, action: dict[str, Any], cwd: str = "", *, timeout: int | None = None) -> dict[str, Any]:
        if not self.sandbox:
            raise Error("the environment has been cleaned up")
        argv = [*MERGE_STREAMS, *self.config.interpreter, action.get("command", "")]
        env = {name: os.environ[name] for name in self.config.forward_env if name in os.environ} | self.config.env
        try:
            request = Request(argv, None, cwd or self.config.cwd, env).shorten_timeout(timeout or self.config.timeout)
            sandbox = self.sandbox
            result = call(lambda: sandbox._perform(request, None), request.cancel)
        except Error as error:
            if error.code in SANDBOX_LOST:
                raise
            return {"output": "", "returncode": -1, "exception_info": f"cordon: {error}"}
        if result.error:
            raise result.error
        text = result.stdout + stderr_with_notices(result)
        output = {"output": text, "returncode": result.exit_code, "exception_info": ""}
        if result.outcome == "timeout":
            output |= {"returncode": -1, "exception_info": "The command ran out of time, and was stopped."}
        self._check_finished(output)
        return output

    def cleanup(self) -> None:
        sandbox, self.sandbox = self.sandbox, None
        if sandbox:
            sandbox.close()


def main() -> None:
    from minisweagent.run.benchmarks.swebench import app

    # The runner passes an instance's image only to the classes that it knows, so cordon takes Docker's name.
    environments._ENVIRONMENT_MAPPING["docker"] = "cordon.mini_swe_agent.CordonEnvironment"
    app()


if __name__ == "__main__":
    main()
