from nystrom.estimators import TableClassifier
from tests.texts.conftest import sentences


def test_a_table_classifier_reads_a_column_of_free_text(encoder):
    train, new = sentences(60), sentences(30, seed=1)
    settings = {"model.backbone.name": str(encoder)}
    estimator = TableClassifier(config=["backbone/text", "head/prototypes"], settings=settings, assess=False)
    assert estimator.fit(train[["text"]], train.label).score(new[["text"]], new.label) > 0.8
