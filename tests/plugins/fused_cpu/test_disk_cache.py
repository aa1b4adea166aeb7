"""A file of the kernel cache gives back the code that was written for its key, or nothing."""

import os

import pytest

from arrayops_fused._disk_cache import CacheFile

CODE = b"some machine code"


def test_every_flipped_bit_and_every_change_of_length_is_found(tmp_path):
    file = CacheFile(tmp_path, "key")
    file.write(CODE)
    (path,) = tmp_path.iterdir()
    good = path.read_bytes()
    flipped = [
        (int.from_bytes(good) ^ 1 << bit).to_bytes(len(good)) for bit in range(8 * len(good))
    ]
    for damaged in (*flipped, *(good[:size] for size in range(len(good))), good + b"\0"):
        path.write_bytes(damaged)
        assert file.read() is None
    file.write(CODE)
    assert file.read() == CODE


def test_another_kernels_file_is_not_used(tmp_path):
    files = [CacheFile(tmp_path, key) for key in ("one", "other")]
    for file in files:
        file.write(CODE)
    first, second = tmp_path.iterdir()
    first.replace(second)
    assert [file.read() for file in files] == [None, None]


def test_a_failed_write_is_silent_and_leaves_no_file(tmp_path):
    file = CacheFile(tmp_path, "key")
    file.write(CODE)
    (path,) = tmp_path.iterdir()
    path.unlink()
    path.mkdir()  # no file can replace a folder
    file.write(CODE)
    assert (file.read(), [*tmp_path.iterdir()]) == (None, [path])


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_other_users_can_read_it_as_they_can_any_new_file(tmp_path):
    (tmp_path / "ordinary").touch()
    CacheFile(tmp_path, "key").write(CODE)
    first, second = tmp_path.iterdir()
    assert first.stat().st_mode == second.stat().st_mode
