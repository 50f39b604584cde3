from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from ocufed.screening.config import QUICK
from ocufed.screening.requests import Comparison
from ocufed_client.screening.client import weighted_temperature
from ocufed_server.screening import validation


def compared(images, lost_by_patient):
    """Of old classes that were always right before."""
    images, lost = np.array(images), np.array(lost_by_patient)
    return Comparison(images, images - lost.sum(axis=0), images, lost.T @ lost, None, None)


def damage(images, lost_by_patient):
    classes = [f"oct/{at}" for at in range(len(images))]
    return validation.damage(compared(images, lost_by_patient), classes, QUICK)


def test_damage_must_be_past_the_tolerance():
    assert damage([1000, 1000], [[1, 0]] * 190) is None
    assert "mean recall fell from 1.00 to 0.89" in damage([1000, 1000], [[1, 0]] * 220)


def test_damage_must_be_beyond_chance():
    # n patients who each lose one image are √n standard deviations.
    assert damage([5, 5], [[1, 0]] * 3) is None
    assert damage([5, 5], [[1, 0]] * 4)


def test_one_patients_images_count_as_one_piece_of_evidence():
    assert damage([20, 20], [[12, 0]]) is None
    assert damage([20, 20], [[1, 0]] * 12)


def test_one_ruined_class_is_not_lost_in_the_mean():
    found = damage([20] * 12, [[0, 1] + [0] * 10] * 15)
    assert found.startswith("the recall of oct/1 fell from 1.00 to 0.25")


def test_a_class_without_validation_images_is_passed_over():
    assert damage([0, 20], [[0, 1]]) is None
    assert (
        validation.recalls(compared([0, 20], [[0, 1]]), ["oct/a", "oct/b"])["oct/a"].after is None
    )


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 2, (5000, 3))
    labels = rng.multinomial(1, softmax(true, axis=1)).argmax(axis=1)
    sites = np.split(np.arange(5000), [300, 2000])
    total = sum(weighted_temperature(8 * true[rows], labels[rows]) for rows in sites)
    sums = replace(compared(np.bincount(labels), [[0, 0, 0]]), temperature=total)
    assert validation.temperature(sums) == pytest.approx(8, rel=0.13)
