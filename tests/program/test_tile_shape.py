import math

from arrayops.plugin import tile_shape


def test_a_tile_is_within_the_limit_and_no_smaller_than_half_of_it(rng):
    for _ in range(200):
        shape, limit = tuple(map(int, rng.integers(1, 3000, 3))), int(rng.integers(1, 10**5))
        tile = tile_shape(shape, range(3), limit)
        assert min(limit / 2, math.prod(shape)) <= math.prod(tile) <= limit


def test_tiles_are_square_unless_a_priority_says_otherwise():
    shape = (1024, 4096, 8)
    assert tile_shape(shape, (0, 1), 2**15) == (64, 64, 8)
    assert tile_shape(shape, (0, 1), 2**15, lambda axis, size: 2 - axis) == (1, 4096, 8)


def test_an_axis_that_may_not_be_cut_stays_whole():
    assert tile_shape((4, 1000), (0,), 10) == (1, 1000)
    assert tile_shape((4, 1000), (0, 1), 10, lambda axis, size: size > 250) == (4, 250)
