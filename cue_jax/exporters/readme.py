"""Tells whoever is handed an export what transformers does and does not apply."""

from cue_jax.calibration.state import TEMPERATURE, Calibration
from cue_jax.models.links import SIGMOID, SOFTMAX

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
The calibrator is a temperature, so these lines give the same probabilities in PyTorch,
and abstain on the same unsure rows.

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
if "class_thresholds" in rule:  # Each predicted class has its own.
    by_class = [float("inf") if own is None else own for own in rule["class_thresholds"]]
    threshold = probabilities.new_tensor(by_class)[probabilities.argmax(-1)]
abstain = probabilities.max(-1).values < threshold
```
"""
_TYPED_SEPARATORS = """
They differ on a text that itself holds a separator or padding token, such as `[SEP]`, which cue_jax reads as text.
"""
_GATE = """
**Only cue_jax refuses unfamiliar texts.** PyTorch answers some of those, and the limit on risk was set without them.
For decisions that are the same in both, set rules with `--unfamiliar None`, and export again.
"""
_OF_CHOICES = """
The calibrator is a temperature. In PyTorch, divide the choices' logits by `temperature` from `calibration.json` before
the softmax, and abstain where the top probability is below `threshold` under `abstention`, or always if that is null.
"""
_OF_LABELS = """
The calibrator is a temperature, so these lines give each label the same probability in PyTorch, and the same decision
on a familiar text. A label that is neither `yes` nor `no` is unsure.

```python
import json, pathlib
from transformers import AutoModelForSequenceClassification, AutoTokenizer

calibration = json.loads(pathlib.Path(folder, "calibration.json").read_text("utf-8"))
tokenizer = AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
model = AutoModelForSequenceClassification.from_pretrained(folder)
inputs = tokenizer(texts, padding=True, truncation=True, max_length=calibration["max_length"], return_tensors="pt")
probabilities = (model(**inputs).logits / calibration["temperature"]).sigmoid()

yes, no = probabilities > 0.5, probabilities <= 0.5
if rule := calibration["yes"]:  # A label with no threshold never gets a yes.
    yes &= probabilities >= probabilities.new_tensor([2 if own is None else own for own in rule["thresholds"]])
    yes &= probabilities.argsort(-1, descending=True).argsort(-1) < rule["most"]
if rule := calibration["no"]:
    no &= probabilities < probabilities.new_tensor(rule["thresholds"])
```
"""
_CODE = {SOFTMAX: _TEMPERATURE, SIGMOID: _OF_LABELS}
_OTHER = """
The calibrator is `{method}`, which only cue_jax applies. It can change labels, so transformers may also give other
labels than cue_jax does.

**Do not combine `temperature` and the thresholds from `calibration.json`.** The temperature was fitted for comparison.
Any threshold for abstaining was set on the probabilities of `{method}`, and guarantees nothing about any others.

For a calibration that PyTorch can apply, calibrate again on the labelled rows, and export that:

```sh
cue-jax calibrate --model THIS_FOLDER --data labelled.csv --calibrator temperature --out run
cue-jax export --model run --out exported
```
"""


def readme(calibration: Calibration, splits_differently: bool) -> str:
    if calibration.method != TEMPERATURE:
        return _OPENING + _OTHER.format(method=calibration.method)
    gate, code = _GATE * calibration.has_gate, _CODE[calibration.link]
    if calibration.of_choices:
        return _OPENING + _OF_CHOICES + gate
    if splits_differently:
        return _OPENING + code.replace(", split_special_tokens=True", "") + _TYPED_SEPARATORS + gate
    return _OPENING + code + gate
