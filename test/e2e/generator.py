"""Writes a small LibTorch training program. The same seed always gives the same program."""

import argparse
import random
import textwrap
from dataclasses import dataclass
from pathlib import Path
from string import Template

STEPS = 30


@dataclass(frozen=True)
class Part:
    """Statements of the model's body, and the members that they need."""

    code: str
    members: str = ""


def layer(kind: str, name: str, arguments: str) -> str:
    return f'nn::{kind} {name} = register_module("{name}", nn::{kind}({arguments}));\n'


# Each of these takes `h`, of shape [16, 8], to another of that shape. In a part, $n is its position
# in the model, so that one part can appear twice.
BLOCKS = {
    "dense": Part("h = torch::gelu(dense$n(h));", layer("Linear", "dense$n", "8, 8")),
    "residual": Part(
        "h = h + inner$n->forward(norm$n(h)).relu();",
        layer("Linear", "inner$n", "8, 8")
        + layer("LayerNorm", "norm$n", "nn::LayerNormOptions({8})"),
    ),
    "convolution": Part(
        "h = norm$n(conv$n(h.reshape({-1, 2, 4}))).relu().flatten(1);",
        layer("Conv1d", "conv$n", "nn::Conv1dOptions(2, 2, 3).padding(1)")
        + layer("BatchNorm1d", "norm$n", "2"),
    ),
    "recurrent": Part(
        "h = std::get<0>(gru$n(h.reshape({-1, 2, 4}))).flatten(1);",
        layer("GRU", "gru$n", "nn::GRUOptions(4, 4).batch_first(true)"),
    ),
    "attention": Part(
        "h = h + (query$n(h).matmul(h.t()) / 3).softmax(1).matmul(h);",
        layer("Linear", "query$n", "8, 8"),
    ),
    "container": Part(
        "h = stack$n->forward(h);", layer("Sequential", "stack$n", "nn::Linear(8, 8), nn::Tanh()")
    ),
    "bare_parameter": Part(
        "h = h.mm(mixer$n).tanh();",
        'Tensor mixer$n = register_parameter("mixer$n", torch::eye(8));',
    ),
}

# These do the same, in a way that throws or gives NaN if it is merely run in 16 bits.
HAZARDS = {
    "mask": Part("h = h + h.masked_fill((torch::arange(16) == 0).unsqueeze(1), -1e9).softmax(1);"),
    "member_sentinel": Part(
        "h = h + h.clone().masked_fill_(h < 1, worst$n).softmax(1);", "double worst$n = -1e20;"
    ),
    "epsilon": Part("h = h + 0.01 * torch::log(h.detach().relu() + 1e-8);"),
    "indexed_write": Part("h = torch::zeros({16, 8}).index_add_(0, torch::arange(16), h);"),
    "positions": Part("h = h + 0.1 * (torch::arange(8, h.options()) * 20000).sin();"),
    "member_store": Part("kept = h.detach();"),
    "float_pointer": Part(
        "const Tensor cells$n = h.contiguous();\nprobed += cells$n.data_ptr<float>()[1];"
    ),
    "accessor": Part("probed += h.accessor<float, 2>()[1][1];"),
    "determinant": Part("h = h + 0.01 * torch::logdet(h.detach().abs()[0].add(1).diag());"),
    "running_sum": Part(
        "level$n.copy_(0.5 * level$n + (h.detach().abs() + 5000).sum(0));\n"
        "probed += level$n[0].item<double>();",
        'Tensor level$n = register_buffer("level$n", torch::zeros({8}));',
    ),
}

# The method's result type, its further parameters, its last statement, and how a caller gets
# `output` from it. $callee is the call up to its arguments, and $x its input.
RESULTS = {
    "tensor": ("Tensor", "", "return head(h);", "Tensor output = $callee($x);"),
    "tuple": (
        "std::tuple<Tensor, Tensor>",
        "",
        "return {head(h), h};",
        "auto [output, features] = $callee($x);",
    ),
    "struct": ("Answer", "", "return {head(h), 1};", "auto output = $callee($x).scores;"),
    "out_parameter": (
        "void",
        ", Tensor& scores",
        "scores = head(h);",
        "Tensor output;\n$callee($x, output);",
    ),
}

# Declarations, and an input made from them and `x`. A lambda would break or change most of these.
INPUTS = {
    "plain": ("", "x"),
    "binding": ("const auto [input, gain] = std::pair(x, 0.9);", "input * gain"),
    "bit_field": ("struct { int gain : 4; } bits{1};\nauto& [gain] = bits;", "x * gain"),
    "variable_array": (
        "const int64_t rows = x.size(0), columns = x.size(1);\nfloat cells[rows][columns];\n"
        "std::memcpy(cells, x.data_ptr(), sizeof cells);",
        "torch::from_blob(&cells[0][0], {rows, columns})",
    ),
    "function_name": ("", "x * (1 + 0.01 * std::strlen(__func__))"),
    "anonymous_union": ("union { float gain; int bits; };\ngain = 0.9F;", "x * gain"),
    "statement": ("", "({ const Tensor copy = x.clone(); copy; })"),
}

