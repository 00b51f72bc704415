"""Starting runs in subprocesses, and reading what they leave."""

import json
import os
import subprocess
import sys
from pathlib import Path

import yaml
from safetensors.torch import load_file

TESTS = Path(__file__).parent


def environment():
    path = [str(TESTS), str(TESTS.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    tools = str(Path(sys.executable).parent)  # DeepSpeed looks for ninja there
    return os.environ | {"PYTHONPATH": os.pathsep.join(path), "PATH": tools + os.pathsep + os.environ["PATH"]}


def python(*arguments):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment()
    )


def without_torch(*arguments):
    """The command line, in a process where importing torch fails."""
    return python(
        "-c", "import sys; sys.modules['torch'] = None; from nlcl.cli import main; main()", *arguments
    )


def recipe_file(recipe):
    path = Path(recipe["output"]).with_suffix(".yaml")
    path.write_text(yaml.safe_dump(recipe, sort_keys=False))
    return str(path)


def lines(recipe, log="metrics"):
    records = map(json.loads, Path(recipe["output"], f"{log}.jsonl").read_text().splitlines())
    return [{key: value for key, value in record.items() if key != "seconds"} for record in records]


def weights(recipe):
    (path,) = Path(recipe["output"], "policy").glob("*.safetensors")
    return load_file(path)
