from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neuro.engine.pipeline.spikes import spikes_per_neuron
from neuro.network.pipeline.codes import LEVEL_FRACTION, Graded, PowersOfTwo, Rate
from support.programs import evaluate


@cache
def fewest_powers(n):
    """The fewest signed powers of two that sum to n."""
    if n < 2:
        return n
    return fewest_powers(n // 2) if n % 2 == 0 else 1 + min(fewest_powers(n // 2), fewest_powers(n // 2 + 1))


@pytest.mark.parametrize("ticks", [1, 2, 3, 10])
def test_spikes_sum_to_the_level_and_are_the_fewest_that_do(ticks):
    code = PowersOfTwo(ticks)
    levels = np.arange(-code.limit, code.limit + 1)
    train = code.train(levels)
    fewest = [fewest_powers(abs(level)) for level in levels.tolist()]
    assert set(np.unique(train)) == {-1, 0, 1}
    np.testing.assert_array_equal(2 ** np.arange(ticks)[::-1] @ train, levels)
    np.testing.assert_array_equal(np.count_nonzero(train, axis=0), fewest)
    np.testing.assert_array_equal(spikes_per_neuron(levels[None].astype(np.int16), code), fewest)


@given(st.integers(1, 2**20))
def test_a_code_is_the_shortest_that_reaches_a_level(level):
    powers, graded = PowersOfTwo.reaching(level), Graded.reaching(level)
    assert PowersOfTwo(powers.ticks - 1).limit < level <= powers.limit
    assert Graded(graded.bits - 1).limit < level <= graded.limit


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            PowersOfTwo(8),
            {0.7: 0, 0.8: 1, 1.4: 1, 1.6: 2, 2.7: 2, 2.8: 3, 3.3: 4, 4.7: 4, 7.3: 8, 100.2: 100},
        ),
        (Graded(8), {0.7: 0, 3.9: 0, 4.0: 4, 4.6: 5, 100.2: 100}),
        (Rate(200), {0.4: 0, 0.6: 1, 2.7: 3, 100.2: 100}),
    ],
)
def test_numbers_round_to_the_levels_that_the_code_prefers(code, expected):
    x, levels = np.array(list(expected)) * 2**LEVEL_FRACTION, np.array(list(expected.values()))
    np.testing.assert_array_equal(evaluate(code.quantise, x), levels)
    np.testing.assert_array_equal(evaluate(code.quantise, -x), -levels)
