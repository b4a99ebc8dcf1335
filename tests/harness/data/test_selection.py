import numpy as np

from harness.data.selection import Selection


def test_it_equals_indexing_the_joined_arrays():
    generator = np.random.default_rng(0)
    for _ in range(50):
        arrays = [generator.integers(255, size=(count, 2, 3), dtype=np.uint8) for count in generator.integers(0, 6, 3)]
        selection, joined = Selection(arrays), np.concatenate(arrays)
        for _ in range(2):
            rows = generator.permutation(len(joined))[: len(joined) * 2 // 3]
            selection, joined = selection.take(rows), joined[rows]
            assert selection.shape == joined.shape
            np.testing.assert_array_equal(selection[1:4], joined[1:4], strict=True)


def test_only_the_slice_is_read():
    terabyte = np.broadcast_to(np.uint8(7), (10**6, 1000, 1000))
    assert Selection([terabyte, terabyte]).take(np.arange(0, 2 * 10**6, 2))[-1:].mean() == 7
