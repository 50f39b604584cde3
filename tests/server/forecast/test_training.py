"""The study's decisions, with the real model on small sites."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from lifelines.utils import concordance_index

from ocufed.errors import UserError
from ocufed.forecast.config import LossWeights
from ocufed.forecast.model import hyperplane, load_model
from ocufed.forecast.requests import ALARMS, Guard, TakeCensus, Train
from ocufed.messages import Reply
from ocufed.model.network import flatten
from ocufed.settings import load_settings
from ocufed.splits import patient_hash
from ocufed_client.forecast import adjustment
from ocufed_client.forecast.scores import network_scores
from ocufed_server.forecast import rounds
from ocufed_server.forecast.progress import load_checkpoint, save_checkpoint
from ocufed_server.forecast.strategy import pretrained_network, train
from ocufed_server.study import run_study
from ocufed_sim.experiments.runs import Hospital, changed
from ocufed_sim.grid import run_apps
from ocufed_sim.simulation import open_sites
from tests.cohorts import short_settings, untrained_settings


@pytest.fixture(scope="module")
def responders(sites, with_stores, tmp_path_factory):
    return open_sites(list(sites.values()), with_stores(tmp_path_factory.mktemp("state")))


@pytest.fixture
def settings(tmp_path):
    return changed(untrained_settings(tmp_path), forecast={"steps": 2})


@pytest.fixture
def finished(finished_study):
    return finished_study / "model.safetensors"


def study(responders, settings, folder):
    return run_apps(responders, lambda sites: train(sites, settings, folder), folder)


def same_weights(model, other):
    return np.array_equal(flatten(model.network.branch()), flatten(other.network.branch()))


class Altered:
    """A site whose replies pass through `alter(request, attachments, honest_answer)`."""

    def __init__(self, responder, alter):
        self.answer = lambda request, weights: alter(request, weights, responder.answer)


def last_branch(folder, settings):
    return load_checkpoint(folder, settings)[1].latest


def test_a_round_is_the_mean_of_the_sites_changes_by_their_training_eyes(
    responders, settings, tmp_path
):
    changes, eyes = [], []

    def note_change(request, weights, answer):
        reply = answer(request, weights)
        if isinstance(request, Train):
            changes.append(reply.sums.change / reply.sums.weight)
        return reply

    two = {name: responders[name] for name in ("moorfields", "vienna")}
    for each in two.values():
        hashes = np.array([patient_hash(eye.patient_id) for eye in each.cohort.eyes])
        eyes.append((hashes >= settings.split.test + settings.split.validation).sum())
    settings = changed(settings, forecast={"rounds": 1, "closed_form": False})
    study({name: Altered(each, note_change) for name, each in two.items()}, settings, tmp_path)

    moved = last_branch(tmp_path, settings) - flatten(pretrained_network(settings).branch())
    expected = np.average(changes, axis=0, weights=eyes)
    assert np.abs(moved - expected).max() < 0.02 * np.abs(expected - np.mean(changes, 0)).max()


def test_only_training_patients_move_the_weights_and_test_patients_move_nothing(
    responders, settings, tmp_path
):
    cohort = responders["vienna"].cohort

    def trained_with_inverted(name, low, high):
        eyes = [eye for eye in cohort.eyes if low <= patient_hash(eye.patient_id) < high]
        keys = {scan.key for eye in eyes for scan in eye.scans}
        store = SimpleNamespace(pixels=lambda key: cohort.store.pixels(key) ^ 255 * (key in keys))
        site = Hospital("vienna", replace(cohort, store=store), labelled=True).client(tmp_path)
        model, _ = study({"vienna": site}, settings, tmp_path / name)
        return model.to_bytes(), last_branch(tmp_path / name, settings).tobytes()

    model, weights = trained_with_inverted("nobody", 0, 0)
    assert trained_with_inverted("test", 0, 0.35) == (model, weights)
    other_model, same = trained_with_inverted("validation", 0.35, 0.55)
    assert other_model != model and same == weights
    assert trained_with_inverted("training", 0.55, 1)[1] != weights


def test_local_training_teaches_an_untrained_hyperplane_to_rank(responders, tmp_path):
    settings = changed(
        short_settings(tmp_path), forecast={"rounds": 1, "steps": 20, "closed_form": False}
    )
    model, _ = study({"vienna": responders["vienna"]}, settings, tmp_path)
    cohort = responders["vienna"].cohort
    visits = Hospital("vienna", cohort, labelled=True).visits(settings.split, "training")
    scores = network_scores(cohort.store, model.network, visits.key)
    assert concordance_index(visits.days, -scores, visits.event) > 0.56


@pytest.mark.parametrize("preset", ["standard", "paper"])
def test_the_larger_presets_take_a_step(responders, tmp_path, preset):
    """At their own input size, with fewer pairs."""
    settings = changed(load_settings(preset), forecast={"pairs": 2})
    config, network = settings.forecast, pretrained_network(settings)
    request = Train(
        round=1,
        architecture=network.architecture,
        split=settings.split,
        seed=0,
        learning_rates=[config.learning_rate] * 2,  # the hyperplane starts at zero
        unlabelled_weight=0,
        **config.model_dump(include={"pairs", "long_gaps", "optimiser", "losses"}),
    )
    site, weights = {"vienna": responders["vienna"]}, network.attachments()
    update = run_apps(site, lambda sites: sites.ask(request, weights), tmp_path).sums
    assert update.loss > 0 and np.isfinite(update.change).all()
    assert np.mean(update.change != 0) > 0.5, "the encoder is trained, and not only the head"
    assert (len(weights["trunk"]) == 0) == (preset == "paper")


def test_an_alarm_undoes_label_free_training_and_outcomes_go_on(responders, settings, tmp_path):
    def alarm(request, weights, answer):
        reply = answer(request, weights)
        if isinstance(request, Guard):
            return Reply(replace(reply.sums, alarms=np.array([0, 1])))
        return reply

    two = {name: responders[name] for name in ("vienna", "southampton")}
    settings = changed(settings, forecast={"rounds": 3, "closed_form": False})
    alarmed = two | {"southampton": Altered(two["southampton"], alarm)}
    _, progress = study(alarmed, settings, tmp_path / "alarm")
    assert [each.alarms for each in progress.rounds] == [(), ALARMS[1:], ()]

    unadapted = changed(settings, forecast={"adapt": False})
    study(two, unadapted, tmp_path / "unadapted")
    study(two, settings, tmp_path / "adapted")
    undone = last_branch(tmp_path / "alarm", settings)
    assert np.array_equal(undone, last_branch(tmp_path / "unadapted", unadapted))
    assert not np.allclose(undone, last_branch(tmp_path / "adapted", settings), atol=1e-5)


def test_a_stopped_study_resumes_to_the_same_model(responders, settings, tmp_path):
    def stop_in_round_3(request, weights, answer):
        if request.round == 3:
            raise UserError("stopped")
        return answer(request, weights)

    stopping = responders | {"vienna": Altered(responders["vienna"], stop_in_round_3)}
    with pytest.raises(UserError, match="stopped"):
        study(stopping, settings, tmp_path / "twice")
    with pytest.raises(UserError, match=r"other values of forecast\.steps"):
        study(responders, changed(settings, forecast={"steps": 3}), tmp_path / "twice")
    resumed, _ = study(responders, settings, tmp_path / "twice")
    assert resumed.to_bytes() == study(responders, settings, tmp_path / "once")[0].to_bytes()

    again, _ = study({"moorfields": responders["moorfields"]}, settings, tmp_path / "twice")
    assert again.to_bytes() == resumed.to_bytes(), "a rerun with fewer sites loses nothing"


def test_a_study_from_before_the_presets_changed_resumes_as_it_began(
    responders, settings, tmp_path
):
    earlier = {"outer_retina": False, "early_stage": False, "depth_profile": True, "rounds": 2}
    earlier |= {"optimiser": "adamw", "long_gaps": False, "losses": LossWeights()}
    began, one = changed(settings, forecast=earlier), {"vienna": responders["vienna"]}
    study(one, began, tmp_path)
    with pytest.raises(UserError, match="other values of"):
        study(one, settings, tmp_path)
    progress, weights = load_checkpoint(tmp_path, began)
    save_checkpoint(tmp_path, progress.changed(presets_edition=1), weights)

    with pytest.raises(UserError, match=r"other values of forecast\.steps\."):
        study(one, changed(settings, forecast={"steps": 3}), tmp_path)
    model, progress = study(one, settings, tmp_path)
    assert progress.settings == changed(began, forecast={"rounds": 3})
    assert len(progress.rounds) == 3 and model.metadata.architecture.depth_profile


def test_a_new_hospital_without_labels_adapts_a_finished_model(
    responders, settings, finished, tmp_path
):
    newcomer = {"leeds": responders["southampton"]}
    model, progress = study(newcomer, changed(settings, start_from=finished), tmp_path)
    assert [each.label_free for each in progress.rounds] == [True] * 3
    assert not same_weights(model, load_model(finished))
    assert model.metadata.calibration == load_model(finished).metadata.calibration
    assert list(model.metadata.adjustments["leeds"]) == ["Synthetic Cedar"]


def test_a_scanner_that_shows_no_conversion_stays_uncalibrated(
    responders, settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(adjustment, "FEWEST_CONVERTERS", 1000)
    two = {name: responders[name] for name in ("vienna", "southampton")}
    metadata = study(two, changed(settings, forecast={"rounds": 1}), tmp_path)[0].metadata
    assert metadata.shift("southampton", "Synthetic Cedar") is None
    assert metadata.adjustments["vienna"]["Synthetic Aster"].basis == "outcomes"


def test_the_guard_keeps_the_last_good_model_when_the_papers_loss_collapses(
    responders, settings, finished, tmp_path
):
    losses = {"label_free_consistency": 1, "label_free_ranking": 0, "progression": 0, "spread": 0}
    reckless = {"steps": 20, "learning_rate": 0.015, "losses": losses}
    settings = changed(settings, start_from=finished, forecast=reckless)
    model, progress = study({"southampton": responders["southampton"]}, settings, tmp_path)
    assert "collapsed" in progress.rounds[0].alarms and len(progress.rounds) == 1
    assert model.to_bytes() == finished.read_bytes()


def test_a_round_without_outcomes_is_repeated_and_leaves_no_trace(
    responders, settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(rounds, "POLL_SECONDS", 0)
    absences = [Train, TakeCensus, TakeCensus]

    def absent_for_a_while(request, weights, answer):
        if request.round == 3 and absences and isinstance(request, absences[0]):
            absences.pop(0)
            return Reply(request.zeros(weights))
        return answer(request, weights)

    two = {name: responders[name] for name in ("vienna", "southampton")}
    flaky = two | {"vienna": Altered(two["vienna"], absent_for_a_while)}
    model, _ = study(flaky, settings, tmp_path / "flaky")
    assert not absences
    assert same_weights(model, study(two, settings, tmp_path / "steady")[0])


def test_a_round_that_is_worse_on_validation_patients_is_not_chosen(
    responders, settings, finished, tmp_path
):
    def reverse_the_risk(request, weights, answer):
        """And triple it, so that it outweighs the measures of drusen."""
        reply = answer(request, weights)
        if not isinstance(request, Train):
            return reply
        change = np.zeros_like(reply.sums.change)
        w, beta = hyperplane(weights["branch"], request.architecture), -3
        hyperplane(change, request.architecture)[:] = -4 * reply.sums.weight * w
        change[beta - len(w)] = -4 * reply.sums.weight * weights["branch"][beta - len(w)]
        return Reply(replace(reply.sums, change=change))

    hospitals = (Hospital(name, responders[name].cohort, True) for name in ("vienna", "moorfields"))
    labelled = {each.name: Altered(each.client(tmp_path), reverse_the_risk) for each in hospitals}
    ten_to_validate = {"test": 0.15, "validation": 0.4}
    settings = changed(settings, start_from=finished, forecast={"rounds": 1}, split=ten_to_validate)
    model, progress = study(labelled, settings, tmp_path)
    assert progress.rounds[0].validation_cindex < 0.5 < progress.best.cindex
    assert same_weights(model, load_model(finished))


def test_sites_without_outcomes_cannot_start_from_nothing(responders, settings, tmp_path):
    with pytest.raises(UserError, match="start_from"):
        study({"southampton": responders["southampton"]}, settings, tmp_path)


def test_the_report_is_rewritten_after_every_round(responders, settings, tmp_path):
    seen = []

    def read_report(request, weights, answer):
        if isinstance(request, Train):
            seen.append((tmp_path / "report.html").read_text())
        return answer(request, weights)

    sites = {
        "vienna": Altered(responders["vienna"], read_report),
        "leeds": responders["southampton"],
    }
    metrics = run_apps(sites, lambda all: run_study(all, settings, tmp_path), tmp_path)
    assert "round 1 is done" in seen[0] and "round 2 is done" in seen[1]
    assert "Finished." in (tmp_path / "report.html").read_text()
    assert set(metrics.training.adaptation) <= {"leeds"}


def test_a_site_of_twelve_patients_calibrates_on_them_all(responders, settings, tmp_path):
    cohort = responders["vienna"].cohort
    twelve = sorted({eye.patient_id for eye in cohort.eyes})[:12]
    cohort = replace(cohort, eyes=tuple(eye for eye in cohort.eyes if eye.patient_id in twelve))
    hospital = Hospital("vienna", cohort, labelled=True)
    assert hospital.visits(settings.split, "development").patients < 10
    settings = changed(settings, forecast={"rounds": 1})
    model, _ = study({"vienna": hospital.client(tmp_path)}, settings, tmp_path)
    assert model.metadata.adjustments["vienna"]["Synthetic Aster"].basis == "outcomes"
