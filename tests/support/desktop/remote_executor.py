"""The server side of `RemoteProcess`."""

import json


def execute_line(line, namespace):
    """Execute the JSON-encoded code in `line`, and print its value or error as JSON."""
    code = json.loads(line)
    try:
        try:
            compiled = compile(code, "<test>", "eval")
        except SyntaxError:
            compiled = compile(code, "<test>", "exec")
        response = {"done": eval(compiled, namespace)}
    except Exception as error:
        response = {"done": None, "error": f"{type(error).__name__}: {error}"}
    print(json.dumps(response, default=list), flush=True)
