"""Compares the manual's extension module with the same trainer in Python, in one process."""

import io
import os
import pickle
from typing import Any

import torch
import trainer
from torch import Tensor, nn

IS_FP32 = os.environ["MEZZO_PRECISION"] == "fp32"
torch.manual_seed(1)
INPUTS = torch.randn(128, 256)
LABELS = INPUTS[:, :32].argmax(1)


class PythonTrainer:
    def __init__(self) -> None:
        self.model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 32))
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.5)

    def step(self, inputs: Tensor, labels: Tensor) -> float:
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(inputs), labels)
        loss.backward()
        self.optimizer.step()
        return float(loss.item())


class Clipped(torch.autograd.Function):
    """A scaled gradient would be clipped to almost nothing."""

    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return gradient.clamp(-0.01, 0.01)


def train(kind: Any) -> tuple[Tensor, Tensor]:
    """Returns the losses, and the change of a layer that Python trains in front of the model."""
    torch.manual_seed(0)
    model, front = kind(), nn.Linear(256, 256)
    start = front.weight.detach().clone()
    optimizer = torch.optim.SGD(front.parameters(), 0.5)
    losses = []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model.step(Clipped.apply(front(INPUTS)), LABELS))
        optimizer.step()
    return torch.tensor(losses), front.weight.detach() - start


wanted = train(PythonTrainer)
for got, exact in zip(train(trainer.Trainer), wanted, strict=True):
    error = (got - exact).norm() / exact.norm()
    assert error < 1e-5 if IS_FP32 else 0 < error < 0.05, error
assert all(map(torch.equal, train(PythonTrainer), wanted))

model = trainer.Trainer()
with torch.autocast("cpu"), torch.autocast("cpu", enabled=False):
    model.step(INPUTS, LABELS)
weights = trainer.weights(model)
for tensor in [model.predict(INPUTS), weights[0].detach(), weights[0].grad]:
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    for copy in [
        torch.load(file),
        pickle.loads(pickle.dumps(tensor)),
        torch.tensor(tensor.numpy()),
    ]:
        assert copy.dtype == torch.float32 and copy.equal(tensor)

seen = []


def between(hidden: Tensor) -> Tensor:
    seen.extend([hidden.dtype, (hidden @ hidden.T).dtype])
    return hidden


trainer.calling(INPUTS, between)
assert seen == [torch.float32, torch.float32], seen
