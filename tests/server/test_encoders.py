"""Encoders from local checkpoints, with random weights in the layouts that people publish."""

from argparse import Namespace

import pytest
import timm
import torch

from ocufed.errors import UserError
from ocufed.forecast.model import load_model
from ocufed.model.network import Backbone
from ocufed.settings import load_settings
from ocufed_server import encoders
from ocufed_server.encoders import pretrained_encoder, tried
from ocufed_sim import notebook
from tests.cohorts import untrained_settings

VIT = "vit_tiny_patch16_224"
OWN = "normalisation: {mean: [0.1, 0.2, 0.3], std: [0.4, 0.5, 0.6]}\n"


def as_mae(weights):
    """As RETFound's files are: with the decoder, and the state of their training."""
    decoder = {"mask_token": torch.ones(1, 1, 8), "decoder_embed.weight": torch.ones(8, 192)}
    return {"model": weights | decoder, "optimizer": {}, "epoch": 800, "args": Namespace(lr=0.1)}


def as_dino(weights):
    named = {f"backbone.{name}": value for name, value in weights.items()}
    return {"teacher": named | {"dino_head.mlp.0.weight": torch.ones(8, 192)}}


@pytest.fixture(scope="module")
def published():
    torch.manual_seed(0)
    return timm.create_model(VIT, num_classes=0).eval()


def study_file(folder, checkpoint, extra=""):
    torch.save(checkpoint, folder / "weights.pth")
    text = f"encoder: {VIT}\nencoder_weights: weights.pth\n{extra}"
    (config := folder / "study.yaml").write_text(text)
    return config


@pytest.mark.parametrize(
    ("layout", "extra", "mean", "std"),
    [
        (as_mae, OWN, [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]),
        (as_dino, OWN, [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]),
        (dict, "", [0.45] * 3, [0.225] * 3),
    ],
)
def test_a_checkpoint_gives_its_authors_features(published, tmp_path, layout, extra, mean, std):
    settings = load_settings(config=study_file(tmp_path, layout(published.state_dict()), extra))
    encoder, architecture = pretrained_encoder(settings, 224, 224)
    images = torch.rand(1, 3, 224, 224)
    with torch.no_grad():
        mean, std = (torch.tensor(each).view(3, 1, 1) for each in (mean, std))
        expected = published((images - mean) / std)
        assert torch.allclose(Backbone(architecture, encoder).features(images), expected, atol=1e-4)


def test_a_checkpoint_of_another_network_is_refused(published, tmp_path):
    half = {name: w for name, w in published.state_dict().items() if "blocks.7." not in name}
    settings = load_settings(config=study_file(tmp_path, half))
    with pytest.raises(UserError, match=r"lacks 4 of the encoder's layers, such as blocks\.7"):
        pretrained_encoder(settings, 32, 32)
    (tmp_path / "weights.pth").write_text("<html>Sign in to download</html>")
    with pytest.raises(UserError, match=r"could not be loaded from .*weights\.pth") as error:
        pretrained_encoder(settings, 32, 32)
    assert "it is not a checkpoint that holds weights alone" in str(error.value)


def test_a_new_study_gets_the_normalisation_that_timm_records(published, tmp_path):
    settings = load_settings(config=study_file(tmp_path, published.state_dict()))

    def normalisation(tag, **changes):
        tagged = settings.changed(encoder=f"{VIT}.{tag}", **changes)
        return pretrained_encoder(tagged, 32, 32)[1].normalisation

    assert normalisation("augreg_in21k").model_dump() == {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    assert normalisation("augreg_in21k", own_normalisation=False) is None


def test_an_encoder_that_the_sites_could_not_use_is_refused(tmp_path, monkeypatch):
    encoder, frozen = pretrained_encoder(untrained_settings(tmp_path), 32, 32)
    before = torch.get_rng_state()
    tried(Backbone, frozen, encoder)
    assert torch.equal(torch.get_rng_state(), before)
    with pytest.raises(UserError, match=r"can't be trained .*one vector an image"):
        tried(Backbone, frozen.changed(features=3), encoder)
    monkeypatch.setattr(encoders, "MAX_WEIGHT_BYTES", 1000)
    with pytest.raises(UserError, match="Raise 'frozen_groups'"):
        tried(Backbone, frozen, encoder)


def test_a_study_trains_the_last_blocks_of_a_foundation_model(
    published, sparse_sites, with_sparse_stores, tmp_path
):
    forecast = "forecast: {rows: 32, columns: 64, rounds: 2, steps: 2, frozen_groups: 11}\n"
    config = study_file(tmp_path, as_mae(published.state_dict()), OWN + forecast)
    notebook.simulate(
        sparse_sites["vienna"], out=with_sparse_stores(tmp_path / "out"), config=config
    )
    network = load_model(tmp_path / "out/model.safetensors").network
    assert network.architecture.normalisation.std == (0.4, 0.5, 0.6)
    kept = [
        torch.equal(ours.attn.qkv.weight, theirs.attn.qkv.weight)
        for ours, theirs in zip(network.encoder.blocks, published.blocks, strict=True)
    ]
    assert kept == [True] * 10 + [False] * 2
