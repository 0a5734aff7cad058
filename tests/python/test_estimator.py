import pickle

import numpy as np
import pandas
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import cue_jax
from tests.calibration.worlds import marked_texts
from tests.support import FIXTURES

TEXTS, NAMES = marked_texts(150)


@pytest.fixture(scope="module")
def estimator():
    return cue_jax.CalibratedClassifier(cue_jax.load(FIXTURES / "bert"))


def test_it_works_in_clone_cross_validation_and_a_search(estimator):
    assert is_classifier(estimator)
    assert clone(estimator).get_params() == estimator.get_params()
    assert cross_val_score(estimator, pandas.Series(TEXTS), NAMES, cv=3, error_score="raise").min() > 0.9
    search = GridSearchCV(estimator, {"calibrator": ["temperature", "probe"]}, cv=2, error_score="raise")
    assert search.fit(pandas.DataFrame({"text": TEXTS}), NAMES).best_params_ == {"calibrator": "probe"}
    with pytest.raises(NotFittedError):
        estimator.predict(["a"])


@pytest.mark.parametrize(
    ("values", "label_map", "classes"),
    [
        (("negative", "positive"), None, ["NEUTRAL", "negative", "positive"]),
        ((0, 2), None, [0, 1, 2]),
        (("z", "a"), "z=NEGATIVE,a=POSITIVE", ["NEUTRAL", "a", "z"]),
    ],
)
@pytest.mark.smoke
def test_columns_and_predictions_are_in_the_callers_own_labels(estimator, values, label_map, classes):
    labels = [values[name == "POSITIVE"] for name in NAMES]
    fitted = clone(estimator).set_params(reading=cue_jax.ReadOptions(label_map=label_map)).fit(TEXTS, labels)
    fitted = pickle.loads(pickle.dumps(fitted))
    assert fitted.classes_.tolist() == classes
    assert fitted.predict(TEXTS[:20]).tolist() == labels[:20]
    expected = fitted.model_.predict(TEXTS[0])[0].probabilities["POSITIVE"]
    assert fitted.predict_proba(TEXTS[:1])[0, classes.index(values[1])] == expected


def test_every_row_fits_unless_a_guarantee_is_asked_for(estimator):
    def rows(**settings):
        fitted = (
            clone(estimator).set_params(calibrator="temperature", **settings).fit([*TEXTS, ""], [*NAMES, "NEGATIVE"])
        )
        return fitted.model_._predictor.calibration.rows

    assert (rows(), rows(max_risk=0.1)) == ({"fit": 150}, {"fit": 75, "rules": 75})


def test_bad_rows_are_refused_in_its_own_terms(estimator):
    with pytest.raises(cue_jax.InputError, match="`X` has 150 rows, but `y` has 2"):
        clone(estimator).fit(TEXTS, NAMES[:2])
    with pytest.raises(cue_jax.InputError, match="writes the class 'POSITIVE' as 'Positive', 'positive'"):
        clone(estimator).fit(TEXTS[:2], ["positive", "Positive"])
    with pytest.raises(cue_jax.InputError, match="`X`, row 1 has no text"):
        clone(estimator).fit(TEXTS[:9], NAMES[:9]).predict_proba(["a", np.nan])
