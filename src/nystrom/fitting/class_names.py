"""Encoding the classes' names beside a fit's texts or photos, and deciding whether the fit uses them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nystrom.backbones import ColumnWise, Text
from nystrom.backbones.images.image_text import ImageText
from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat, TextFormat
from nystrom.core.messages import listed, notice
from nystrom.core.process_group import ProcessGroup
from nystrom.core.sources import Stacked
from nystrom.data import JoinedRows, Rows
from nystrom.data.rows.texts import TextRows, tokenize
from nystrom.data.targets.names import ClassNames, are_meaningful
from nystrom.examples import Examples
from nystrom.few_labels.graph import embed
from nystrom.few_labels.names import MATCHED_ROWS, NamedRows, Similarities, expected_accuracy
from nystrom.fitting.cache import backbone_key, cached_features
from nystrom.fitting.encoder import Encoder
from nystrom.model.network import Network

#: The unlabelled texts that are compared with the names, and the labelled rows that test the names.
COMPARED_TEXTS, TESTING_ROWS = 16_384, 256
#: The rows among which neighbours are asked whether they get the same name.
JOINED_ROWS = 4096
#: The image-text model is slow, so it sees this many unlabelled photos for each class.
PHOTOS_A_CLASS = 30
#: The log odds, before any label is seen, that names tell their classes: those that the user gave, and mere labels.
GIVEN_LOG_ODDS, UNASKED_LOG_ODDS = 1.5, -1.5


@dataclass
class NameMatcher:
    """Matches rows with the names of their classes. The folds of a fit share one, and so load a model once."""

    names: ClassNames
    #: Its weights are fetched once it meets a photo.
    image_text: ImageText
    use_label_names: bool = True

    def named_rows(self, encoder: Encoder, inputs: Examples, features: Examples) -> NamedRows | None:
        """Return what the names add to the ``features`` of the raw ``inputs``, or None if they should not be used."""
        schema = encoder.network.schema
        if not (features.task.spreads_labels and (self.names or (self.use_label_names and schema.is_text))):
            return None
        counts = features.strata.bincount(minlength=features.n_outputs)
        # A class may also lack labels because all of its rows were held out, and then nothing rests on its name.
        needed = [name for name, count in zip(schema.classes, counts, strict=True) if not count and name in self.names]
        phrases = self.names.phrases(schema.classes)
        if not are_meaningful(phrases):
            if needed:
                raise InputError(
                    f"No row has the class {listed(needed)}, and such names say nothing about their classes. "
                    "Give --data.class_names a description for each name, or label a row of each class."
                )
            return None
        if not schema.is_text and len(features.unlabeled) < (len(phrases) if needed else 1):
            if needed:
                raise InputError(
                    f"No row has the class {listed(needed)}, and there are too few unlabelled rows to find it among. "
                    "Add unlabelled rows, or label a row of each class."
                )
            notice("The class names are not used, since there are no unlabelled rows to match with them.")
            return None
        alone = replace(features, world=ProcessGroup())
        found = self._match(encoder, inputs, alone, phrases, bool(needed)) if features.world.rank == 0 else None
        return features.world.broadcast(found)

    def as_texts(self, network: Network, inputs: Examples) -> NamedRows | None:
        """Return the names as further training texts. They need no test, since tuning teaches what they mean."""
        schema = network.schema
        phrases = self.names.phrases(schema.classes)
        if not (schema.is_text and inputs.task.spreads_labels and (self.names or self.use_label_names)):
            return None
        if not are_meaningful(phrases):
            return None
        classes, text_format = torch.arange(len(phrases)), schema.blocks[0].format
        assert isinstance(text_format, TextFormat)
        return NamedRows(
            len(inputs.source) + classes, classes, torch.ones(len(classes)), tokenize(phrases, text_format)
        )

    def _match(
        self, encoder: Encoder, inputs: Examples, features: Examples, phrases: list[str], needed: bool
    ) -> NamedRows | None:
        network = encoder.network
        has_text = any(block.kind == "text" for block in network.schema.blocks)
        most = COMPARED_TEXTS if has_text else PHOTOS_A_CLASS * len(phrases)
        pool = replace(features, rows=features.unlabeled, targets=None, weights=None, groups=None, times=None)
        labelled, guessed_rows = features.at_most(TESTING_ROWS), pool.at_most(most).rows
        compared = Examples(features.source, torch.cat([labelled.rows, guessed_rows]))
        if not len(compared):
            raise InputError("There are no labels, and --model.use_unlabeled false leaves no rows. Leave it out.")
        if has_text:
            similarities = _of_texts(encoder, compared, phrases)
        else:
            similarities = self._of_photos(encoder, inputs, compared.rows, phrases)

        log_odds = similarities.log_odds_of_telling(torch.arange(len(labelled)), labelled.strata)
        if not needed and log_odds + (GIVEN_LOG_ODDS if self.names else UNASKED_LOG_ODDS) < 0:
            if self.names:
                notice("The class names are not used, since they do not predict the labels. Descriptions may.")
            return None
        if not self.names:
            notice("The labels' own names predict them, and serve as examples too.")

        # Labels of other classes would crowd out a class that has none, so it gets as many examples as those have.
        counts = features.strata.bincount(minlength=len(phrases))
        lacking = (counts == 0) * (len(features) // max(1, int(counts.count_nonzero())))
        wanted = (lacking - 1).clamp(min=0) if network.schema.is_text else lacking.clamp(min=MATCHED_ROWS)
        positions, labels = similarities.best_matches(torch.arange(len(compared)) >= len(labelled), wanted)
        rows, anchors = compared.rows[positions], torch.empty(0)
        if network.schema.is_text:
            anchors, classes = similarities.anchors(), torch.arange(len(phrases))
            rows, labels = torch.cat([rows, len(features.source) + classes]), torch.cat([labels, classes])
        weights = (lacking / labels.bincount(minlength=len(phrases))).clamp(min=1)[labels]

        first = len(network.input_scale)
        probabilities = similarities.probabilities()
        sample = compared.at_most(JOINED_ROWS).distinct().rows
        accuracy = expected_accuracy(embed(compared, sample, first), probabilities[compared.positions_of(sample)])
        if has_text:
            # Texts that the encoder cannot read are all alike to it, and so agree for no good reason.
            accuracy -= _unknown_share(encoder, inputs, sample) * (accuracy - 1 / len(phrases))
        return NamedRows(rows, labels, weights, anchors, guessed_rows, probabilities[len(labelled) :], accuracy, first)

    def _of_photos(self, encoder: Encoder, inputs: Examples, rows: Tensor, phrases: list[str]) -> Similarities:
        """Compare the photos, or a table's first column of them."""
        notice(f"Matching {len(rows):,} photos with the class names by {self.image_text.name}.")
        model = self.image_text.initialize(ImageFormat(3, 224, 224)).to(encoder.device).eval()
        assert model.image_format is not None
        photos = _raw(inputs, rows).blocks()[bool(encoder.network.schema.blocks)].with_image_format(model.image_format)

        @torch.no_grad()
        def encode(x: Tensor) -> Tensor:
            return model(encoder.to_device(x))

        key = backbone_key(model, "32-true")
        features = cached_features(key, photos, encode, ProcessGroup(), writes=True, workers=encoder.workers)
        return Similarities(features[torch.arange(len(rows))], model.encode_phrases(phrases).cpu())


