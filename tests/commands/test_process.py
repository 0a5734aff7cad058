"""What the command line sets up for its process."""

from tests.support import FIXTURES, finish, start_command


def test_a_second_run_reuses_the_code_in_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")

    def compiled_after(text):
        home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        finish(start_command("predict", "--model", FIXTURES / "bert", "--text", text, env=home))
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("**/cue_jax/xla/jit_encode-*-cache")}

    first = compiled_after("It broke")
    assert len(first) == 1
    assert compiled_after("A longer text, which fits the same shape") == first
