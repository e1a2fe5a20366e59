import pytest

import nystrom
from nystrom.backbones import Text
from nystrom.core.errors import InputError
from nystrom.core.messages import NystromWarning
from tests.browser import check_layout, show
from tests.texts.conftest import TOPICS, sentences

QUICK = {"config": "head/prototypes", "kinds": {"text": "text"}}


@pytest.mark.filterwarnings("ignore:.*unknown tokens")
def test_one_word_is_a_text_and_a_data_files_name_is_not(project, encoder):
    model = nystrom.fit(sentences(30), backbone=Text(str(encoder)), **QUICK)
    for word in ("bread", "and/or", "shop.com"):
        assert model.predict(word, explain=True).equals(model.predict([word], explain=1))
    with pytest.raises(InputError, match=r"absent\.csv does not exist"):
        model.predict("absent.csv")


@pytest.mark.filterwarnings("ignore:.*are cut to")
def test_a_report_shows_texts_and_knows_those_of_training(project, encoder, page):
    rows = sentences(60)
    model = nystrom.fit(rows[:30], backbone=Text(str(encoder)), **QUICK)
    rows.loc[59] = "<b>bread " + "soup apple rice bread " * 3 + "x" * 150, "money"
    rows[20:].to_csv("later.csv", index=False)
    with pytest.warns(NystromWarning, match="at least 10 of these 40 rows"):
        show(page, model.report("later.csv"))
    assert "row\xa041" in page.inner_text("#errors figure:has-text('<b>bread')")
    check_layout(page)


def test_a_report_on_a_model_of_class_names(project, encoder):
    with pytest.warns(NystromWarning):
        model = nystrom.fit(sentences(30)[["text"]], backbone=Text(str(encoder)), class_names=TOPICS)
    rows = sentences(30, seed=1).query("label == 'sport' or index < 9")
    text = model.report(rows).read_text()
    assert "class names alone" in text and "Always answering “sport”" in text
