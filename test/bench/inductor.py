"""Counts a workload's forward and backward pass under torch.compile. traffic.py has the method.

Usage: inductor.py LIBCOUNTER WORKLOAD...

Inductor stops once it has scheduled a graph, since compiling C++ would change no count. The graph's
values, which a mixture of experts needs, come from an interpreter while the counter is off.
"""

import copy
import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from pytorch import prepared
from torch import Tensor, fx
from torch._inductor import config, ir, scheduler
from torch._inductor.graph import GraphLowering
from torch.nn import functional

PRODUCTS = {
    "mm",
    "addmm",
    "bmm",
    "baddbmm",
    "convolution",
    "convolution_backward",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
}


class Counter:
    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self.is_on = False

    @contextmanager
    def set_to(self, on: bool) -> Iterator[None]:
        before, self.is_on = self.is_on, on
        self.library.setCounting(on)
        yield
        self.is_on = before
        self.library.setCounting(before)


def integers(values: list[object]) -> list[int]:
    return [int(value) for value in values]


def replay_of(node: ir.ExternKernel, counter: Counter) -> Callable[[], None]:
    """Runs a product as Inductor would call it, on zeros."""
    layouts = [
        (integers(x.get_size()), integers(x.get_stride()), x.get_dtype()) for x in node.inputs
    ]

    def replay() -> None:
        tensors = [torch.empty_strided(size, stride, dtype=kind) for size, stride, kind in layouts]
        for tensor in tensors:
            tensor.untyped_storage().fill_(0)
        if isinstance(node, ir.FallbackKernel):
            arguments, options = node.unflatten_args(tensors, node.constant_args)
        else:
            arguments, options = [*tensors, *node.constant_args], node.kwargs
        with counter.set_to(True):
            node.op_overload.overloadpacket(*arguments, **options)

    return replay


def work_of(node: scheduler.BaseSchedulerNode, counter: Counter) -> Callable[[], None]:
    """What adds the node to the counts."""
    name = "generated"
    if node.is_extern() and node.node.op_overload is not None:
        name = node.node.op_overload.__name__.partition(".")[0]
    if name in PRODUCTS:
        return replay_of(node.node, counter)
    size = node.get_read_write_buffers_sizes()
    if size == 0:
        return lambda: None
    return lambda: counter.library.countKernel(name.encode(), ctypes.c_int64(size))


def strides_of(output: ir.IRNode | None) -> list[int] | None:
    is_tensor = isinstance(output, ir.IRNode) and output.has_tensor_output()
    return integers(output.get_stride()) if is_tensor else None


def with_strides(value: object, strides: list[int] | None) -> object:
    """Autograd would copy a gradient whose strides are not those that Inductor gives it."""
    if strides is None or 0 in strides or list(value.stride()) == strides:
        return value
    return torch.empty_strided(value.shape, strides, dtype=value.dtype).copy_(value)


def count_in_place_of_compiling(counter: Counter) -> None:
    graphs: list[fx.GraphModule] = []

    # The later passes add nodes that only Inductor can run.
    def keep(graph: fx.Graph) -> None:
        graphs.append(fx.GraphModule(graph.owning_module, copy.deepcopy(graph)))

    def schedule(lowering: GraphLowering) -> SimpleNamespace:
        lowering.init_wrapper_code()
        lowering._update_scheduler()
        works = [work_of(node, counter) for node in lowering.scheduler.nodes]
        strides = [strides_of(output) for output in lowering.graph_outputs]
        graph = graphs.pop()

        def call(inputs: list[object]) -> list[object]:
            is_counted = counter.is_on
            with counter.set_to(False):
                for work in works if is_counted else []:
                    work()
                outputs = fx.Interpreter(graph).boxed_run(inputs)
                return [with_strides(*pair) for pair in zip(outputs, strides, strict=True)]

        return SimpleNamespace(call=call)

    config.post_grad_custom_pre_pass = keep
    GraphLowering.compile_to_module = schedule
    torch.compiler.config.force_disable_caches = True
    # Inductor's counts are of the sizes that it compiled for, and each expert has its own.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000


def main() -> None:
    library, name, *sizes = sys.argv[1:]
    counter = Counter(library)
    count_in_place_of_compiling(counter)
    model, inputs, targets = prepared(name, sizes, compiled=True)

    @torch.compile(dynamic=False)
    def loss_of(inputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(model(inputs).flatten(0, -2), targets)

    def run_pass() -> Tensor:
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = loss_of(inputs, targets)
        loss.backward()
        return loss

    run_pass()
    with torch.compiler.set_stance("fail_on_recompile"), counter.set_to(True):
        loss = run_pass()
    print(f"loss {loss.item():.4f}", flush=True)
    counter.library.printCounts()


if __name__ == "__main__":
    main()
