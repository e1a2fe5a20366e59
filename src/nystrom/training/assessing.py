"""Giving a fitted network its evidence, from the splits of a DataModule."""

from dataclasses import replace

from nystrom.model.assessment import Labelled, Scored, keep_sample, keep_scores, score_held_out, with_features_of
from nystrom.model.network import Network
from nystrom.training.datamodule import DataModule
from nystrom.training.feed import Feed


def assess(network: Network, data: DataModule, feed: Feed, by_folds: Scored | None = None) -> Scored | None:
    """Fill the evidence from the rows that folds held out, or else from the validation rows, and return those."""
    train = _labelled(data, feed, "train")
    if by_folds is None:
        held = held_out_rows(network, data, feed, "val") if "val" in feed.inputs else None
        if held is None:
            keep_sample(network, train)
    else:
        if "val" in feed.inputs:
            inputs = train.inputs.joined(feed.inputs["val"])
            train = Labelled(inputs, feed.encoder.encode(inputs), [*train.ids, *data.rows("val").ids])
        keep_sample(network, train)
        held = with_features_of(by_folds, train)
    keep_scores(network, train, held, independent=by_folds is None and data.rows_are_independent)
    return held


def held_out_rows(network: Network, data: DataModule, feed: Feed, split: str) -> Scored:
    """Give the network its sample of training rows, and score a split that it was not fitted to."""
    keep_sample(network, _labelled(data, feed, "train"))
    return score_held_out(network, _labelled(data, feed, split), shares_source=data.shares_training_source(split))


def _labelled(data: DataModule, feed: Feed, split: str) -> Labelled:
    inputs = replace(feed.inputs[split], unlabeled=feed.inputs[split].unlabeled[:0])
    return Labelled(inputs, feed.encoder.encode(inputs), data.rows(split).ids)
