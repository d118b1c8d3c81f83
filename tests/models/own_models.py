"""Models as users write them, sound and faulty."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ktray import Model, Responses


@dataclass
class Settings:
    dim: int = 8


class Own(Model):
    """Subclasses change how the earlier interactions are summed up, or what is returned."""

    name = "own"
    Settings = Settings

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.settings = settings
        self.skills = nn.Embedding(shape.skills, settings.dim)
        self.answers = nn.Embedding(2, settings.dim)
        self.output = nn.Linear(2 * settings.dim, 1)

    def earlier(self, x):
        return torch.tanh(x.cumsum(1) / 4)

    def finish(self, logits, correct):
        return torch.sigmoid(logits)

    def forward(self, skills, correct, items):
        asked = self.skills(skills[..., 0])
        past = self.earlier(nn.functional.pad(asked + self.answers(correct), (0, 0, 1, -1)))
        return self.finish(self.output(torch.cat([past, asked], -1)).squeeze(-1), correct)


class WithLSTM(Own):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.lstm = nn.LSTM(settings.dim, settings.dim, 2, batch_first=True, dropout=0.1)
        self.dropout = nn.Dropout(0.2)

    def earlier(self, x):
        return self.dropout(self.lstm(x)[0])


class WithTransformer(Own):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.window = 16
        self.positions = nn.Embedding(self.window, settings.dim)
        layer = nn.TransformerEncoderLayer(settings.dim, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def earlier(self, x):
        steps = torch.arange(x.size(1), device=x.device)
        return self.encoder(x + self.positions(steps), mask=steps > steps[:, None], is_causal=True)


class KeepsATensor(Own):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.hidden = None

    def earlier(self, x):
        hidden = torch.tanh(x.cumsum(1) / 4)
        self.hidden = hidden
        return hidden

    def extra_loss(self):
        return self.hidden.square().mean()


class ActsOtherwiseInTraining(Own):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.norm = nn.BatchNorm1d(settings.dim)

    def earlier(self, x):
        if self.training:
            self.size = x.abs().mean()
        return self.norm(x.cumsum(1).tanh().transpose(1, 2)).transpose(1, 2)

    def extra_loss(self):
        return self.size


class ReadsItsSettings(Own):
    def earlier(self, x):
        return torch.tanh(x.cumsum(1) / self.settings.dim)


class TiesWeights(Own):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.first, self.second = (nn.Linear(settings.dim, settings.dim) for _ in range(2))
        self.second.weight = self.first.weight

    def earlier(self, x):
        return self.second(self.first(torch.tanh(x.cumsum(1) / 4)))


class ReadsIdsAndFeatures(Own):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.shape = shape
        self.window = 16
        self.register_buffer("numbers", torch.tensor([int(i[1:] or 0) for i in shape.item_ids]))
        self.of_features = nn.Linear(len(shape.features), settings.dim)

    def forward(self, skills, correct, items, features):
        asked = self.of_features(features) + self.numbers[items].unsqueeze(-1) / self.shape.items
        past = self.earlier(nn.functional.pad(asked + self.answers(correct), (0, 0, 1, -1)))
        return self.finish(self.output(torch.cat([past, asked], -1)).squeeze(-1), correct)


class ViewsItsInputs(Own):
    """It needs contiguous tensors, and changes one in place, both of which training allows."""

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.window = 16

    def forward(self, skills, correct, items, features):
        assert skills.is_contiguous()
        assert items.is_contiguous()
        assert features.is_contiguous()
        signs = correct.view(-1, 1).mul_(2).sub_(1).view(correct.size(0), -1, 1)
        asked = self.skills(skills[..., 0])
        past = self.earlier(nn.functional.pad(asked * signs, (0, 0, 1, -1)))
        return self.output(torch.cat([past, asked], -1)).squeeze(-1).sigmoid()


class FailsOnceTrained(Own):
    def finish(self, logits, correct):
        if not self.output.weight.requires_grad:
            raise ValueError("trained")
        return torch.sigmoid(logits)


class BranchesOnAValue(Own):
    def finish(self, logits, correct):
        if bool(correct.min() < 0):
            return torch.zeros(correct.shape)
        return torch.sigmoid(logits)


class UsesNumPy(Own):
    def finish(self, logits, correct):
        return torch.sigmoid(logits / np.sqrt(2))


class UsesALambda(Own):
    def finish(self, logits, correct):
        squash = lambda x: torch.sigmoid(x)  # noqa: E731
        return squash(logits)


class FailsOnceCompiled(Own):
    def finish(self, logits, correct):
        return torch.sigmoid(logits.view(7, -1, 5) if torch.jit.is_scripting() else logits)


class DiffersOnceCompiled(Own):
    def finish(self, logits, correct):
        return torch.sigmoid(logits + 0.02 if torch.jit.is_scripting() else logits)


class AlwaysDropsOut(Own):
    def finish(self, logits, correct):
        return torch.sigmoid(nn.functional.dropout(logits, 0.1))


class SeesTheAnswer(Own):
    def finish(self, logits, correct):
        return torch.sigmoid(logits + 5 * correct)


class LearnsToSeeTheAnswer(Own):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.gate = nn.Parameter(torch.zeros(()))

    def finish(self, logits, correct):
        return torch.sigmoid(logits + 1000 * self.gate * (2 * correct - 1))


class MayLookBothWays(Own):
    @dataclass
    class Settings:
        dim: int = 8
        causal: bool = True

    def earlier(self, x):
        return x.cumsum(1).tanh() if self.settings.causal else x + x.mean(1, keepdim=True)


class ReturnsLogits(Own):
    def finish(self, logits, correct):
        return logits


class ReturnsAnAxisTooMany(Own):
    def finish(self, logits, correct):
        return torch.sigmoid(logits).unsqueeze(-1)


class Explodes(Own):
    def extra_loss(self):
        return (-self.output.weight.abs()).log().sum() * self.output.bias.sum()


class TakesABuiltInName(Own):
    name = "sakt"


class HasAPathAsName(Own):
    name = "../own"


class HasNoSettings(Own):
    Settings = dict


class HasNoForward(Model):
    name = "own"
    Settings = Settings


class HasALearningRate(Own):
    @dataclass
    class Settings:
        learning_rate: float = 0.1


class Fast(Model):
    """It reads features, trains without padding, and streams a running sum."""

    name = "own"
    Settings = Settings

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.dim = settings.dim
        self.answers = nn.Embedding(2, settings.dim)
        self.from_features = nn.Linear(len(shape.features), settings.dim)
        self.output = nn.Linear(settings.dim, 1)

    def embed(self, correct: Tensor, features: Tensor) -> Tensor:
        return (self.answers(correct) + self.from_features(features).tanh()) / 8

    def logits(self, total: Tensor, features: Tensor) -> Tensor:
        return self.output(total.tanh() + self.from_features(features)).squeeze(-1)

    def forward(self, skills, correct, items, features):
        totals = nn.functional.pad(self.embed(correct, features), (0, 0, 1, -1)).cumsum(1)
        return self.logits(totals, features).sigmoid()

    def packed_totals(self, batch):
        steps = batch.packing.pad(self.embed(batch.correct, batch.features))
        return batch.packing.unpad(nn.functional.pad(steps, (0, 0, 1, -1)).cumsum(1))

    def packed_logits(self, batch, ops):
        return self.logits(self.packed_totals(batch), batch.features)

    def initial_state(self) -> list[Tensor]:
        return [torch.zeros(1, self.dim)]

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        return self.logits(state[0], candidates.features).sigmoid()

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        return [state[0] + self.embed(response.correct, response.features)]


class ViewsItsCandidates(Fast):
    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        assert candidates.skills.is_contiguous()
        assert candidates.vector_rows.is_contiguous()
        return self.logits(state[0], candidates.features).sigmoid()


class PackedSeesTheAnswer(Fast):
    def packed_logits(self, batch, ops):
        return super().packed_logits(batch, ops) + batch.correct


class PackedRunsIntoTheNextHistory(Fast):
    def packed_totals(self, batch):
        steps = self.embed(batch.correct, batch.features)
        return nn.functional.pad(steps, (0, 0, 1, -1)).cumsum(0)


class PackedReturnsProbabilities(Fast):
    def packed_logits(self, batch, ops):
        return super().packed_logits(batch, ops).sigmoid()


class PackedReturnsAnAxisTooMany(Fast):
    def packed_logits(self, batch, ops):
        return super().packed_logits(batch, ops).unsqueeze(1)


class StateForgets(Fast):
    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        return [0.9 * state[0] + self.embed(response.correct, response.features)]


class StateChangesInPlace(Fast):
    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        return [state[0].add_(self.embed(response.correct, response.features))]


class StateGainsATensor(Fast):
    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        return [state[0] + self.embed(response.correct, response.features), response.correct]


class StateIsABareTensor(Fast):
    def update_state(self, state, response):
        return super().update_state(state, response)[0]


class StateStartsElsewhere(Fast):
    def initial_state(self) -> list[Tensor]:
        return [torch.ones(1, self.dim)]


class StreamsWithoutAnnotations(Fast):
    def predict_next(self, state, candidates):
        return self.logits(state[0], candidates.features).sigmoid()


class StateOutlastsTheWindow(Fast):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.window = 8


class StreamReadsAColumnTooEarly(Fast):
    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        duration = candidates.columns[:, 3].nan_to_num().float()
        return torch.sigmoid(self.logits(state[0], candidates.features) - duration / 100)


class LearnsToForget(Fast):
    """Its state agrees with `forward` only until training moves the gate."""

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.gate = nn.Parameter(torch.zeros(()))

    def extra_loss(self):
        return (self.gate - 1).square()

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        return [(1 - self.gate) * state[0] + self.embed(response.correct, response.features)]


class ForgetsToFitTheFeatures(Fast):
    def fit_statistics(self, training):
        pass


class HasLikelyNames(Own):
    """Its attributes have names that `Model` might have used, but does not."""

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.featurizer = nn.Linear(settings.dim, settings.dim)
        self.start = nn.Parameter(torch.zeros(settings.dim))
        self.uses_gpu = False

    def update(self, x):
        return self.featurizer(x) + self.start

    def earlier(self, x):
        return torch.tanh(self.update(x).cumsum(1) / 4)


class HasAParameterCalledInitialState(Own):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.initial_state = nn.Parameter(torch.zeros(settings.dim))


class HasABufferCalledInitialState(Own):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.register_buffer("initial_state", torch.zeros(settings.dim))


class HasALayerCalledUpdateState(Own):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.update_state = nn.GRUCell(settings.dim, settings.dim)


class HasAHelperCalledInitialState(Own):
    def initial_state(self, batch_size):
        return torch.zeros(batch_size, self.settings.dim)


class HasAHelperCalledUpdateState(Own):
    def update_state(self, hidden, x):
        return hidden + x
