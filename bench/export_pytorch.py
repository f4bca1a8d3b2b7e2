"""Export trained PyTorch models to ONNX: export_pytorch.py OUT_DIR EXPORTER [NAME...].

Needs the packages of tools/requirements/pytorch.txt, and downloads the weights from Hugging Face. EXPORTER is dynamo or
torchscript. Each model is written to OUT_DIR/EXPORTER/NAME/model.onnx, with a free batch, and for text a free length.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import transformers

BATCH = {0: "batch"}
Inputs = dict[str, tuple[Any, dict[int, str]]]  # an example of each, and its free axes


class Fields(torch.nn.Module):
    """Gives those fields of a Hugging Face model's result as a tuple."""

    def __init__(self, model: Any, *fields: str) -> None:
        super().__init__()
        self.model, self.fields = model, fields

    def forward(self, x: Any, mask: Any = None) -> tuple[Any, ...]:
        result = self.model(x) if mask is None else self.model(x, attention_mask=mask)
        return tuple(result[field] for field in self.fields)


def images(side: int) -> Inputs:
    return {"images": (torch.randn(2, 3, side, side), BATCH)}


def classifier(name: str) -> tuple[Any, Inputs]:
    return timm.create_model(name, pretrained=True), images(224)


def vit() -> tuple[Any, Inputs]:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Fields(model, "logits"), images(224)


def detr() -> tuple[Any, Inputs]:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Fields(model, "logits", "pred_boxes"), images(480)


def distilbert() -> tuple[Any, Inputs]:
    model = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    tokens, axes = torch.randint(1000, 20000, (2, 24)), {**BATCH, 1: "length"}
    mask = (torch.arange(24) < torch.tensor([[24], [17]])).long()
    return Fields(model, "last_hidden_state"), {"input_ids": (tokens, axes), "attention_mask": (mask, axes)}


def whisper_encoder() -> tuple[Any, Inputs]:
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return Fields(model, "last_hidden_state"), {"features": (torch.randn(2, 80, 3000), BATCH)}


MODELS: dict[str, Callable[[], tuple[Any, Inputs]]] = {
    "resnet50": partial(classifier, "resnet50.a1_in1k"),
    "mobilenet_v2": partial(classifier, "mobilenetv2_100.ra_in1k"),
    "mobilenet_v3": partial(classifier, "mobilenetv3_large_100.ra_in1k"),
    "efficientnet_b0": partial(classifier, "efficientnet_b0.ra_in1k"),
    "vit": vit,
    "detr": detr,
    "distilbert": distilbert,
    "whisper_encoder": whisper_encoder,
}


def export(name: str, path: Path, dynamo: bool) -> None:
    model, inputs = MODELS[name]()
    examples, axes = zip(*inputs.values())
    free = {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": dict(zip(inputs, axes)), "opset_version": 17}
    path.parent.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        torch.onnx.export(model.eval(), examples, path, input_names=list(inputs), dynamo=dynamo, **free)


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[2] not in ("dynamo", "torchscript"):
        sys.exit(__doc__)
    for name in sys.argv[3:] or MODELS:
        export(name, Path(*sys.argv[1:3], name, "model.onnx"), sys.argv[2] == "dynamo")


if __name__ == "__main__":
    main()
