"""The structure of any network, found by recording one forward pass.

A *block* is a group of layers that cannot be split, such as a residual unit. A *stage* is a run of blocks whose
feature maps have the same size.
"""

import contextlib
import copy
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

RETURNED_STAGE_COUNT = 3
MAX_RETURN_LAYERS_PER_STAGE = 3
MIN_BLOCKS_PER_RETURN_LAYER = 3


@dataclass(frozen=True, eq=False)
class TensorVersion:
    """A tensor and its version counter, which every in-place operation increments. Empty for any other value."""

    tensor: Tensor | None = None
    version: int = 0

    @classmethod
    def capture(cls, value: object) -> TensorVersion:
        return cls(value, value._version) if isinstance(value, Tensor) else cls()

    def matches(self, other: TensorVersion) -> bool:
        """Return whether both are the same tensor, unmodified in between."""
        return self.tensor is not None and self.tensor is other.tensor and self.version == other.version


@dataclass(eq=False)
class ModuleCall:
    """One call of a module, and the calls that it made. `name` is the module's path in the traced network."""

    name: str
    module: nn.Module
    input: TensorVersion = field(default_factory=TensorVersion)
    output: TensorVersion = field(default_factory=TensorVersion)
    children: list[ModuleCall] = field(default_factory=list)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Includes the batch axis. Empty if the output is not a tensor."""
        return () if self.output.tensor is None else tuple(self.output.tensor.shape)

    @property
    def is_feature_map(self) -> bool:
        """Whether the output is (N, C, H, W) with more than one position."""
        return len(self.output_shape) == 4 and math.prod(self.output_shape[2:]) > 1

    def iterate_descendants(self) -> Iterator[ModuleCall]:
        """Yield every call below this one, depth first."""
        for child in self.children:
            yield child
            yield from child.iterate_descendants()


def trace_module_calls(network: nn.Module, example_input: Tensor) -> ModuleCall:
    """Run `network` once and return its tree of calls, without `nn.Identity`. Leaves it in evaluation mode."""
    module_names = {module: name for name, module in network.named_modules()}
    stack = [ModuleCall("", network)]

    def push_call(module: nn.Module, inputs: tuple[object, ...]) -> None:
        single_input = inputs[0] if len(inputs) == 1 else None
        stack.append(ModuleCall(module_names[module], module, TensorVersion.capture(single_input)))

    def pop_call(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        call = stack.pop()
        call.output = TensorVersion.capture(output)
        if not isinstance(module, nn.Identity):
            stack[-1].children.append(call)

    with contextlib.ExitStack() as hooks, torch.no_grad():
        for module in module_names:
            hooks.enter_context(module.register_forward_pre_hook(push_call))
            hooks.enter_context(module.register_forward_hook(pop_call))
        network.eval()(example_input)
    return stack[0].children[0]


def iterate_blocks(root: ModuleCall) -> Iterator[ModuleCall]:
    """Yield the blocks below `root`, in execution order."""
    for child in root.children:
        if child.children and (_is_sequential(child) or not child.is_feature_map):
            yield from iterate_blocks(child)
        else:
            yield child


def find_stages(root: ModuleCall) -> list[list[ModuleCall]]:
    """Return the blocks that output feature maps, grouped into stages."""
    blocks = [block for block in iterate_blocks(root) if block.is_feature_map]
    return [list(stage) for _, stage in itertools.groupby(blocks, key=lambda block: block.output_shape[2:])]


def find_feature_layers(root: ModuleCall) -> list[list[ModuleCall]]:
    """Return, for each stage, the blocks whose outputs are usable as features.

    These are composite blocks that hold a convolution or, in a stage with none, the layers without parameters, such
    as activations. The network's last feature map is included too. A module that is called twice never is.
    """
    call_counts = Counter(call.name for call in root.iterate_descendants())
    stages = find_stages(root)
    feature_layers = []
    for stage in stages:
        candidates = [block for block in stage if call_counts[block.name] == 1]
        composite_blocks = [block for block in candidates if _contains_convolution(block)]
        parameterless_blocks = [block for block in candidates if not list(block.module.parameters())]
        feature_layers.append(composite_blocks or parameterless_blocks or candidates)
    if stages:
        last_block = stages[-1][-1]
        if call_counts[last_block.name] == 1 and last_block not in feature_layers[-1]:
            feature_layers[-1].append(last_block)
    return [stage for stage in feature_layers if stage]


def select_return_layers(root: ModuleCall, skip_last_stage: bool = False) -> tuple[str, ...]:
    """Return every third block of the last three stages. Middle layers help most on images unlike ImageNet.

    Args:
        root: The traced network.
        skip_last_stage: Start one stage earlier, for feature maps that are fine enough to resolve a small defect.
    """
    stages = find_feature_layers(root)
    if skip_last_stage and len(stages) > 1:
        stages = stages[:-1]
    names: list[str] = []
    for blocks in stages[-RETURNED_STAGE_COUNT:]:
        step = max(MIN_BLOCKS_PER_RETURN_LAYER, math.ceil(len(blocks) / MAX_RETURN_LAYERS_PER_STAGE))
        names.extend(block.name for block in reversed(blocks[::-step]))
    return tuple(names)


def select_stride_layers(root: ModuleCall, input_size: int, strides: tuple[int, ...]) -> tuple[str, ...]:
    """Return the last block at each of `strides`, or nothing if the network does not halve its maps exactly."""
    names_by_size = {stage[-1].output_shape[2]: stage[-1].name for stage in find_feature_layers(root)}
    map_sizes = [input_size // stride for stride in strides]
    if not all(size in names_by_size for size in map_sizes):
        return ()
    return tuple(names_by_size[size] for size in map_sizes)


def split_network(
    network: nn.Module, example_input: Tensor, trainable_stage_count: int
) -> tuple[nn.Sequential, nn.Module] | None:
    """Split `network` before its last `trainable_stage_count` stages.

    Returns:
        The frozen and the trainable part, which share the network's weights and satisfy
        `trainable(frozen(x)) == network(x)`. None if the network cannot be split there.
    """
    root = trace_module_calls(network, example_input.clone())
    stages = find_stages(root)
    if trainable_stage_count >= len(stages):
        return nn.Sequential(), network
    blocks = list(iterate_blocks(root))
    last_frozen_block = stages[-trainable_stage_count - 1][-1]
    frozen_blocks = blocks[: blocks.index(last_frozen_block) + 1]
    frozen = nn.Sequential(*(block.module for block in frozen_blocks))
    shared_tensors = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
    trainable = copy.deepcopy(network, shared_tensors)
    for block in frozen_blocks:
        trainable.set_submodule(block.name, nn.Identity())
    expected = root.output.tensor
    # A forward pass that does more than call its blocks in order fails here, or gives another result.
    with contextlib.suppress(RuntimeError, TypeError, AssertionError), torch.no_grad():
        actual = trainable(frozen(example_input.clone()))
        if expected is not None and torch.allclose(actual, expected, rtol=1e-4, atol=1e-5):
            return frozen, trainable
    return None


def _is_sequential(call: ModuleCall) -> bool:
    """Return whether `call` only passes its input through its children, one after another."""
    sources = [call.input, *(child.output for child in call.children)]
    destinations = [*(child.input for child in call.children), call.output]
    return all(source.matches(destination) for source, destination in zip(sources, destinations))


def _contains_convolution(block: ModuleCall) -> bool:
    return any(isinstance(call.module, nn.Conv2d) for call in block.iterate_descendants())
