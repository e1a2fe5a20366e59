"""A model that puts a photo near the words for it, such as SigLIP or CLIP. It serves a fit, and is never stored."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nystrom.backbones.blueprints import Blueprint
from nystrom.backbones.images.hugging_face import HuggingFace, configured_shape
from nystrom.backbones.transformer import fetch_transformer
from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat
from nystrom.core.messages import quiet_loggers

IMAGE_TEXT_MODEL = "google/siglip-base-patch16-224"
PROMPT = "a photo of a {}"


class ImageText(HuggingFace):
    """Gives unit-length features of photos, and of phrases in the same space."""

    body: Any

    def __init__(self, name: str = IMAGE_TEXT_MODEL) -> None:
        super().__init__(name)

    def fetch(self, native: ImageFormat) -> tuple[nn.Module, Blueprint]:
        import transformers

        with self._explaining(), quiet_loggers("transformers"):
            whole, _ = fetch_transformer(self.name)
            if not (hasattr(whole, "get_image_features") and hasattr(whole, "get_text_features")):
                raise InputError(
                    f"--model.image_text_model is {self.name!r}, which does not read both images and texts. "
                    "Name a SigLIP or CLIP model, or leave it out."
                )
            # SigLIP's own tokenizer class needs SentencePiece, which its tokenizer.json does not.
            self._tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(self.name)
            return whole, self._preprocessing(whole.config.model_type, configured_shape(whole.config.vision_config))

    def run(self, x: Tensor) -> Tensor:
        return _unit(self.body.get_image_features(pixel_values=x))

    @torch.no_grad()
    def encode_phrases(self, phrases: Sequence[str]) -> Tensor:
        # SigLIP pools at the last position, and so needs texts that are padded to the length it was trained on.
        length = self.body.config.text_config.max_position_embeddings
        prompts = [PROMPT.format(phrase.lower()) for phrase in phrases]
        tokens = self._tokenizer(prompts, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        return _unit(self.body.get_text_features(input_ids=tokens["input_ids"].to(self.mean.device)))

    def _advice(self, error: Exception) -> str:
        return f"{super()._advice(error)} It matches photos with class names, and --model.image_text_model names it."


def _unit(output: Any) -> Tensor:
    # Before version 5, transformers returns the bare tensor.
    return nn.functional.normalize(getattr(output, "pooler_output", output))
