"""The settings under ``model``, and the blank network that they describe."""

import copy
from typing import Literal, get_args

from torch import nn

from nystrom.backbones import Backbone, Custom, Identity
from nystrom.backbones.defaults import backbone_for
from nystrom.backbones.images.image_text import IMAGE_TEXT_MODEL
from nystrom.core.errors import InputError, check_choice, check_count, check_positive
from nystrom.core.spec import Configurable, describe
from nystrom.fitting.data import SplitData
from nystrom.heads import Head, OffsetHead, default_head
from nystrom.heads.defaults import Preset, preset_head
from nystrom.model.network import Network
from nystrom.tasks import Task
from nystrom.tasks.tweedie import Objective


class ModelSettings(Configurable):
    """A backbone, a head, and how to fit them. All sizes come from the data.

    Args:
        backbone: One of ours, or any module from a batch to features. Left out: none for numbers, frozen MiniLM for
            texts, LeNet for small grey images, and frozen DINOv2 for other images.
        head: Left out, that of the preset for tables, and otherwise adaptive Nyström.
        learning_rate: Adam's peak rate for the head. After a closed-form start it is scaled to each parameter.
            Left out, 1e-3, or the usual rate of a backbone that is trained from scratch.
        backbone_learning_rate: The same for a trained backbone. Left out, 2e-5 if it is pretrained, 7e-5 within a
            table or for texts, 1e-3 for your own module, 1e-2 for LeNet, and otherwise 3e-3.
        weight_decay: Decoupled weight decay.
        schedule: "cycle" warms up and then falls along a cosine.
        patience: Stop after this many epochs without a better validation score. Left out, 5 or a third of all.
        class_weight: "balanced", or one weight for each class in sorted order. In Python, also a dict by class.
        class_prior: The classes' shares among unlabelled rows, where known: "uniform", or one for each class.
        use_unlabeled: Spread the labels over unlabelled rows, where there are any.
        refit: After scoring, a table's head also learns from the rows that were held out by default.
        metric: What chooses the epoch, and what tune and compare go by: accuracy, balanced_accuracy, macro_f1, auc,
            average_precision, loss or brier; for regression r2, rmse, mae or loss, and deviance under its objectives;
            for several labels also micro_f1.
        assess: End by keeping what estimates, coverage, novelty and explanations need, which includes training rows.
        preset: What a table's default head may spend: fast, balanced or best.
        time_limit: After about this many seconds, end with the best model so far.
        objective: The loss for numbers: squared_error, poisson for counts, gamma for amounts above zero, or tweedie for
            amounts that are often zero. Any of them makes the task regression.
        use_label_names: For texts, let the labels' own names serve as examples, where they predict the labels.
        image_text_model: The SigLIP or CLIP model, or its folder, that matches photos with class names during the fit.
    """

    #: A frozen backbone of these settings that another fit has built, so that its weights are fetched once.
    shared_backbone: Backbone | None = None

    def __init__(
        self,
        backbone: nn.Module | None = None,
        head: Head | None = None,
        learning_rate: float | None = None,
        backbone_learning_rate: float | None = None,
        weight_decay: float = 0.0,
        schedule: Literal["cycle", "constant"] = "cycle",
        patience: int | None = None,
        class_weight: Literal["balanced"] | list[float] | None = None,
        class_prior: Literal["uniform"] | list[float] | None = None,
        use_unlabeled: bool = True,
        refit: bool = True,
        metric: str | None = None,
        assess: bool = True,
        preset: Literal["fast", "balanced", "best"] = "balanced",
        time_limit: float | None = None,
        objective: Objective | None = None,
        use_label_names: bool = True,
        image_text_model: str = IMAGE_TEXT_MODEL,
    ) -> None:
        super().__init__()
        check_positive("model.learning_rate", learning_rate)
        check_positive("model.backbone_learning_rate", backbone_learning_rate, zero=True)
        check_positive("model.weight_decay", weight_decay, zero=True)
        check_choice("model.schedule", schedule, ["cycle", "constant"])
        check_count("model.patience", patience)
        check_choice("model.preset", preset, get_args(Preset))
        check_positive("model.time_limit", time_limit)
        if objective is not None:
            check_choice("model.objective", objective, get_args(Objective))
        self.preset, self.time_limit, self.objective = preset, time_limit, objective
        # In a tuple they stay out of a KernelModule's state dict.
        self.parts = backbone, head
        self.refit, self.metric, self.assess = refit, metric, assess
        self.learning_rate, self.backbone_learning_rate = learning_rate, backbone_learning_rate
        self.weight_decay, self.schedule, self.patience = weight_decay, schedule, patience
        # A tensor or an array becomes a list.
        self.class_weight, self.class_prior = describe(class_weight), describe(class_prior)
        self.use_unlabeled, self.use_label_names = use_unlabeled, use_label_names
        self.image_text_model = image_text_model

    def blank_network(self, data: SplitData, backbone: nn.Module | None = None) -> Network:
        """Return the network with its backbone built for ``data``, whose images then come in the backbone's format."""
        data.read_for(self.parts[0], self.objective)
        given = self.parts[0] if backbone is None else backbone
        schema = data.dataset.schema
        if given is not None and not isinstance(given, Backbone):
            given = Custom.of(given, schema.dtype)
        backbone = backbone_for(given, schema.inputs).initialize_for(schema.inputs)
        data.use_format(backbone.image_format, backbone.blocks_for(schema.blocks))
        head = self.parts[1] or self.usual_head(data)
        if (feature := schema.exposure_feature) is not None:
            if not (schema.blocks or type(backbone) is Identity):
                raise InputError("--data.exposure cannot pass through a backbone for the whole table. Leave one out.")
            head = OffsetHead(head, feature)
        return Network(backbone, head, data.dataset.schema)

    def blank_copy(self, data: SplitData, shared: Backbone | None = None) -> Network:
        """Return a blank network of copies of the parts, which stay blank for other fits, or with a ``shared`` one."""
        settings = copy.copy(self)
        settings.parts = self.parts[0] if shared else copy.deepcopy(self.parts[0]), copy.deepcopy(self.parts[1])
        return settings.blank_network(data, shared)

    def usual_head(self, data: SplitData) -> Head:
        """Return the head for a user who names none."""
        schema = data.dataset.schema
        plain_table = schema.has_column_stage and isinstance(self.parts[0], Identity | None)
        # One text or image needs no weights between columns, and the Nyström head learns best from spread labels.
        lone_block = len(schema.blocks) == 1 and not schema.columns and schema.to_task().spreads_labels
        return preset_head(self.preset) if plain_table or (schema.blocks and not lone_block) else default_head()

    def check_preset(self, data: SplitData) -> None:
        """Refuse a preset that would change nothing, because the head is not the one that it stands for."""
        head = describe(self.parts[1] or self.usual_head(data))
        if self.preset != "balanced" and head != describe(preset_head(self.preset)):
            cause = "a head is given too" if self.parts[1] else "this data has another"
            raise InputError(f"model.preset chooses the head for a table, but {cause}. Leave it out.")

    def headline_for(self, task: Task) -> str:
        """Return the metric by which a model is judged."""
        return task.choose_metric(self.metric, balanced=bool(self.class_weight))
