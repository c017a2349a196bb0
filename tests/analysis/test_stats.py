from itertools import product
from math import isnan

import numpy as np
import pytest
from scipy import stats as scipy_stats
from scipy.special import softmax
from sklearn.metrics import f1_score, roc_auc_score
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from icl_lab.analysis import stats


def differences(wins: int, losses: int, ties: int) -> np.ndarray:
    return np.array([1] * wins + [-1] * losses + [0] * ties)


@pytest.mark.parametrize(
    ("wins", "losses"), [(0, 0), (1, 0), (6, 0), (3, 9), (7, 7), (130, 90), (2600, 2000)]
)
def test_one_seed_is_exact_mcnemar(wins, losses):
    expected = mcnemar([[5, wins], [losses, 5]], exact=True).pvalue
    assert stats.sign_flip_p(differences(wins, losses, 10)) == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize("seed", range(8))
def test_sign_flip_equals_enumeration(seed):
    sums = np.random.default_rng(seed).integers(-2, 4, 11)
    flipped = np.array(list(product([-1, 1], repeat=11))) @ sums
    assert stats.sign_flip_p(sums) == pytest.approx(np.mean(np.abs(flipped) >= abs(sums.sum())))


def test_repeating_a_seed_adds_no_evidence():
    once = differences(20, 11, 50)
    assert stats.sign_flip_p(3 * once) == pytest.approx(stats.sign_flip_p(once))


@pytest.mark.parametrize("seeds", [1, 3])
def test_true_null_is_rejected_about_one_time_in_twenty(seeds):
    rng = np.random.default_rng(0)
    rejected = []
    for _ in range(2000):
        # Each item favours an arm in all its seeds, which a test that pools seeds would take for evidence.
        lean = rng.uniform(-0.4, 0.4, 600)
        first, second = (rng.binomial(seeds, 0.55 + sign * lean) for sign in (1, -1))
        rejected.append(stats.sign_flip_p(first - second) < 0.05)
    assert 0.03 < np.mean(rejected) < 0.06


def test_holm_matches_statsmodels():
    p = [0.04, 0.001, 0.5, 0.04, 0.012, 1.0]
    assert stats.holm(p) == pytest.approx(multipletests(p, method="holm")[1])
    assert stats.holm([]) == []


@pytest.mark.parametrize("n", [5, 12, 40])
@pytest.mark.parametrize(("win", "loss"), [(0.02, 0), (0.1, 0.01), (0.2, 0.2), (0.3, 0.1), (0.6, 0.1)])
def test_gap_interval_covers_with_few_items(n, win, loss):
    outcomes = np.array([(w, m, n - w - m) for w in range(n + 1) for m in range(n + 1 - w)])
    intervals = np.array([stats.gap_interval(differences(*counts)) for counts in outcomes])
    covered = (intervals[:, 1] <= win - loss) & (win - loss <= intervals[:, 2])
    assert scipy_stats.multinomial.pmf(outcomes[covered], n, [win, loss, 1 - win - loss]).sum() > 0.93
    assert (intervals[:, 1] <= intervals[:, 0]).all() and (intervals[:, 0] <= intervals[:, 2]).all()


@pytest.mark.parametrize(("n", "most"), [(15, 1.0), (400, 0.965)])
def test_gap_interval_covers_with_several_seeds(n, most):
    rng = np.random.default_rng(1)
    lean = rng.uniform(-0.3, 0.3, (2000, n))
    means = (rng.binomial(3, 0.6 + lean) - rng.binomial(3, 0.5 - lean)) / 3
    assert 0.935 < np.mean([low <= 0.1 <= high for _, low, high in map(stats.gap_interval, means)]) < most


def test_agreement_never_claims_certainty():
    assert stats.gap_interval(np.zeros(98)) == pytest.approx((0, -0.0277, 0.0277), abs=1e-4)
    assert stats.accuracy_interval(np.ones(10)).low < 0.7
    assert isnan(stats.mean_interval(np.full(10, 0.3)).low)
    assert isnan(stats.mean_interval(np.array([0.3])).high)


def test_accuracy_and_mean_intervals_match_the_libraries():
    expected = proportion_confint(61, 100, method="agresti_coull")
    assert stats.accuracy_interval(differences(61, 0, 39))[1:] == pytest.approx(expected, abs=5e-4)
    values = np.random.default_rng(0).normal(size=9)
    expected = scipy_stats.ttest_1samp(values, 0).confidence_interval()
    assert stats.mean_interval(values)[1:] == pytest.approx(expected)


@pytest.mark.parametrize(("n", "discordant"), [(100, 30), (872, 260), (500, 50)])
def test_detectable_gap_is_found_four_times_in_five(n, discordant):
    gap = stats.detectable_gap(differences(discordant // 2, discordant // 2, n - discordant), 1)
    share = discordant / n
    draws = np.random.default_rng(0).multinomial(n, [(share + gap) / 2, (share - gap) / 2, 1 - share], 1000)
    assert 0.76 < np.mean([stats.sign_flip_p(differences(*draw)) < 0.05 for draw in draws]) < 0.87


def test_detectable_gap_respects_the_exact_test():
    assert stats.detectable_gap(np.zeros(100), 1) == pytest.approx(0.079)
    assert isnan(stats.detectable_gap(np.zeros(5), 1))


@pytest.mark.parametrize("classes", [2, 4])
def test_auc_and_f1_match_scikit_learn(classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=200)
    logprobs = rng.normal(-9, 1, (200, classes)) + np.eye(classes)[labels]
    logprobs[:40] = -3  # ties
    shares = softmax(logprobs, axis=1)
    expected = roc_auc_score(labels, shares[:, 1] if classes == 2 else shares, multi_class="ovr")
    assert stats.auc(labels, logprobs).value == pytest.approx(expected)
    predictions = np.where(rng.random(200) < 0.1, -1, logprobs.argmax(1))
    expected = f1_score(labels, predictions, labels=range(classes), average="macro")
    assert stats.macro_f1(labels, predictions) == pytest.approx(expected)


def test_auc_needs_two_classes_and_its_interval_two_items_of_each():
    scores = np.random.default_rng(0).normal(size=(2, 6, 2))
    assert isnan(stats.auc(np.zeros(6, int), scores[0]).value)
    first, second = ([stats.auc(np.array([1, 0, 0, 0, 0, 0]), arm)] for arm in scores)
    assert isnan(stats.auc_gap(first, second).low)


@pytest.mark.parametrize(("n", "classes", "seeds"), [(20, 2, 1), (120, 3, 2)])
def test_auc_interval_covers(n, classes, seeds):
    rng = np.random.default_rng(2)
    labels = np.arange(n) % classes

    def arm(shared):
        own = 0.7 * np.eye(classes)[labels] + shared + rng.normal(0, 0.5, (n, classes))
        return [stats.auc(labels, own + rng.normal(0, 0.5, (n, classes))) for _ in range(seeds)]

    gaps = [stats.auc_gap(arm(shared), arm(shared)) for shared in rng.normal(size=(600, n, classes))]
    assert 0.925 < np.mean([low <= 0 <= high for _, low, high in gaps]) < 0.985
