"""Runs a completion against tests in a sandbox.

Three processes stand behind each verdict. The judge (`worker`) holds the tests. The `spawner` is a
small interpreter that never sees tests or code; it forks and watches one `candidate` per program.
Modules that the spawner loads use relative imports: it loads them without the rest of nlcl.
"""

from nlcl.verifiers.code.verifier import CodeVerifier

__all__ = ["CodeVerifier"]
