"""Fills a folder with the models that `models.py` runs, from their published weights."""

import shutil
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

# An example of each input, and the names of its open sizes.
Inputs = dict[str, tuple[Any, dict[int, str]]]
BLOCKS = 12


def export(path: Path, load: Callable[[], Any], call: Callable[..., Any], inputs: Inputs) -> None:
    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.m = load()

        def forward(self, *arguments: Any) -> Any:
            return call(self.m, *arguments)

    if not path.exists():
        torch.onnx.export(
            Wrapper().eval(),
            tuple(example for example, _ in inputs.values()),
            str(path),
            input_names=list(inputs),
            dynamic_axes={name: sizes for name, (_, sizes) in inputs.items()},
            opset_version=17,
            dynamo=False,
        )


def with_cache(model: Any, tokens: Any, mask: Any, *past: Any) -> Any:
    cache = transformers.DynamicCache()
    for block in range(BLOCKS):
        cache.update(past[2 * block], past[2 * block + 1], block)
    result = model(tokens, attention_mask=mask, past_key_values=cache, use_cache=True)
    layers = result.past_key_values.layers
    return result.logits, *(part for layer in layers for part in (layer.keys, layer.values))


def text(length: int, total: int) -> Inputs:
    # With nothing masked, the trace would leave the mask out.
    mask = torch.ones(2, total, dtype=torch.long)
    mask[0, 1] = 0
    return {
        "input_ids": (torch.randint(1000, (2, length)), {0: "batch", 1: "length"}),
        "attention_mask": (mask, {0: "batch", 1: "total"}),
    }


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    folder.mkdir(parents=True, exist_ok=True)
    for suffix in ["", "_quantized"]:
        published = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/model{suffix}.onnx")
        shutil.copy(published, folder / f"minilm{suffix}.onnx")

    classifier = transformers.AutoModelForImageClassification.from_pretrained
    images: Inputs = {"pixels": (torch.randn(2, 3, 224, 224), {0: "batch"})}
    cache = {f"past_{i}": (torch.randn(2, 12, 5, 64), {0: "batch", 2: "past"}) for i in range(2 * BLOCKS)}
    models: dict[str, tuple[Callable[[], Any], Callable[..., Any], Inputs]] = {
        "resnet18": (lambda: timm.create_model("resnet18.a1_in1k", True), lambda m, x: m(x), images),
        "resnet50": (lambda: classifier("microsoft/resnet-50"), lambda m, x: m(x).logits, images),
        "vit": (lambda: classifier("google/vit-base-patch16-224"), lambda m, x: m(x).logits, images),
        "distilbert": (
            lambda: transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased"),
            lambda m, tokens, mask: m(tokens, mask).last_hidden_state,
            text(9, 9),
        ),
        "whisper": (
            lambda: transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder,
            lambda m, x: m(x).last_hidden_state,
            {"features": (torch.randn(2, 80, 3000), {0: "batch"})},
        ),
        "gpt2": (
            lambda: transformers.AutoModelForCausalLM.from_pretrained(
                "openai-community/gpt2", attn_implementation="eager"
            ),
            with_cache,
            text(9, 14) | cache,
        ),
    }
    for name, parts in models.items():
        export(folder / f"{name}.onnx", *parts)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
