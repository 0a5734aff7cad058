"""Whether an encoder's tokenizer shows that it cannot read some texts' language."""

from collections.abc import Sequence

from cue_jax.models.inputs import Texts
from cue_jax.models.loading.hub import MULTILINGUAL_ENCODER
from cue_jax.models.network import Network
from cue_jax.notices import warn
from cue_jax.spelling import flag

# It cannot if it does not know this share of the tokens, or spells the words letter by letter.
_MANY_UNKNOWN = 0.05
_FEW_CHARACTERS_A_TOKEN = 1.8
_MULTILINGUAL_VOCABULARY = 100_000
_TEXTS_TO_CHECK = 2000


def warn_of_unknown_language(network: Network, name: str, texts: Sequence[Texts], source: str) -> None:
    sample = texts[:: max(len(texts) // _TEXTS_TO_CHECK, 1)]
    tokens = [span for span in network.tokenizer.spans(sample) if span.field >= 0]
    unknown = sum(not token.known for token in tokens) / max(len(tokens), 1)
    characters = sum(token.end - token.start for token in tokens) / max(len(tokens), 1)
    is_multilingual = network.checkpoint.architecture.vocabulary >= _MULTILINGUAL_VOCABULARY
    if unknown >= _MANY_UNKNOWN:
        cause = f"does not know {unknown:.0%} of the tokens in {source}"
    elif characters < _FEW_CHARACTERS_A_TOKEN and not is_multilingual:
        cause = f"has to spell most words of {source} letter by letter"
    else:
        return
    warn(
        f"{name} {cause}, so it may not know their language. Try a multilingual encoder, as with "
        f"{flag('--model', MULTILINGUAL_ENCODER)}.",
        kind="unknown_tokens",
        share=unknown,
    )
