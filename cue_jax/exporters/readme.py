"""Tells whoever is handed an export what transformers does and does not apply."""

from cue_jax.calibration.state import TEMPERATURE, Calibration

_OPENING = """\
# A calibrated classifier

cue_jax loads this folder with its calibration. Here `folder` is its path, and `texts` is a list of strings.

```python
import cue_jax

predictions = cue_jax.load(folder).predict(texts)
```

**transformers does not apply the calibration.** `from_pretrained` and `pipeline` give the classifier's own,
uncalibrated scores, and never abstain.
"""
_TEMPERATURE = """
The calibrator is a temperature, so these lines give the same probabilities and decisions in PyTorch.

```python
import json, pathlib
from transformers import AutoModelForSequenceClassification, AutoTokenizer

calibration = json.loads(pathlib.Path(folder, "calibration.json").read_text("utf-8"))
tokenizer = AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
model = AutoModelForSequenceClassification.from_pretrained(folder)
inputs = tokenizer(texts, padding=True, truncation=True, max_length=calibration["max_length"], return_tensors="pt")
probabilities = (model(**inputs).logits / calibration["temperature"]).softmax(-1)

rule = calibration["abstention"] or {"threshold": 0}  # With no rule, every row is answered.
threshold = float("inf") if rule["threshold"] is None else rule["threshold"]  # With no threshold, none is.
abstain = probabilities.max(-1).values < threshold
```
"""
_TYPED_SEPARATORS = """
They differ on a text that itself holds a separator or padding token, such as `[SEP]`, which cue_jax reads as text.
"""
_OF_CHOICES = """
The calibrator is a temperature. In PyTorch, divide the choices' logits by `temperature` from `calibration.json` before
the softmax, and abstain where the top probability is below `threshold` under `abstention`, or always if that is null.
"""
_OTHER = """
The calibrator is `{method}`, which only cue_jax applies. It can change labels, so transformers may also give other
labels than cue_jax does.

**Do not combine `temperature` and `abstention` from `calibration.json`.** The temperature was fitted for comparison.
Any threshold for abstaining was set on the probabilities of `{method}`, and guarantees nothing about any others.

For a calibration that PyTorch can apply, calibrate again on the labelled rows, and export that:

```sh
cue-jax calibrate --model THIS_FOLDER --data labelled.csv --calibrator temperature --out run
cue-jax export --model run --out exported
```
"""


def readme(calibration: Calibration, has_own_special_tokens: bool) -> str:
    if calibration.method != TEMPERATURE:
        return _OPENING + _OTHER.format(method=calibration.method)
    if (calibration.texts_per_row or 1) > 2:
        return _OPENING + _OF_CHOICES
    if has_own_special_tokens:
        return _OPENING + _TEMPERATURE.replace(", split_special_tokens=True", "") + _TYPED_SEPARATORS
    return _OPENING + _TEMPERATURE
