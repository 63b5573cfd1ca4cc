"""The check that only a learner needs."""

from colonnade.model import Model
from colonnade.testing.trial import Trial


def check_learner(trial: Trial) -> None:
    """Check that the learner's answers follow the rows, and that one seed gives one model."""
    again = Model(trial.model.fitted.requested, device="cpu", workers=1, threads=1, progress=False)
    with trial.doing("training a second time"):
        again.train(trial.table)
        first, second = (each.predict(trial.table, logits=True) for each in (trial.model, again))
    names = [f"{output.name}_logits" for output in again.fitted.layout.outputs]
    for name in names:
        problem = "learns something else from the same rows and seed. Seed what it draws at random."
        trial.expect_same(first[name].to_pylist(), second[name].to_pylist(), problem)
    if all(len(set(map(str, first[name].to_pylist()))) == 1 for name in names):
        raise trial.fail("gives every row the same answer, so it has learned nothing from the inputs.")
