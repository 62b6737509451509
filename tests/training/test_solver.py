import numpy as np
import pytest

from nbfilter.classifier.count_table import (
    FIXED_POINT_SCALE,
    GLOBAL_LAYER,
    CountTable,
    Features,
    compute_group_scores,
)
from nbfilter.training.solver import MAX_INCREMENT, solve_count_increments


def generate_features(*sizes, seed=0):
    rng = np.random.default_rng(seed)
    return Features.from_hashes([[rng.integers(0, 1 << 32, size, np.uint32)] for size in sizes])


def test_duplicate_hashes_count_once_per_group():
    hashes = np.array([7, 8, 7], np.uint32)
    assert Features.from_hashes([[hashes, hashes], [], [hashes[:1]], []]).bounds.tolist() == [0, 2, 2, 3, 3]


@pytest.mark.parametrize("layer", [GLOBAL_LAYER, "user a"])
@pytest.mark.parametrize("sign", [1, -1])
def test_increments_move_each_group_by_its_score_delta(layer, sign):
    table, features = CountTable(), generate_features(400, 0, 50, 900)
    increments = solve_count_increments(
        features, table.get_counts(features, layer), np.array([5.0, 5.0, 3.0, -1.0]), sign > 0
    )
    table.add_increments(features, {layer: increments})
    assert compute_group_scores(features, table.get_counts(features, layer)) * sign == pytest.approx(
        [5, 0, 3, 0], abs=0.05
    )
    table.add_increments(features, {layer: increments}, sign=-1)
    assert not table.global_counts.any()
    assert not table.layer_counts.any()


def test_increment_is_capped():
    features = generate_features(2)
    assert solve_count_increments(features, CountTable().get_counts(features), np.array([50.0]), True) == [
        MAX_INCREMENT * FIXED_POINT_SCALE
    ]


def test_full_user_layer_does_not_bias_other_layers():
    table, many_features, features = (
        CountTable(),
        generate_features(1_000_000),
        generate_features(2000, seed=1),
    )
    table.add_increments(many_features, {"user a": [FIXED_POINT_SCALE]})
    assert abs(compute_group_scores(features, table.get_counts(features, "user b"))[0]) < 1.5
    assert compute_group_scores(features, table.get_counts(features))[0] == 0
