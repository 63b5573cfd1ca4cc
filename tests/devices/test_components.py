"""Each built-in part trains, resumes, predicts, is evaluated and exported on a simulated device."""

import copy

import pyarrow as pa
import pytest
from devices.simulated import simulated
from features.types.media.tiny import tiny
from helpers import assert_same, config, every_learner_kept
from learners.llm import small

import colonnade
from colonnade.config.load import resolve
from colonnade.config.trainer import OPTIMIZERS
from colonnade.engine.callbacks import Callback
from colonnade.export import export
from colonnade.features.synthesize import synthesize
from colonnade.learners.neural.layers.pretrained import Pretrained
from colonnade.registry import components
from colonnade.telemetry import import_bitsandbytes

pytestmark = pytest.mark.slow
TABLE = {"n": "number", "c": "category", "b": "binary"}
TINY = {"num_members": 2, "num_fc_layers": 1, "output_size": 16}
CONCAT = {"type": "concat", "num_fc_layers": 1, "output_size": 16}
PRETRAINED = {("auto_transformer", "text"): "bert", ("auto_transformer", "image"): "vit"}


def built_in(kind):
    return [each for each in components(kind) if each.built_in]


def encoders(pretrained):
    """One input for each encoder, of the first type that it reads."""
    inputs = {}
    for each in built_in("encoder"):
        if issubclass(each.cls, Pretrained) == pretrained:
            kind, own = each.feature_types[0], {"type": each.name}
            if pretrained:
                name = PRETRAINED.get((each.name, kind), each.name)
                own |= {"pretrained_model_name_or_path": tiny(name), "trainable": len(inputs) % 2 == 0}
            short = {"audio_file_length_limit_in_s": 0.5} if kind == "audio" else {}
            inputs[f"{each.name} {kind}"] = {"type": kind, "encoder": own, "preprocessing": short}
    return inputs


def outputs(part):
    """One output for each loss or decoder."""
    return {
        f"{each.name} {each.feature_types[0]}": {"type": each.feature_types[0], part: each.name}
        for each in built_in(part)
    }


WORDS = {"words": {"type": "sequence", "encoder": {"type": "rnn", "cell_type": "gru", "reduce_output": None}}}
LARGE = {"c": {"type": "category", "encoder": "embed"}, "t": "text"}
CASES = {
    "encoders": lambda: config(encoders(False), {"y": "binary"}, CONCAT),
    "pretrained": lambda: config(encoders(True), {"y": "binary"}, CONCAT),
    "types": lambda: config(
        {each.name: each.name for each in built_in("feature_type")}, {"y": "number", "z": "category"}, TINY
    ),
    "losses": lambda: config(TABLE | WORDS, outputs("loss"), CONCAT),
    "decoders": lambda: config(TABLE | WORDS, outputs("decoder"), CONCAT),
    "augmentation": lambda: config({"x": {"type": "image", "augmentation": AUGMENTATION}}, TABLE, CONCAT),
    "blend": lambda: (
        config(TABLE, {"y": "number"}, TINY)
        | {"learners": ["network", {"type": "trees", "max_rounds": 3}, "linear"]}
    ),
    "compression": lambda: config(TABLE, {"y": "binary"}, TINY, compression="palette4"),
    **{
        each.name: lambda name=each.name: config(TABLE | WORDS, {"y": "binary"}, {"type": name})
        for each in built_in("combiner")
    },
}
AUGMENTATION = ["random_rotate", "random_blur", "random_contrast", "random_vertical_flip"]

# An export takes seconds, and first copies the model to the CPU, so each kind of copy is tried once.
EXPORTS = {
    ("types", "cuda"): "model.pt2",
    ("blend", "mps"): "model.onnx",
    ("compression", "cuda"): "model.mlpackage",
    ("lora", "cuda"): "merged",
}


class Stop(Callback):
    def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
        assert next(task.parameters()).device.type != "cpu"
        if trainer.global_step == 1:
            raise InterruptedError


def rows_for(whole):
    return pa.Table.from_batches(synthesize(resolve(whole), 30))


def life(whole, data, device, folder, exports):
    """Run a model's whole life on the device, and compare its answers there with the CPU's."""
    whole = copy.deepcopy(whole)
    whole["trainer"] = {"epochs": 2, "batch_size": 32, "steps_per_checkpoint": 1} | whole.get("trainer", {})
    run = {"output_directory": folder / "run", "report": False}
    with simulated(device) as simulation, every_learner_kept():
        model = colonnade.Model(whole, device=device, threads=1, progress=False)
        with pytest.raises(InterruptedError):
            model.train(data, callbacks=[Stop()], **run)
        model.train(data, resume=True, **run)
        model = colonnade.Model.load(folder / "run/model", device=device, threads=1, progress=False)
        simulation.ops.clear()
        answers, scores = model.predict(data), model.evaluate(data)
        assert simulation.ops
        if exports:
            export(model, folder / exports, data)
    on_cpu = colonnade.Model.load(folder / "run/model", device="cpu", threads=1, progress=False)
    assert_same(answers, on_cpu.predict(data))
    assert scores.keys() == on_cpu.evaluate(data).keys()


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("case", CASES)
def test_a_models_life_on_the_device(case, device, tmp_path):
    whole = CASES[case]()
    life(whole, rows_for(whole), device, tmp_path, EXPORTS.get((case, device)))


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_steps_on_the_device(optimizer, device, monkeypatch):
    monkeypatch.setattr("colonnade.learners.neural.encoders.categories.SPARSE_LABELS", 1)
    own = {"optimizer": optimizer, "gradient_clipping": 1, "regularization_lambda": 0.1, "epochs": 1}
    whole = config(LARGE, {"y": "number"}, CONCAT, batch_size=8, gradient_accumulation_steps=2, **own)
    with simulated(device) as simulation:
        colonnade.Model(whole, device=device, threads=1, progress=False).train(rows_for(whole))
    assert any("sparse" in op for op in simulation.ops)


LLMS = {
    "whole": {"trainer": {"type": "finetune"}},
    "lora": {"adapter": {"type": "lora"}, "trainer": {"type": "finetune"}},
    "labels": {"output": {"name": "label", "type": "category"}, "trainer": {"type": "finetune"}},
}


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("case", LLMS)
def test_an_llms_life_on_the_device(case, device, tmp_path):
    import_bitsandbytes()  # Its import would look for the real driver.
    life(small.config(**LLMS[case]), small.rows(12), device, tmp_path, EXPORTS.get((case, device)))
