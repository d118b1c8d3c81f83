import pytest
import torch
from torch import nn

from ktray.training.lookahead import looks_ahead
from tests.models.own_models import Own, PackedSeesTheAnswer, Settings
from tests.small_runs import SMALL
from tests.untrained import SHAPE, random_histories, untrained

HISTORIES = random_histories([1, 7, 30, 45, 12])
HONEST = "Own WithLSTM WithTransformer KeepsATensor ActsOtherwiseInTraining AlwaysDropsOut Fast"


def ahead(tensor, steps):
    return nn.functional.pad(tensor, (0, 0) * (tensor.dim() - 2) + (-steps, steps))


PEEKS = {
    "this answer": (lambda s, c, i: c, "the answer being predicted, or later answers"),
    "the next answer": (
        lambda s, c, i: ahead(c, 1),
        "the answer being predicted, or later answers",
    ),
    "the next skill": (lambda s, c, i: ahead(s, 1)[..., 0], "later skills"),
    "the next second skill": (lambda s, c, i: ahead(s, 1)[..., 1], "later skills"),
    "a far item": (lambda s, c, i: ahead(i, min(40, i.size(1))), "later items"),
    "all skills, faintly": (lambda s, c, i: s[..., 0].float().mean(1, True) / 10, "later skills"),
    "the last item": (lambda s, c, i: i[:, -1:], "later items"),
    "skills and items": (
        lambda s, c, i: ahead(s[..., 0] + i, 1),
        "later skills and with later items",
    ),
    "the length": (lambda s, c, i: c.size(1), "the number of responses that follow"),
}


@pytest.mark.parametrize("peek", PEEKS)
def test_each_peek_is_caught_and_named(peek):
    term, phrase = PEEKS[peek]

    class Peeks(Own):
        def forward(self, skills, correct, items):
            honest = super().forward(skills, correct, items).logit()
            return torch.sigmoid(honest + 0.02 * term(skills, correct, items))

    assert looks_ahead(Peeks(Settings(), SHAPE).eval(), HISTORIES) == phrase


def test_a_peek_in_packed_logits_alone_is_caught_and_named():
    phrase = looks_ahead(PackedSeesTheAnswer(Settings(), SHAPE).eval(), HISTORIES)
    assert phrase == "the answer being predicted, or later answers (in packed_logits)"


@pytest.mark.parametrize("feature", SHAPE.features)
def test_a_peek_at_any_feature_of_the_next_step_is_caught(feature):
    """Among them are its time, its columns, and this answer's duration."""

    class Peeks(Own):
        steps = 1

        def forward(self, skills, correct, items, features):
            return torch.sigmoid(
                0.1 * ahead(features[..., SHAPE.features.index(feature)], self.steps)
            )

    model = Peeks(Settings(), SHAPE).eval()
    model.fit_statistics(HISTORIES)
    assert looks_ahead(model, HISTORIES) is not None
    model.steps = 0
    assert looks_ahead(model, HISTORIES) is None


@pytest.mark.parametrize(
    "model", [*SMALL, *(f"tests.models.own_models:{m}" for m in HONEST.split())]
)
def test_an_honest_model_is_never_caught(model):
    for seed, lengths in enumerate([[1, 7, 30, 45, 12], [1], [2, 2]]):
        built = untrained(model, SMALL.get(model, {}), seed).build()
        before = torch.get_rng_state()
        assert looks_ahead(built, random_histories(lengths, seed)) is None
        assert torch.get_rng_state().equal(before)
