"""The files that a confined process may open: the interpreter's, and its scratch folder."""

import os
import site
import struct
import sysconfig
from pathlib import Path

from .syscalls import prepare, syscall

_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(1, 6))
_MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_READ = _READ_FILE | _READ_DIR
_FILE_RIGHTS = _READ_FILE | _WRITE_FILE | _TRUNCATE
_SCRATCH = _READ | _FILE_RIGHTS | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _REFER
_ASK_VERSION = _PATH_BENEATH = 1

_SYSTEM_PATHS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/dev/urandom")


class FileRules:
    """Built once, so that a forked process only has to `enter` them."""

    def __init__(self, scratch: Path | None) -> None:
        version = syscall("landlock_create_ruleset", None, 0, _ASK_VERSION)
        self._known_rights = (1 << min(12 + version, 15)) - 1  # versions 2 and 3 each added one
        self._ruleset = syscall("landlock_create_ruleset", struct.pack("Q", self._known_rights), 8)
        for path in _interpreter_paths():
            self._allow(Path(path), _READ)
        self._allow(Path(os.devnull), _FILE_RIGHTS)
        if scratch:
            self._allow(scratch, _SCRATCH)
        self._restrict = prepare("landlock_restrict_self", self._ruleset)

    def enter(self) -> None:
        self._restrict()
        os.close(self._ruleset)  # or the process could add rules for its successors

    def _allow(self, path: Path, rights: int) -> None:
        try:
            descriptor = os.open(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            return
        rights &= self._known_rights if path.is_dir() else self._known_rights & _FILE_RIGHTS
        syscall("landlock_add_rule", self._ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor))
        os.close(descriptor)


def _interpreter_paths() -> list[str]:
    # Not sys.path, where an editable install puts a whole project, data and all.
    stdlib = sysconfig.get_path("stdlib")
    return [stdlib, str(Path(stdlib).parent), *site.getsitepackages(), *_SYSTEM_PATHS]
