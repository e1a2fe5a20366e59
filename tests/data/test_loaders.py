import random

import pytest
import torch
from torch.utils import data as td

from nystrom.core.loaders import split_batch
from nystrom.core.messages import NystromWarning
from nystrom.data import Schema, read_loaders
from tests.data.checks import everything, refused

X, Y = torch.arange(22.0).reshape(11, 2), torch.arange(11) % 3
PAIRS = td.TensorDataset(X, Y)


class Stream(td.IterableDataset):
    def __iter__(self):
        return (PAIRS[index] for index in random.sample(range(11), 11))


class Resampler(td.Sampler):
    def __iter__(self):
        while True:
            yield random.randrange(11)


class Doubling(td.DataLoader):
    def __iter__(self):
        return ((2 * x, y) for x, y in super().__iter__())


def train_split(loader, **options):
    split = read_loaders({"train": loader}, **options).splits["train"]
    return everything(split.rows), split.targets


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4, "shuffle": True, "drop_last": True},
        {"batch_size": 4, "sampler": td.DistributedSampler(PAIRS, 2, 1)},
        {"batch_size": 4, "sampler": td.WeightedRandomSampler([1.0] * 11, 5)},
        {"batch_size": 4, "sampler": td.RandomSampler(PAIRS, num_samples=3)},
        {"batch_size": 4, "sampler": Resampler()},
        {"batch_sampler": [[10, 9, 8, 7, 6, 5], [0, 1, 2, 3, 4]]},
        {"batch_size": None, "sampler": td.BatchSampler(td.RandomSampler(PAIRS), 4, drop_last=True)},
    ],
)
def test_every_row_is_read_once_and_in_order(options):
    x, y = train_split(td.DataLoader(PAIRS, **options))
    assert torch.equal(x, X)
    assert torch.equal(y, Y)


@pytest.mark.parametrize(
    "sampler",
    [td.SubsetRandomSampler([7, 2, 3]), [7, 2, 3, 3], td.WeightedRandomSampler([0, 0, 1, 1, 0, 0, 0, 1, 0, 0, 0], 2)],
)
def test_rows_that_a_sampler_keeps_for_another_split_are_not_read(sampler):
    assert torch.equal(train_split(td.DataLoader(PAIRS, 2, sampler=sampler, drop_last=True))[0], X[[2, 3, 7]])


def test_a_shuffled_stream_is_read_whole_and_alike_each_time():
    state = random.getstate()
    first = train_split(td.DataLoader(Stream(), 4, drop_last=True, num_workers=2))[0]
    assert random.getstate() == state
    random.random()
    assert torch.equal(first, train_split(td.DataLoader(Stream(), 4))[0])
    assert torch.equal(first.sort(0).values, X)


def test_a_subclass_and_prepare_are_applied():
    assert torch.equal(
        train_split(Doubling(PAIRS, 4, shuffle=True), prepare=lambda batch: (batch[0][:, :1], batch[1]))[0],
        2 * X[:, :1],
    )


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", [(), (3,), (1, 4, 4)])
def test_inputs_stay_as_they_are_also_for_a_stored_schema(dtype, shape):
    x = (torch.rand(11, *shape, dtype=torch.float64) * 200).to(dtype)
    dataset = read_loaders({"train": [(x, Y)]})
    stored = Schema.from_dict(dataset.schema.to_dict())
    array = (x.float() if dtype == torch.bfloat16 else x).numpy()
    for read in (everything(dataset.splits["train"].rows), stored.preprocess(x), stored.preprocess(array)):
        torch.testing.assert_close(read, x, rtol=0, atol=0)


def test_a_class_without_training_rows_keeps_its_index():
    with pytest.warns(NystromWarning, match="class 1, 3, 5"):
        dataset = read_loaders({"train": [(X, 2 * Y)], "val": [(X[:1], torch.tensor([5]))]})
    assert dataset.schema.classes == [0, 1, 2, 3, 4, 5]
    assert torch.equal(dataset.splits["train"].targets, 2 * Y)


@pytest.mark.parametrize(
    ("targets", "task", "found", "expected"),
    [
        (Y.double(), None, "regression", Y[:, None].float()),
        (Y, "regression", "regression", Y[:, None].float()),
        (Y[:, None].float(), "classification", "classification", Y),
        (Y > 0, None, "classification", (Y > 0).long()),
        (X > 4, None, "multilabel", (X > 4) * 2.0 - 1),
    ],
)
def test_the_dtype_of_the_targets_decides_the_task(targets, task, found, expected):
    dataset = read_loaders({"train": [(X, targets)]}, task=task)
    assert dataset.schema.task == found
    torch.testing.assert_close(dataset.splits["train"].targets, expected)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"x": X, "y": Y}, "dict with the keys 'x', 'y'"),
        (X, "single Tensor"),
        ([X, Y, Y], "list of length 3"),
        ((("a", "b"), Y[:2]), "types 'tuple', 'Tensor'"),
        ((X, Y[:5]), r"\(11, 2\) and targets of \(5,\)"),
    ],
)
def test_a_batch_of_another_form_is_refused(batch, message):
    with refused(rf"{message}.*\(inputs, targets\)"):
        split_batch(batch)


@pytest.mark.parametrize(
    ("loaders", "message"),
    [
        ({"train": []}, "no batch"),
        ({"val": [(X, Y)]}, "none for 'train'"),
        ({"train": [(X, Y), (X[:, :1], Y)]}, "Pad or resize"),
        ({"train": [(X, Y)], "val": [(X[:, :1], Y)]}, "val loader has 1 values a row"),
        ({"train": [(X, Y - 1)]}, "target is -1"),
        ({"train": [(X, Y * 0)]}, "two or more"),
        ({"train": [(X, Y * 10**6)]}, "float targets"),
        ({"train": [(X, Y / 0)]}, "NaN or infinite"),
        ({"train": [(X / 0, Y)]}, "NaN in row 0"),
    ],
)
def test_bad_loaders_are_refused(loaders, message):
    with refused(message):
        read_loaders(loaders)
