"""One job on N barrier tasks, which form the same group as local workers do."""

import gc
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import pyarrow as pa
from pyspark import BarrierTaskContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from colonnade.engine.distributed.joining import STARTING, joined, listener, local_store, network_store
from colonnade.engine.distributed.ranks import PeerLostError, Ranks
from colonnade.engine.runtime import pick_device
from colonnade.errors import DataError, WorkerError
from colonnade.predict.predictor import Compute
from colonnade.spark import pieces
from colonnade.spark.columns import NAME
from colonnade.spark.scoring import task_compute
from colonnade.spark.slots import check_slots, is_local, without_adaptive_execution
from colonnade.spark.versions import is_connect
from colonnade.system import shipping
from colonnade.system.group import SOLO, Group
from colonnade.system.temporary import temporary_folder

T = TypeVar("T")
Job = Callable[[Iterator[pa.RecordBatch], Compute], T]

RESULT = "result"  # The name of rank 0's reply. The others are errors.
REPLY = pa.schema([("name", pa.string()), ("start", pa.int64()), ("content", pa.binary())])


def run_barrier(frame: DataFrame, workers: int, job: Job[T], use_gpu: bool = False) -> T:
    """Run the job on each of the frame's `workers` partitions, and give rank 0's result or any rank's error.

    The frame must come straight from a `repartition`, or from a cache of one.
    """
    spark = frame.sparkSession
    packed = shipping.pack(job, same_host=False)
    check_slots(spark, workers)
    shares_disk = workers > 1 and is_local(spark) and not is_connect(spark)
    try:
        with (
            temporary_folder() if shares_disk else nullcontext() as meeting,
            without_adaptive_execution(spark),
        ):
            task = partial(_task, packed, use_gpu, meeting)
            # The replies stay on the executors, since one job may not be allowed to bring a whole model.
            # Unlike a cache or a shuffle, a checkpoint never has Spark run the training again.
            replies = pieces.fetch(frame.mapInArrow(task, pieces.SCHEMA, barrier=True).localCheckpoint())
    except Exception as error:
        if "arrier" not in str(error) or not _is_from_spark(error):
            raise
        raise WorkerError(f"Spark ended the training workers: {_reason(error)}") from error
    if not replies:  # Spark starts no task where it can tell from the query alone.
        raise DataError(f"There are no rows in {NAME}. Check the filters and joins that made it.")
    if errors := [pickle.loads(reply) for name, reply in sorted(replies.items()) if name != RESULT]:
        raise min(errors, key=lambda error: isinstance(error, PeerLostError))
    return pickle.loads(replies[RESULT])


def _is_from_spark(error: Exception) -> bool:
    return isinstance(error, PySparkException) or type(error).__name__ == "Py4JJavaError"


def _reason(error: Exception) -> str:
    """Return the first lines of Spark's message, without Java's stack."""
    return " ".join([line.strip() for line in str(error).splitlines() if not line.startswith("\t")][:4])


def _task(
    packed: bytes, use_gpu: bool, meeting: Path | None, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Run one barrier task, and yield its pickled result or error in pieces.

    An error goes back as a row, so that the driver raises it as it is, and Spark retries nothing.
    """
    context = BarrierTaskContext.get()
    rank = context.partitionId()
    try:
        name, reply = RESULT, _run(context, packed, use_gpu, meeting, batches)
    except Exception as error:
        name, reply = f"error {rank:06}", shipping.portable(error, rank)
    if name != RESULT:
        gc.collect()  # A traceback may hold the group's connections, on which other ranks wait.
    for piece in pieces.cut({name: reply}):
        yield pa.record_batch([[cell] for cell in piece], schema=REPLY)
    for _ in batches:  # Spark reuses only a Python worker that has read all its input.
        pass


def _run(
    context: Any, packed: bytes, use_gpu: bool, meeting: Path | None, batches: Iterator[pa.RecordBatch]
) -> bytes:
    hosts = [task.address.rpartition(":")[0].strip("[]") for task in context.getTaskInfos()]
    rank, size = context.partitionId(), len(hosts)
    group = Ranks(rank, size, hosts[:rank].count(hosts[rank]), hosts.count(hosts[rank])) if size > 1 else SOLO
    host = "127.0.0.1" if group.local_size == size else hosts[0]
    with ExitStack() as stack:
        # Tasks that share the driver's disk meet there, since Spark's `allGather` takes a second to answer.
        # Spark never retries a barrier stage that gives a result, so the file is used once.
        store = local_store(meeting / "store", size) if meeting else None
        exchange = context.allGather if store is None else partial(_exchange, store, group)
        try:
            job, compute = shipping.unpack(packed), task_compute(context, use_gpu, group.local_rank)
            serves = group.leads and size > 1 and store is None
            listening = stack.enter_context(listener(host)) if serves else None
        except Exception:
            if size > 1:
                exchange("")
            raise
        if size > 1:
            ports = exchange(str(listening.getsockname()[1]) if listening else "ready")
            if not all(ports):
                raise PeerLostError("Another worker couldn't start.")
            if store is None:
                store = network_store(host, int(ports[0]), size, listening)
            stack.enter_context(joined(group, store, pick_device(compute.device)))
        result = job(batches, compute.within(group))
        group.gather(None)
    return cloudpickle.dumps(result) if group.leads else b""


def _exchange(store: Any, group: Group, message: str) -> list[str]:
    """Return every rank's message, as Spark's `allGather` does, but through the store."""
    keys = [f"message {rank}" for rank in range(group.size)]
    store.set(keys[group.rank], message)
    store.wait(keys, STARTING)
    return [store.get(key).decode() for key in keys]
