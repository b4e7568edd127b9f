import numpy as np

from edge_node.motion.shake import _median


def test_the_shakes_median_is_numpys():
    random = np.random.default_rng(0)
    for count in (*range(1, 20), 220, 3601):
        values = random.normal(size=count).round(1)
        assert _median(values) == np.median(values)
