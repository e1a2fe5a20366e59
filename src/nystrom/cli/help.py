"""The short help of ``fit``. It is plain text, since the full list of settings takes seconds to import."""

FIT_HELP = """\
usage: nystrom fit --data.path PATH [OPTIONS]

Train a model on a table, on texts or on photos, and estimate how good it is.

examples:
  nystrom fit --data.path customers.csv --data.target churned
  nystrom fit --data.path photos
  nystrom fit --data.path tickets.csv --data.class_names '[billing, refund]'

data:
  --data.path PATH           A CSV, xlsx, Parquet or JSON Lines table, an .npz file, a folder
                             of class folders, or a folder of train, val, test and unlabeled.
  --data.target COLUMN       What to predict. Left out, the column called label, target,
                             class or y.
  --data.task TASK           classification, regression or multilabel. Left out, it follows
                             from the target.
  --data.class_names LIST    The classes of texts or photos, which then need no labels.
  --data.labels FILE         A table of id and label, as the sheet of `nystrom suggest` saves.

a table's columns:
  --data.id COLUMN           Names each row in predictions and reports. It is no input.
  --data.drop LIST           Columns to leave out, such as '[notes, email]'.
  --data.kinds MAPPING       What columns are, such as '{zip: category}'. The kinds are
                             number, category, date, text and image.
  --data.time COLUMN         Validate on the latest rows, to predict the future.
  --data.split_by COLUMN     Validate on other customers, patients or sites.
  --data.weight COLUMN       How much each row counts.
  --data.exposure COLUMN     What counts are proportional to, such as years insured.

model:
  --model.preset NAME        For a table: fast, balanced (the default) or best.
  --model.time_limit SECONDS End with the best model so far.
  --model.metric NAME        What the model is judged by, such as auc, macro_f1 or mae.
  --model.objective NAME     For numbers: squared_error, poisson, gamma or tweedie.
  --model.class_weight balanced
                             Make rare classes count as much as common ones.
  -c, --config NAME          A YAML file of settings, or a shipped one such as backbone/text
                             or head/nystrom. Repeat it to stack several.

run:
  --ckpt_path CHECKPOINT     Resume a fit: a file, a run id or latest.
  --results FILE             Also write the run id, the checkpoint and the metrics as JSON.
  --seed_everything N        The seed, which is 0 unless given.
  --trainer.devices N        Train on several processes or GPUs.
  --trainer.max_epochs N     Left out, the fit chooses its own length.
  --allow_import PACKAGE     Let a config name classes of your own package.

other settings:
  few labels    --data.shots, --data.rest_unlabeled, --data.shots_validation,
                --model.class_prior, --model.use_unlabeled, --model.use_label_names,
                --model.image_text_model
  validation    --data.val_fraction, --data.seed, --model.assess, --model.refit
  parts         --model.backbone, --model.head, --data.groups, --data.name, --data.root
  epochs        --model.learning_rate, --model.backbone_learning_rate, --model.weight_decay,
                --model.schedule, --model.patience, --data.batch_size, --data.augment,
                --data.flip, --data.num_workers
  as YAML       --data, --model, --trainer

more:
  -h, --help                 Show this help.
  --help_all                 Describe every setting, also those of the Trainer.
  --print_config             Print the settings that a command would use."""
