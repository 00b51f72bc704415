"""Clears the scratch folder between candidates."""

import os
from pathlib import Path


def empty(scratch: Path) -> None:
    """Hoists nested folders rather than recursing: a candidate can nest them deeper than rmtree goes."""
    while entries := list(os.scandir(scratch)):
        for entry in entries:
            path = Path(entry.path)
            if not entry.is_dir(follow_symlinks=False):
                path.unlink()
                continue
            path.chmod(0o700)
            for inner in list(os.scandir(path)):
                if inner.is_dir(follow_symlinks=False):
                    Path(inner.path).chmod(0o700)  # moving a folder writes to it
                Path(inner.path).rename(scratch / os.urandom(16).hex())
            path.rmdir()