# The declaration of `net`, and the way to its members.
HOLDERS = {
    "holder": ("Net net;", "net->"),
    "shared_pointer": ("auto net = std::make_shared<NetImpl>();", "net->"),
    "unique_pointer": ("auto net = std::make_unique<NetImpl>();", "(*net)."),
    "object": ("NetImpl net;", "net."),
}

LOSSES = {
    "mse": "torch::mse_loss(output, y)",
    "cross_entropy": "nn::functional::cross_entropy(output, y.argmax(1))",
    "module": "nn::SmoothL1Loss()(output, y)",
    "sigmoid_bce": "torch::binary_cross_entropy(output.sigmoid(), (y > 0).to(torch::kFloat))",
    "by_hand": "(output - y).pow(2).sum(1).mean()",
    "callback": "std::function<Tensor(Tensor, Tensor)>(\n"
    "    [](Tensor a, Tensor b) { return (a - b).abs().mean(); })(output, y)",
}

# Each declares `optimizer`, from `parameters`.
OPTIMIZERS = {
    "sgd": "optim::SGD optimizer(parameters, 0.03);",
    "momentum": "optim::SGD optimizer(parameters, optim::SGDOptions(0.02).momentum(0.5));",
    "adam": "optim::Adam optimizer(parameters, 0.01);",
    "adamw": "optim::AdamW optimizer(parameters, optim::AdamWOptions(0.01).eps(1e-12));",
    "shared_pointer": "const std::shared_ptr<optim::Optimizer> optimizer =\n"
    "    std::make_shared<optim::SGD>(parameters, 0.03);",
    "by_pointer": "const std::unique_ptr<optim::Optimizer> owner =\n"
    "    std::make_unique<optim::RMSprop>(parameters, 0.003);\n"
    "optim::Optimizer& optimizer = *owner;",
}

# $compute declares `loss`, and $report prints it.
LOOPS = {
    "plain": "$compute\noptimizer.zero_grad();\nloss.backward();\noptimizer.step();\n$report",
    "clipped": "$compute\nloss.backward();\nnn::utils::clip_grad_norm_(parameters, 0.5);\n"
    "optimizer.step();\n${net}zero_grad();\n$report",
    "accumulating": "$compute\n(loss / 2).backward();\n$report\nif (step % 2 == 0) continue;\n"
    "optimizer.step();\noptimizer.zero_grad();",
    "in_a_function": "$compute\nupdate(optimizer, loss);\n$report",
    "closure": "optimizer.step([&] {\n  optimizer.zero_grad();\n  $compute\n  loss.backward();\n"
    "  $report\n  return loss;\n});",
    "with_evaluation": "{\n  torch::NoGradGuard noGrad;\n  $compute\n}\n"
    "$compute\noptimizer.zero_grad();\nloss.backward();\noptimizer.step();\n$report",
}

# Where the training is written. In a template, the type of the model's output may be dependent.
PLACES = {
    "main": "int main() {\n  $training\n}\n",
    "function_template": "template <class Real>\nvoid train() {\n  $training\n}\n\n"
    "int main() { train<float>(); }\n",
    "class_template": "template <class Net, class NetImpl>\nstruct Trainer {\n  void run() {\n"
    "    $training\n  }\n};\n\nint main() { Trainer<Net, NetImpl>().run(); }\n",
    "generic_lambda": "int main() {\n  const auto train = [](auto) {\n    $training\n  };\n"
    "  train(0);\n}\n",
    "callback": "void launch(const std::function<void()>& work) { work(); }\n\n"
    "int main() {\n  launch([] {\n    $training\n  });\n}\n",
}

LAYOUTS = ["one_file", "model_in_header", "two_sources"]

DECLARATIONS = """\
#include <torch/torch.h>

#include <cstdio>
#include <cstring>
#include <functional>

namespace nn = torch::nn;
namespace optim = torch::optim;
using torch::Tensor;

struct Answer {
  Tensor scores;
  int version;
};

struct NetImpl : nn::Module {
  nn::Linear stem = register_module("stem", nn::Linear(4, 8));
  $members
  nn::Linear head = register_module("head", nn::Linear(8, 2));
  Tensor kept = torch::zeros({1});
  double probed = 0;

  $result $method(const Tensor& x$extra);
};
TORCH_MODULE(Net);
"""

BODY = """\
$linkage$result NetImpl::$method(const Tensor& x$extra) {
  Tensor h = stem(x);
  $body
  $ending
}
"""

