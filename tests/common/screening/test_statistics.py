"""What is computed from sums over sites, against scikit-learn on the pooled rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import mahalanobis
from scipy.special import softmax
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from ocufed.products import opened
from ocufed.screening.gaussians import ClassMoments, Gaussians, logits
from ocufed.screening.metrics import Tallies, summarise

CLASSES = ("oct/a", "oct/b", "fundus/c")
seeds = st.integers(0, 10**6)


def draw(seed, size):
    """Rows of three uneven classes, and two sites that hold different ones."""
    rng = np.random.default_rng(seed)
    labels = np.append([0, 1, 2], rng.choice(3, 200, p=[0.6, 0.3, 0.1]))
    vectors = rng.normal(size=(len(labels), size)) + 1.5 * np.eye(3, size)[labels]
    here = (labels == 2) | ((labels == 0) & (rng.random(len(labels)) < 0.5))
    return vectors, labels, (here, ~here)


@given(seeds)
def test_the_closed_form_is_linear_discriminant_analysis(seed):
    vectors, labels, sites = draw(seed, 5)
    first, second = (ClassMoments.of(vectors[at], labels[at], 3) for at in sites)
    fitted = Gaussians.fit(first.plus(second))
    oracle = LinearDiscriminantAnalysis("lsqr").fit(vectors, labels)
    evenly = oracle.decision_function(vectors) - np.log(oracle.priors_)
    assert softmax(logits(fitted.head(), vectors), 1) == pytest.approx(softmax(evenly, 1))
    distance = mahalanobis(vectors[0], oracle.means_[1], np.linalg.inv(oracle.covariance_))
    assert fitted.distances(vectors)[0, 1] == pytest.approx(distance**2)


@given(seeds)
def test_gaussians_pass_through_a_head_as_their_rows_do(seed):
    vectors, labels, _ = draw(seed, 5)
    head = np.random.default_rng(seed).normal(size=(3, 6))
    passed = Gaussians.fit(ClassMoments.of(vectors, labels, 3)).through(head)
    direct = Gaussians.fit(ClassMoments.of(logits(head, vectors), labels, 3))
    assert passed.means == pytest.approx(direct.means)
    assert passed.covariance == pytest.approx(direct.covariance)


@given(seeds)
def test_pooled_figures_are_those_of_the_pooled_rows(seed):
    scores, labels, sites = draw(seed, 3)
    first, second = (Tallies.of(scores[at], labels[at], 7) for at in sites)
    total, called = first.plus(second), scores.argmax(axis=1)
    figures = summarise(opened(total), CLASSES)
    ppv, recall, f1, _ = metrics.precision_recall_fscore_support(labels, called, average="macro")
    specificity = np.mean([metrics.recall_score(labels != at, called != at) for at in range(3)])
    assert (total.confusion == metrics.confusion_matrix(labels, called)).all()
    assert figures.accuracy == pytest.approx(metrics.accuracy_score(labels, called))
    assert (figures.ppv, figures.macro_recall, figures.macro_f1) == pytest.approx((ppv, recall, f1))
    assert figures.specificity == pytest.approx(specificity)
    auc = metrics.roc_auc_score(labels, softmax(scores, 1), multi_class="ovr")
    assert figures.auc == pytest.approx(auc, abs=0.002)


def test_what_cannot_be_estimated_is_none_with_a_reason():
    one_class = summarise(opened(Tallies.of(np.eye(3), np.zeros(3, int), 3)), CLASSES)
    assert one_class.macro_recall == pytest.approx(1 / 3) and list(one_class.classes) == ["oct/a"]
    assert one_class.auc is None and "two classes" in one_class.reason
    empty = summarise(Tallies.of(np.empty((0, 3)), np.empty(0, int), 0), CLASSES)
    assert empty.accuracy is None and "enough test patients" in empty.reason


def test_noise_is_the_mean_squared_distance_of_such_vectors():
    rng = np.random.default_rng(0)
    vectors, root = rng.normal(size=(50, 6)) @ rng.normal(size=(6, 6)), rng.normal(size=(6, 9))
    gaussians = Gaussians(np.zeros((1, 6)), root @ root.T)
    expected = gaussians.distances(vectors).mean()
    assert gaussians.noise(vectors.T @ vectors / 50) == pytest.approx(expected)
