// Runs a JavaScript context's cells as a browser's console would. relay.py describes the protocol.
(() => {
  const CELLS = 3, EVENTS = 4;
  const session = new (require("inspector").Session)();
  const say = (line) => require("fs").writeFileSync(EVENTS, line + "\n");
  const send = (type, fields) => say(JSON.stringify({ type, ...fields }));
  const { inspect } = require("util");
  let interrupt = () => {};
  let kept;

  Object.defineProperty(globalThis, "cordonImport", { value: (name) => import(name) });
  Object.defineProperty(globalThis, "cordonKeep", { value: (value) => void (kept = value) });

  // A console takes no import statements, so they become calls.
  const IMPORT = /^[ \t]*import\s+(?:([\w$\s,*{}]+?)\s*from\s*)?("[^"\n]+"|'[^'\n]+')/gm;
  function rewriteImport(_, names = "", from) {
    const module = `await cordonImport(${from})`;
    const [, first, whole, listed] = /^([\w$]+)?\s*,?\s*(?:\*\s*as\s+([\w$]+)|\{([^}]*)\})?/.exec(names);
    const parts = [first && `{default: ${first}}`, whole, listed && `{${listed.replace(/\s+as\s+/g, ": ")}}`];
    return parts.filter(Boolean).map((part) => `var ${part} = ${module};`).join("") || `void ${module};`;
  }

  // The inspector answers this at once, on the same thread.
  function valueOf({ objectId, value, unserializableValue }) {
    session.post("Runtime.evaluate", { expression: "globalThis" }, (_, { result }) =>
      session.post("Runtime.callFunctionOn", {
        objectId: result.objectId,
        functionDeclaration: "cordonKeep",
        arguments: [{ objectId, value, unserializableValue }],
      }));
    return kept;
  }

  function evaluate(code) {
    return new Promise((resolve, reject) => {
      interrupt = () => reject(new Error("the cell was interrupted"));
      const cell = { expression: code.replace(IMPORT, rewriteImport), replMode: true, objectGroup: "cell" };
      session.post("Runtime.evaluate", cell, (error, answer) => {
        if (error) reject(error);
        else if (answer.exceptionDetails) reject(valueOf(answer.exceptionDetails.exception));
        else resolve(valueOf(answer.result));
      });
    });
  }

  async function run({ code, env }) {
    const before = Object.keys(env).map((name) => [name, process.env[name]]);
    Object.assign(process.env, env);
    say("started");
    try {
      const value = await evaluate(code);
      if (value !== undefined)
        send("result", { text: typeof value === "string" ? value : inspect(value), is_main_result: true });
    } catch (error) {
      const [name, value, traceback] = [error?.name ?? "Error", error?.message ?? error, error?.stack ?? ""].map(String);
      send("error", { name, value, traceback });
    }
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    for (const [name, value] of before) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    for (const stream of [process.stdout, process.stderr]) await new Promise((done) => stream.write("", done));
    say("done 0");
  }

  session.connect();
  process.on("SIGINT", () => interrupt());
  process.on("uncaughtException", (error) => console.error(error));
  const input = new (require("net").Socket)({ fd: CELLS, writable: false });
  require("readline").createInterface({ input }).on("line", (line) => run(JSON.parse(line)));
  say("ready");
})();
