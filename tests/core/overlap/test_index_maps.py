from itertools import combinations_with_replacement

import numpy as np

from schedproof.core.overlap.index_maps import sunk_position


def test_positions_follow_a_move_in_a_list():
    for old, new in combinations_with_replacement(range(7), 2):
        nodes = list(range(7))
        nodes.insert(new, nodes.pop(old))
        expected = [nodes.index(node) for node in range(7)]
        assert sunk_position(np.arange(7), old, new).tolist() == expected
        assert [sunk_position(node, old, new) for node in range(7)] == expected
