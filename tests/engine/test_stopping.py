"""Time limits, Ctrl-C, losses that aren't finite, and errors in a user's steps."""

import math
import signal
import threading
import time

import pytest
import torch
from engine.tasks import AtStep, Regression, Scripted, fitted, loader, trainer, weights

from colonnade import Callback, TrainingError


def stopped_in_third_epoch(action, **settings):
    task = Scripted([2, 1, 3])
    run = trainer(max_epochs=99, monitor="score", callbacks=[AtStep(12, action)], **settings)
    run.fit(task, loader(), loader())
    assert run.global_step == 12
    assert torch.equal(weights(task), task.seen[1])
    return run.state


def test_the_time_limit_leaves_the_best_weights(monkeypatch):
    def an_hour_passes(_):
        monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 3600)

    state = stopped_in_third_epoch(an_hour_passes, time_limit=3000)
    assert (state.stopped, state.status) == ("time_limit", "finished")


@pytest.fixture
def default_handlers():
    defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    before = {number: signal.signal(number, handler) for number, handler in defaults.items()}
    yield defaults
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGTERM], [signal.SIGINT, signal.SIGINT]])
def test_a_signal_leaves_the_best_weights(signals, default_handlers):
    state = stopped_in_third_epoch(lambda _: [signal.raise_signal(number) for number in signals])
    assert state.stopped == state.status == "interrupted"
    assert {number: signal.getsignal(number) for number in default_handlers} == default_handlers


def test_ctrl_c_during_validation_starts_no_further_epoch(default_handlers):
    class Press(Callback):
        def on_validation_end(self, trainer, task):
            signal.raise_signal(signal.SIGINT)

    run = trainer(max_epochs=9, callbacks=[Press()])
    run.fit(Regression(), loader(), loader())
    assert (run.global_step, run.state.stopped) == (5, "interrupted")


def test_the_callers_own_signal_handler_stays(default_handlers):
    heard = []
    signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    run = trainer(max_epochs=2, callbacks=[AtStep(2, lambda _: signal.raise_signal(signal.SIGINT))])
    run.fit(Regression(), loader())
    assert (heard, run.state.stopped) == ([True], "completed")


def test_a_fit_runs_outside_the_main_thread():
    run = trainer(max_epochs=1)
    thread = threading.Thread(target=run.fit, args=(Regression(), loader()))
    thread.start()
    thread.join()
    assert run.state.finished


def test_a_diverging_loss_names_the_step_and_the_learning_rate():
    run = trainer(max_epochs=9)
    with pytest.raises(TrainingError, match=r"The loss is (inf|nan) at step \d+\..*rate \(now 1e\+06\)"):
        run.fit(Regression(lambda task: torch.optim.SGD(task.parameters(), 1e6)), loader())
    assert run.state.status == "failed"


def test_a_nan_in_the_data_is_named_and_never_reaches_the_weights():
    batches = list(loader())
    batches[3][0][0, 0] = math.nan
    with pytest.raises(TrainingError, match=r"The loss is nan at step 4\..*NaN or infinity in this batch"):
        fitted(task := Regression(), batches, max_epochs=1)
    assert weights(task).isfinite().all()


def test_weights_that_the_last_step_ruins_are_not_returned():
    class Ruined(Regression):
        def training_step(self, batch, batch_idx):
            return (self(batch[0]) * 0).sqrt().sum()  # 0, with a gradient that isn't finite.

    with pytest.raises(TrainingError, match="weights are not finite at step 1"):
        fitted(Ruined(), loader(), max_steps=1)


@pytest.mark.parametrize("call", ["validate", "test", "predict"])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_exception_leaves_the_modes_and_the_metrics_as_they_were(call, error):
    class Failing(Regression):
        def forward(self, x):
            assert not any(part.training for part in self.modules())
            if len(x) < 5:
                raise error
            return super().forward(x)

    run, task = trainer(), Failing()
    task.net[2].eval()
    modes, metrics = [part.training for part in task.modules()], run.test(task, loader(rows=10))
    with pytest.raises(error):
        getattr(run, call)(task, loader())
    assert run.state.status == ("failed" if error is RuntimeError else "interrupted")
    assert [part.training for part in task.modules()] == modes
    assert run.callback_metrics == metrics == run.test(task, loader(rows=10))
