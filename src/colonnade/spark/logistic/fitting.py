"""One worker's part in a fit, on Spark or locally."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa
from torch import Tensor

from colonnade.engine.distributed.workers import check_workers, together
from colonnade.engine.runtime import Runtime
from colonnade.errors import ConfigError, quote
from colonnade.predict.predictor import Compute
from colonnade.spark.logistic import lbfgs
from colonnade.spark.logistic.examples import read_examples
from colonnade.spark.logistic.objective import LogisticObjective
from colonnade.spark.logistic.options import Options
from colonnade.spark.logistic.scaling import standardize, unscaled
from colonnade.spark.logistic.scoring import Coefficients
from colonnade.system.group import Group


@dataclass
class Fitted:
    """The result of a fit: the coefficients, how the solver ended, and warnings for the user."""

    linear: Coefficients
    iterations: int
    converged: bool
    notices: list[str]


def fit(options: Options, batches: Iterable[pa.RecordBatch], runtime: Runtime) -> Fitted:
    """Fit on this worker's batches, together with the other workers. Only rank 0's result counts."""
    with runtime.session():
        examples = read_examples(batches, options.names, runtime)
        scaling = (
            unscaled(examples) if options.like_connect else standardize(examples, options, runtime.group)
        )
        objective = LogisticObjective(examples, scaling, options, runtime.group)
        if options.solver == "sgd":
            from colonnade.spark.logistic import sgd  # A fresh worker loads the Trainer only if it is used.

            point, iterations, converged = sgd.solve(objective, runtime)
        else:
            point, iterations, converged = lbfgs.solve(objective)
    return Fitted(_coefficients(point, objective), iterations, converged, _notices(objective))


def fit_in_task(options: Options, batches: Iterable[pa.RecordBatch], compute: Compute) -> Fitted:
    """Do as `fit` does, with the settings that a Spark task is given."""
    return fit(options, batches, Runtime.choose(compute.device, compute.threads).within(compute.group))


def _coefficients(point: Tensor, objective: LogisticObjective) -> Coefficients:
    options, scaling = objective.options, objective.scaling
    weight, bias = point[:, :-1] * scaling.factors, point[:, -1] - point[:, :-1] @ scaling.center
    if len(point) > 1:  # Adding the same to every class changes nothing, so MLlib reports those of mean 0.
        weight, bias = weight if options.l1 or options.l2 else weight - weight.mean(0), bias - bias.mean()
    return Coefficients((weight + 0.0).contiguous().cpu().numpy(), bias.cpu().numpy())


def _notices(objective: LogisticObjective) -> list[str]:
    names, scaling, notices = objective.options.names, objective.scaling, []
    if absent := (objective.examples.priors == 0).nonzero().flatten().tolist():
        notices.append(
            f"The column {quote(names.label)} has no rows of the classes {quote(absent)}. Classes are "
            "numbered from 0, so the model has those too."
        )
    constant = ((scaling.factors == 0) & (scaling.means != 0)).nonzero().flatten().tolist()
    if constant and not objective.options.intercept:
        notices.append(
            f"The column {quote(names.features)} is constant at the indices {quote(constant)}, which get the "
            "coefficient 0. For an intercept, set fitIntercept."
        )
    return notices


@dataclass
class _Share:
    options: Options
    rows: pa.RecordBatch
    runtime: Runtime

    def __call__(self, group: Group) -> Fitted:
        runtime = self.runtime.within(group)
        runtime = replace(runtime, threads=runtime.cores) if group.size > 1 else runtime
        start, stop = (len(self.rows) * rank // group.size for rank in (group.rank, group.rank + 1))
        return group.publish(fit(self.options, [self.rows.slice(start, stop - start)], runtime))


def fit_locally(options: Options, rows: pa.RecordBatch, workers: int, use_gpu: bool) -> Fitted:
    """Fit without Spark, with the rows divided among `workers` processes on this machine."""
    try:
        runtime = Runtime.choose("cuda" if use_gpu else "cpu")
    except ConfigError as error:
        raise ConfigError("useGpu is set, but this machine has no CUDA device. Unset it.") from error
    check_workers(workers, runtime.device)
    return together(workers, runtime.device, _Share(options, rows, runtime))
