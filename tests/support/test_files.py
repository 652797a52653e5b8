"""Inter-process locks."""

import subprocess
import sys

import pytest

from vedette import UserError
from vedette.support.files import is_file_locked, lock_directory, lock_file

# The file size limit makes every write fail, as a full disk does.
LOCK_HOLDER_SOURCE = """
import pathlib, resource, sys
from vedette.support.files import lock_directory

resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
with lock_directory(pathlib.Path(sys.argv[1]), "watch"):
    print("locked", flush=True)
    sys.stdin.read()
"""


def test_a_lock_needs_no_disk_space_and_is_released_when_its_process_is_killed(tmp_path):
    command = [sys.executable, "-B", "-c", LOCK_HOLDER_SOURCE, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "locked\n"
        with pytest.raises(UserError, match="Another 'watch' is using"), lock_directory(tmp_path, "watch"):
            pass
        holder.kill()
    with lock_directory(tmp_path, "watch"), lock_directory(tmp_path, "train"):
        assert is_file_locked(tmp_path / ".watch.lock")


def test_a_timeout_inside_the_block_is_not_reported_as_a_taken_lock(tmp_path):
    with pytest.raises(TimeoutError), lock_directory(tmp_path, "watch"):
        raise TimeoutError


def test_a_file_is_locked_only_within_the_block_and_a_query_creates_nothing(tmp_path):
    path = tmp_path / "lock"
    assert not is_file_locked(path)
    assert not path.exists()
    with lock_file(path, 0):
        assert is_file_locked(path)
    assert not is_file_locked(path)
