"""A saved cosine head, against its encoder as transformers loads it."""

import numpy as np
import pytest
import torch
import transformers

from cue_jax.models import cosine_head
from cue_jax.models.links import SOFTMAX
from cue_jax.models.network import Network
from tests.support import FAMILIES, FIXTURES, open_checkpoint


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_loads_the_encoder_and_gives_the_same_cosines(family, tmp_path):
    names, text = ("bad food", "good room"), "It broke in a week"
    network = cosine_head.at_class_names(Network(open_checkpoint(FIXTURES / family).as_zero_shot(names, SOFTMAX)))
    network.save(tmp_path, names)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    encoder = transformers.AutoModel.from_pretrained(tmp_path).eval()

    def vector(text):
        with torch.no_grad():
            mean = encoder(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).numpy()
        return mean / np.linalg.norm(mean)

    expected = [20 * vector(text) @ vector(name) for name in names]
    np.testing.assert_allclose(network.encode([(text,)])[1].logits[0], expected, atol=1e-3)
