import numpy as np
import pytest

from inferprof.capture.pickles import read_pickle, write_pickle


@pytest.mark.parametrize("length", [0, 3, 70_001])
def test_arrays_of_any_size_come_back_with_all_around_them(tmp_path, length):
    numbers = np.arange(length)
    arrays = [numbers.astype(np.int8), numbers / 2, numbers[::2], np.stack([numbers] * 2).T]
    write_pickle(path := tmp_path / "value", {"arrays": arrays, "text": "a"})
    found = read_pickle(path)
    assert found["text"] == "a"
    for own, original in zip(found["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(own, original, strict=True)
        assert own.flags.aligned


def test_a_mapped_array_neither_changes_its_file_nor_needs_it(tmp_path):
    write_pickle(path := tmp_path / "value", np.zeros(100_000))
    first = read_pickle(path)
    first += 1
    second = read_pickle(path)
    path.unlink()
    assert (first.sum(), second.sum()) == (100_000, 0)