def _raw(inputs: Examples, rows: Tensor) -> Rows:
    parts = inputs.source.sources if isinstance(inputs.source, Stacked) else [inputs.source]
    return JoinedRows.of(*(part for part in parts if isinstance(part, Rows))).subset(rows)


def _unknown_share(encoder: Encoder, inputs: Examples, rows: Tensor) -> float:
    blocks = zip(encoder.network.schema.blocks, _raw(inputs, rows).blocks()[1:], strict=True)
    texts = (TextRows(part.typed(), block.format) for block, part in blocks if isinstance(block.format, TextFormat))
    return min(each.unknown_share() for each in texts)


@torch.no_grad()
def _of_texts(encoder: Encoder, compared: Examples, phrases: list[str]) -> Similarities:
    """Compare the texts. A table's several columns of texts count as their mean."""
    backbone = encoder.network.backbone
    assert isinstance(backbone, ColumnWise) and isinstance(backbone.text, Text)
    tokens = encoder.to_device(tokenize(phrases, backbone.text.text_format))
    widths = [len(encoder.network.input_scale), *backbone.widths.tolist()]

    def mean_text(x: Tensor) -> Tensor:
        blocks = zip(backbone.kinds, x.split(widths, 1)[1:], strict=True)
        return torch.stack([block for kind, block in blocks if kind == "text"]).mean(0).float().cpu()

    return Similarities(compared.apply(mean_text), backbone.at_length(backbone.text(tokens)).cpu())
