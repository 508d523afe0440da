import pytest

from tests.benchmarks.bench_soak import MAX_GROWTH, soak


@pytest.mark.slow
def test_a_short_soak_answers_or_refuses_everything_and_leaks_nothing():
    statuses, _, growth = soak(20_000, warm_up=20_000)
    assert statuses.keys() == {200, 400, 500, 503, 504, None}
    assert growth < MAX_GROWTH
