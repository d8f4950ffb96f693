import numpy as np
import pytest

from stepspec.reference.blocks import BLOCK, LONG, blocks, in_parallel, plain_sum_of_squares


@pytest.mark.parametrize("sizes", [[BLOCK, BLOCK], [BLOCK, BLOCK, 1]])
def test_every_block_but_the_last_is_full(sizes):
    whole = np.arange(sum(sizes))
    found = list(blocks(np.split(whole, np.cumsum([3, 0, 5, BLOCK]))))
    assert [sum(piece.size for piece in block) for block in found] == sizes
    np.testing.assert_array_equal(np.concatenate([piece for block in found for piece in block]), whole)


def test_results_keep_their_order_and_items_are_taken_as_they_are_needed():
    taken = []

    def items():
        for item in range(200):
            taken.append(item)
            yield item

    done = in_parallel(lambda item: (item, len(taken) - item), items())
    assert [item for item, _ in done] == list(range(200))
    assert max(ahead for _, ahead in done) < 100


@pytest.mark.parametrize("count", [0, 5, LONG, 3 * LONG + 5])
def test_the_sum_of_the_first_squares(count):
    assert plain_sum_of_squares(np.arange(1.0, count + 1)) == count * (count + 1) * (2 * count + 1) // 6
