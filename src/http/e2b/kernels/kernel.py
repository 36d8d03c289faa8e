"""Runs a Python context's cells, through IPython if it is installed. relay.py describes the protocol.

It runs in the sandbox, on Python 3.9 or later. Nothing here is a wall: the cells share this process.
"""

# ruff: noqa: E402
from __future__ import annotations

import sys

# A file of the user's, such as random.py, must not stand in for a module that the kernel needs.
sys.path[:] = [folder for folder in sys.path if folder]

import ast
import base64
import builtins
import contextlib
import importlib
import inspect
import io
import json
import linecache
import math
import os
import signal
import textwrap
import threading
import traceback
import types
import warnings
from collections.abc import Callable
from typing import Any

CELLS, EVENTS = 3, 4
PLOT_MODULE = "cordon_plots"
PLOT_BACKEND = f"module://{PLOT_MODULE}"
# E2B's name for each media type.
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}


class Wire:
    """An interrupt reaches only a running cell, and never cuts a line short."""

    def __init__(self) -> None:
        self.cells = open(os.dup(CELLS), "rb")  # noqa: SIM115
        self.events = open(os.dup(EVENTS), "wb")  # noqa: SIM115
        os.close(CELLS)
        os.close(EVENTS)
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.is_running = self.is_interrupted = False
        self.writer: threading.Thread | None = None

    def interrupt(self, *_: object) -> None:
        self.is_interrupted = self.writer is threading.main_thread()
        if self.is_running and not self.is_interrupted:
            raise KeyboardInterrupt

    def say(self, line: str) -> None:
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != self.pid:
            return
        with self.lock:
            self.writer = threading.current_thread()
            self.events.write(line.encode() + b"\n")
            self.events.flush()
            self.writer = None
            if self.is_interrupted:
                self.interrupt()


wire = Wire()


def to_plain(value: Any, otherwise: Callable[[Any], Any] = str) -> Any:
    """The value in JSON's own types."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {str(key): to_plain(item, otherwise) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_plain(item, otherwise) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    plain = value.tolist() if hasattr(value, "tolist") else value
    return otherwise(value) if type(plain) is type(value) else to_plain(plain, otherwise)


def refuse(value: object) -> None:
    raise TypeError(f"{type(value).__name__} is not JSON")


def send_result(bundle: dict[str, Any], is_main: bool = False) -> None:
    result = {FORMATS[kind]: value for kind, value in bundle.items() if kind in FORMATS}
    extra = {kind: value for kind, value in bundle.items() if kind not in FORMATS}
    text = result.get("text")
    # E2B gives a string without its quotes.
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        result["text"] = text[1:-1]
    wire.say(json.dumps(to_plain({"type": "result", **result, "extra": extra, "is_main_result": is_main})))


def send_error(error: BaseException, trace: str) -> None:
    try:
        value = str(error)
    except Exception:
        value = ""
    wire.say(json.dumps({"type": "error", "name": type(error).__name__, "value": value, "traceback": trace}))


def is_a(value: object, module: str, name: str) -> bool:
    """Imports nothing: a value's class is already loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def describe_data(value: Any) -> dict[str, Any]:
    """The formats that tables, plots and containers have, with IPython or without."""
    if is_a(value, "pandas", "DataFrame"):
        return {"e2b/data": {str(name): column.tolist() for name, column in value.items()}}
    if is_a(value, "matplotlib.figure", "Figure"):
        image = io.BytesIO()
        value.savefig(image, format="png", bbox_inches="tight")
        bundle: dict[str, Any] = {"image/png": image.getvalue()}
        with contextlib.suppress(Exception):
            bundle["e2b/chart"] = importlib.import_module("e2b_charts").chart_figure_to_dict(value)
        return bundle
    if isinstance(value, (list, dict)):
        with contextlib.suppress(TypeError, RecursionError):
            return {"application/json": to_plain(value, refuse)}
    return {}


class Plots:
    """A matplotlib backend whose show() sends the figures. It is chosen as pyplot is imported, unless another was."""

    def find_spec(self, name: str, *_: object) -> None:
        if name != "matplotlib.pyplot" or PLOT_MODULE in sys.modules:
            return
        backend = sys.modules[PLOT_MODULE] = types.ModuleType(PLOT_MODULE)
        canvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg
        vars(backend).update(FigureCanvas=canvas, show=self.show)
        if not isinstance(self.backend(), str):
            sys.modules["matplotlib"].rcParams["backend"] = PLOT_BACKEND

    def backend(self) -> object:
        """Asking in the usual way would make matplotlib choose one."""
        settings = sys.modules["matplotlib"].rcParams
        return settings._get("backend") if hasattr(settings, "_get") else dict.get(settings, "backend")

    def show(self, *_: object, **__: object) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is None or self.backend() != PLOT_BACKEND:
            return
        try:
            for figure in map(pyplot.figure, pyplot.get_fignums()):
                send_result({"text/plain": repr(figure), **describe_data(figure)})
        finally:
            pyplot.close("all")


