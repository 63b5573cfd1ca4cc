"""Each way in which the hub fails gives one message with the fix, and a cached model needs no hub."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from features.types.media.tiny import tiny
from learners.llm.small import base
from system import stand_in_hub

pytestmark = pytest.mark.slow

KEYS = {"encoder": "pretrained_model_name_or_path", "llm": "base_model", "chronos": "pretrained"}
# The fault, the files that it hits, and what the message says.
FAULTS = {
    "offline": (None, "", "can't be reached, and config.json is not in the cache. Check the connection"),
    "gated": ("gated", "", "It is gated. Accept its terms"),
    "unknown": ("unknown", "", "Check the spelling"),
    "unmirrored": ("unmirrored", "", "No model has that name"),
    "limited": ("limited", "", "rate limit was reached. Wait a few minutes"),
    # The libraries would take this file for one that the model lacks.
    "limited-later": ("limited", "tokenizer_config.json", "rate limit was reached"),
    "broken": ("broken", ".safetensors", "safetensors. Try again later"),
    "cut": ("cut", ".safetensors", "safetensors was cut short"),
}


def write_chronos(folder):
    from chronos.chronos_bolt import ChronosBoltModelForForecasting

    sizes = {"context_length": 16, "prediction_length": 4, "input_patch_size": 4, "input_patch_stride": 4}
    config = transformers.T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    config.chronos_config = sizes | {"quantiles": [0.1, 0.5, 0.9]}
    config.chronos_pipeline_class, config.decoder_start_token_id = "ChronosBoltPipeline", 0
    ChronosBoltModelForForecasting(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("hub")


@pytest.fixture(scope="module")
def server(home):
    sharded = shutil.copytree(base(), home / "llm", ignore=shutil.ignore_patterns("*.safetensors"))
    transformers.AutoModelForCausalLM.from_pretrained(base()).save_pretrained(sharded, max_shard_size="80KB")
    hub = stand_in_hub.Hub(
        {"encoder": tiny("bert"), "llm": sharded, "chronos": write_chronos(home / "chronos")}
    )
    yield hub
    hub.close()


@pytest.fixture
def hub(server):
    server.open()
    server.fault, server.only = None, ""
    return server


@pytest.fixture(scope="module")
def attempt(server, home):
    """Use a model in another process, and return the error's message. HF_ENDPOINT is read at import."""
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))}
    variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.port}", "HF_HOME": str(home), "NO_PROXY": "*"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", stand_in_hub.__file__], env=variables, **pipes) as user:

        def attempt(kind, owner, folder, **keys):
            asked = {"kind": kind, "name": f"{owner}/{kind}", "folder": str(folder)} | keys
            print(json.dumps(asked), file=user.stdin, flush=True)
            message, warned = json.loads(user.stdout.readline())
            assert warned == []
            return message

        yield attempt


def cached(home, owner, kind):
    return home / "hub" / f"models--{owner}--{kind}"


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("case", FAULTS)
def test_a_failure_is_one_message_and_leaves_nothing_half_written(hub, attempt, home, tmp_path, kind, case):
    hub.fault, hub.only, expected = FAULTS[case]
    if case == "offline":
        hub.close()
    message = attempt(kind, case, tmp_path / "run")
    assert f"{KEYS[kind]}: '{case}/{kind}' is not a folder" in message
    assert expected in message and "\n" not in message
    assert not (tmp_path / "run").exists()
    whole = {path.read_bytes() for path in Path(hub.folders[kind]).iterdir()}
    assert all(path.read_bytes() in whole for path in cached(home, case, kind).glob("blobs/*"))
    if case in ("cut", "limited-later"):  # These leave a part of the model in the cache.
        hub.fault = None
        assert attempt(kind, case, tmp_path / "run") is None


@pytest.mark.parametrize("kind", KEYS)
def test_a_cached_model_needs_no_network(hub, attempt, home, tmp_path, kind):
    assert attempt(kind, "cached", tmp_path / "first") is None
    hub.requests.clear()
    assert attempt(kind, "cached", tmp_path / "second") is None
    assert hub.requests == []
    # `hf download` leaves the same files, but no record of those that the model lacks.
    shutil.rmtree(cached(home, "cached", kind) / ".no_exist")
    hub.close()
    assert attempt(kind, "cached", tmp_path / "third") is None


def test_a_mirror_that_does_not_say_what_it_lacks_is_asked_for_each_file_once(hub, attempt, tmp_path):
    hub.fault = "mirror"
    hub.requests.clear()
    assert attempt("encoder", "mirror", tmp_path) is None
    assert sum(path.endswith("/merges.txt") for path in hub.requests) == 1


def test_a_retrieval_model_comes_the_same_way(hub, attempt, tmp_path):
    retrieval = {"type": "semantic", "k": 1, "model_name": "search/encoder"}
    prompt = {"task": "Answer.", "retrieval": retrieval}
    assert attempt("llm", "any", tmp_path / "first", prompt=prompt) is None
    hub.fault, hub.only, retrieval["model_name"] = "limited", "1_Pooling/config.json", "other/encoder"
    message = attempt("llm", "any", tmp_path / "second", prompt=prompt)
    assert "retrieval.model_name: 'other/encoder'" in message and "rate limit" in message


def test_an_unknown_revision_and_a_gated_adapter_are_named(hub, attempt, tmp_path):
    assert "It has no revision 'v9'" in attempt("llm", "any", tmp_path, base_model_revision="v9")
    hub.fault, hub.only = "gated", "adapter_config.json"
    message = attempt("llm", "any", tmp_path, adapter={"type": "lora", "pretrained_adapter_weights": "a/llm"})
    assert "pretrained_adapter_weights: 'a/llm'" in message and "It is gated" in message


def test_a_cache_that_cannot_be_written_is_named(hub, attempt, home, tmp_path):
    cached(home, "blocked", "chronos").mkdir(parents=True)
    (cached(home, "blocked", "chronos") / "blobs").touch()
    assert "set HF_HOME to another folder" in attempt("chronos", "blocked", tmp_path)
