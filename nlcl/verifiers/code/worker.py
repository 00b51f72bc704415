"""The judge's process: starts its spawner, confines itself, and serves the pool."""

import json
import os
import resource
import warnings

from nlcl.verifiers.code.isolation import Isolation
from nlcl.verifiers.code.judge import judge
from nlcl.verifiers.code.limits import MEGABYTE, Limits, lower_limit
from nlcl.verifiers.code.sandbox import Sandbox
from nlcl.verifiers.code.verifier import SETTINGS_VARIABLE
from nlcl.verifiers.pool import serve


def main() -> None:
    limits, isolated, scratch_parent = json.loads(os.environ.pop(SETTINGS_VARIABLE))
    sandbox = Sandbox(Limits(*limits), isolated, scratch_parent)
    warnings.simplefilter("ignore")  # data sets' tests are full of invalid escapes
    lower_limit(resource.RLIMIT_AS, sandbox.limits.memory_bytes + 1024 * MEGABYTE)
    lower_limit(resource.RLIMIT_CORE, 0)
    if isolated:  # tests are code from a data set, and some `eval` what the program returns
        Isolation(scratch=None).enter()
    with sandbox.run() as trial:  # a sandbox that cannot start is one error, not a fault on every row
        trial.await_confinement()
    serve(lambda job: judge(sandbox, job))


if __name__ == "__main__":
    main()