class PlainShell:
    def __init__(self, module: types.ModuleType) -> None:
        self.names = vars(module)
        self.count = 0
        self.loop: Any = None
        vars(builtins)["display"] = self.display

    def describe(self, value: Any) -> dict[str, Any]:
        bundle = {"text/plain": repr(value)}
        for kind, name in FORMATS.items():
            with contextlib.suppress(Exception):
                if (shown := getattr(type(value), f"_repr_{name}_")(value)) is not None:
                    bundle[kind] = shown[0] if isinstance(shown, tuple) else shown
        return {**describe_data(value), **bundle}

    def display(self, *values: Any, raw: bool = False) -> None:
        for value in values:
            send_result(value if raw else self.describe(value))

    def evaluate(self, tree: Any, file: str, mode: str) -> Any:
        code = compile(tree, file, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, self.names)
        if not code.co_flags & inspect.CO_COROUTINE:
            return value
        self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
        return run_to_end(self.loop, value)

    def run(self, code: str) -> None:
        self.count += 1
        file = f"<cell {self.count}>"
        if code.lstrip("\r\n").startswith((" ", "\t")):
            code = textwrap.dedent(code)
        linecache.cache[file] = (len(code), None, code.splitlines(True), file)
        tree = compile(code, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        self.evaluate(tree, file, "exec")
        value = self.evaluate(ast.Expression(last.value), file, "eval") if isinstance(last, ast.Expr) else None
        if value is not None and not code.rstrip().endswith(";"):
            self.names["_"] = value
            send_result(self.describe(value), is_main=True)


def run_to_end(loop: Any, coroutine: Any) -> Any:
    """An interrupted cell must not go on when the next one awaits."""
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        task.cancel()


def start_ipython(module: types.ModuleType) -> Callable[[str], object]:
    core = importlib.import_module("IPython.core.interactiveshell")
    config = importlib.import_module("traitlets.config").Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    shell = core.InteractiveShell.instance(config=config, user_module=module)
    format_value = shell.display_formatter.format

    def describe(value: object, *arguments: Any, **options: Any) -> tuple[dict[str, Any], object]:
        bundle, metadata = format_value(value, *arguments, **options)
        return {**describe_data(value), **bundle} if bundle else bundle, metadata

    shell.display_formatter.format = describe
    shell.displayhook.write_output_prompt = lambda: None
    shell.displayhook.write_format_data = lambda bundle, *_: send_result(bundle, is_main=True)
    shell.display_pub.publish = lambda data, *_, **__: send_result(data)
    shell.display_pub.clear_output = shell.enable_gui = lambda *_, **__: None
    shell._showtraceback = lambda _, error, lines: send_error(error, "\n".join(lines))
    shell.show_usage_error = lambda error: send_error(error, f"UsageError: {error}")
    shell.system = shell.system_raw
    shell.ask_exit = sys.exit
    warnings.filterwarnings("ignore", "To exit: use")
    get_loop = importlib.import_module("IPython.core.async_helpers").get_asyncio_loop
    shell.loop_runner = lambda coroutine: run_to_end(get_loop(), coroutine)
    return lambda code: shell.run_cell(code, store_history=True)


def run_cell(run: Callable[[str], object], plots: Plots, code: str, env: dict[str, str]) -> None:
    before = {name: os.environ.get(name) for name in env}
    signal.signal(signal.SIGINT, wire.interrupt)
    try:
        try:
            os.environ.update(env)
            wire.is_running = True
            wire.say("started")
            run(code)
        finally:
            wire.is_running = False
            plots.show()
    except BaseException as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        send_error(error, "".join(traceback.format_exception(type(error), error, trace)))
    for name, value in before.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def serve() -> None:
    for name, fd in ("stdout", 1), ("stderr", 2):
        setattr(sys, name, open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False))  # noqa: SIM115
    # pickle and multiprocessing look a cell's classes up in __main__.
    own_module = sys.modules["__main__"]
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.modules["cordon_kernel"] = own_module
    try:
        run = start_ipython(module)
    except ImportError:
        run = PlainShell(module).run
    plots = Plots()
    sys.meta_path.insert(0, plots)
    sys.path.insert(0, "")
    wire.say("ready")
    for line in wire.cells:
        run_cell(run, plots, **json.loads(line))
        wire.say("done 0")
        if os.getpid() != wire.pid:
            os._exit(0)


serve()
