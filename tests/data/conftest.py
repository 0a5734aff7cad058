import pytest

from cue_jax.spelling import with_flags


@pytest.fixture(autouse=True)
def _messages_as_on_the_command_line():
    with with_flags():
        yield
