"""Initialize the heads from a parent model that may have fewer scripts, languages or parts."""

from collections.abc import Mapping, Sequence

import safetensors.torch
from torch import Tensor

from triveni.model.heads.heads import Heads
from triveni.model.heads.outputs import FactoredOutput, OutputLayer
from triveni.model.package.package import Package


def load_parent_weights(
    heads: Heads,
    parent: Package,
    tokenizers: Mapping[str, bytes],
    languages: Sequence[str],
    new_script_bias: float,
) -> tuple[str, ...]:
    """Copy the compatible weights of `parent` into `heads`, matching class rows by name.

    `new_script_bias` is the initial output bias of what the parent did not have.

    Returns:
        The scripts with a new or changed tokenizer, whose piece weights are not copied.
    """
    new_scripts = tuple(s for s, model in tokenizers.items() if parent.tokenizers.get(s) != model)
    classes = {
        "utterance_lid.classify.2": (list(parent.languages), list(languages)),
        "frame_lid.classify.2": (["silence", *parent.languages], ["silence", *languages]),
    }
    state, parent_state = heads.state_dict(), safetensors.torch.load(parent.weights)
    for name, output in heads.named_modules():
        if not (isinstance(output, OutputLayer) and f"{name}.norm.weight" in parent_state):
            continue
        if isinstance(output, FactoredOutput):
            parent_scripts = [
                script for script in parent.tokenizers if script in output.script_sizes
            ]
            classes[f"{name}.script"] = ["blank", *parent_scripts], ["blank", *output.script_sizes]
            state[f"{name}.script.bias"].fill_(new_script_bias)
        else:
            for script in output.script_sizes.keys() & new_scripts:
                state[f"{name}.pieces.{script}.bias"].fill_(new_script_bias)
    for name, tensor in parent_state.items():
        module = name.rpartition(".")[0]
        if module in classes:
            _copy_rows(tensor, state[name], *classes[module])
        elif module.partition(".pieces.")[2] not in new_scripts:
            state[name].copy_(tensor)
    return new_scripts


def _copy_rows(
    source: Tensor, target: Tensor, source_classes: list[str], target_classes: list[str]
) -> None:
    for row, name in zip(source, source_classes, strict=True):
        target[target_classes.index(name)] = row