UPDATE = """\
${linkage}void update(optim::Optimizer& optimizer, const Tensor& loss) {
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
}
"""

REPORT = """\
std::printf("loss %.9g output %.9g kept %.9g probed %.9g\\n", loss.item<double>(),
            *output.$data(), *${net}kept.$data(), ${net}probed);"""

TRAINING = """\
torch::manual_seed($seed);
$holder
const auto parameters = ${net}parameters();
$optimizer
for (int step = 0; step < $steps; ++step) {
  const Tensor x = torch::randn({16, 4}), y = x.slice(1, 0, 2) - 0.5 * x.slice(1, 2);
  $loop
}"""


def fill(template: str, **values: object) -> str:
    """Substitutes line by line, so that a value of several lines keeps its place's indentation."""
    lines = []
    for line in template.split("\n"):
        text = line.lstrip()
        filled = Template(text).substitute(values)
        lines.append(textwrap.indent(filled, line.removesuffix(text)))
    return "\n".join(lines)


@dataclass(frozen=True)
class Recipe:
    seed: int
    parts: tuple[str, ...]
    method: str
    result: str
    holder: str
    loss: str
    optimizer: str
    loop: str
    layout: str
    input: str
    place: str

    @staticmethod
    def draw(seed: int) -> "Recipe":
        rng = random.Random(seed)
        parts = rng.choices(list(BLOCKS), k=rng.randint(1, 3))
        parts += rng.sample(list(HAZARDS), k=rng.randint(1, 3))
        rng.shuffle(parts)
        return Recipe(
            seed=seed,
            parts=tuple(parts),
            method=rng.choice(["forward", "predict", "step"]),
            result=rng.choice(list(RESULTS)),
            holder=rng.choice(list(HOLDERS)),
            loss=rng.choice(list(LOSSES)),
            optimizer=rng.choice(list(OPTIMIZERS)),
            loop=rng.choice(list(LOOPS)),
            layout=rng.choice(LAYOUTS),
            input=rng.choice(list(INPUTS)),
            place=rng.choice(list(PLACES)),
        )

    def files(self) -> dict[str, str]:
        declarations, definitions = self._model()
        main = f"// {self}\n"
        if self.layout == "one_file":
            return {"main.cpp": f"{main}{declarations}\n{definitions}\n{self._main()}"}
        main += f'#include "net.h"\n\n{self._main()}'
        header = f"#pragma once\n\n{declarations}"
        if self.layout == "model_in_header":
            return {"main.cpp": main, "net.h": f"{header}\n{definitions}"}
        return {"main.cpp": main, "net.h": header, "net.cpp": f'#include "net.h"\n\n{definitions}'}

    def _model(self) -> tuple[str, str]:
        parts = [(BLOCKS | HAZARDS)[name] for name in self.parts]
        members = [fill(part.members.strip(), n=n) for n, part in enumerate(parts) if part.members]
        result, extra, ending, _ = RESULTS[self.result]
        values = {
            "members": "\n".join(members),
            "body": "\n".join(fill(part.code, n=n) for n, part in enumerate(parts)),
            "linkage": "inline " if self.layout == "model_in_header" else "",
            "method": self.method,
            "result": result,
            "extra": extra,
            "ending": ending,
        }
        declarations, definitions = fill(DECLARATIONS, **values), fill(BODY, **values)
        if self.loop == "in_a_function":
            declarations += "\nvoid update(optim::Optimizer& optimizer, const Tensor& loss);\n"
            definitions += "\n" + fill(UPDATE, **values)
        return declarations, definitions

    def _main(self) -> str:
        holder, net = HOLDERS[self.holder]
        uses_call_operator = self.holder == "holder" and self.method == "forward"
        setup, x = INPUTS[self.input]
        callee = "net" if uses_call_operator else net + self.method
        call = fill(RESULTS[self.result][3], callee=callee, x=x)
        compute = f"{setup}\n{call}\nTensor loss = {LOSSES[self.loss]};".lstrip()
        data = "template " * self.place.endswith("_template") + "data_ptr<float>"
        loop = LOOPS[self.loop]
        if self.optimizer == "shared_pointer":
            loop = loop.replace("optimizer.", "optimizer->").replace("(optimizer", "(*optimizer")
        training = fill(
            TRAINING,
            seed=self.seed,
            steps=STEPS,
            holder=holder,
            net=net,
            optimizer=OPTIMIZERS[self.optimizer],
            loop=fill(loop, compute=compute, report=fill(REPORT, net=net, data=data), net=net),
        )
        return fill(PLACES[self.place], training=training)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, text in Recipe.draw(arguments.seed).files().items():
        (arguments.folder / name).write_text(text)


if __name__ == "__main__":
    main()
