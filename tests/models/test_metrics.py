import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinygrad_edu.models.metrics import confusion_matrix, improves, log_prior, score


def test_scores_of_a_worked_example():
    p = np.array([0.1, 0.4, 0.35, 0.8])
    log_p, y = np.log(np.column_stack([1 - p, p])), np.array([0, 0, 1, 1])
    assert score(log_p, y) == pytest.approx((0.75, -np.log(0.9 * 0.6 * 0.35 * 0.8) / 4, 0.75))
    assert confusion_matrix(log_p, y).tolist() == [[2, 0], [1, 1]]


@given(st.integers(0, 2**32), st.integers(2, 4))
def test_auc_is_the_share_of_pairs_in_order_with_ties_as_half(seed, classes):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(20) % classes)
    weights = rng.integers(1, 4, (20, classes))
    log_p = np.log(weights / weights.sum(axis=1, keepdims=True))
    shares = [
        np.mean(np.sign(log_p[y == k, k][:, None] - log_p[y != k, k]) + 1) / 2
        for k in ([1] if classes == 2 else range(classes))
    ]
    assert score(log_p, y).auc == pytest.approx(np.mean(shares))


def test_a_single_class_has_no_auc():
    assert np.isnan(score(np.log([[0.5, 0.5]]), np.array([1])).auc)


def test_the_prior_is_the_share_of_each_class():
    assert np.exp(log_prior(np.array([0, 0, 0, 1]), 2)) == pytest.approx([0.75, 0.25])


def test_a_gain_is_weighed_against_its_noise():
    before, after = np.ones(4), np.array([0, 2, 0, 1.6])
    assert improves(before, after, standard_errors=0)
    assert not improves(before, after, standard_errors=2)
