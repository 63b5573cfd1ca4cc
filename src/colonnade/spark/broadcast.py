"""A model is sent to each executor once, and loaded once in each of its Python workers."""

import hashlib
import threading
import weakref
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark import SparkFiles
from pyspark.sql import SparkSession

from colonnade.spark.versions import is_connect
from colonnade.system import shipping
from colonnade.system.temporary import temporary_folder

KEPT = 2  # Models in a Python worker's memory. A CrossValidator goes through many.
_loaded: OrderedDict[str, Any] = OrderedDict()
_lock = threading.Lock()


@dataclass(frozen=True)
class BroadcastModel:
    """A handle to a model that was sent to the executors. It is small enough to go with every task."""

    name: str
    broadcast: Any  # None under Connect, which has only files.

    def open(self) -> Any:
        """On an executor, return the model. It is loaded only if this Python worker doesn't hold it yet."""
        if self.name not in _loaded:
            sent = self.broadcast.value if self.broadcast else Path(SparkFiles.get(self.name)).read_bytes()
            _loaded[self.name] = shipping.unpack(sent)
            while len(_loaded) > KEPT:
                _loaded.popitem(last=False)
        _loaded.move_to_end(self.name)
        return _loaded[self.name]


class Sender:
    """Holds a model on the driver, and broadcasts it at most once in each Spark session."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.sent: weakref.WeakKeyDictionary[Any, BroadcastModel] = weakref.WeakKeyDictionary()

    def broadcast_model(self, spark: SparkSession) -> BroadcastModel:
        """Return the model's handle in this session, and send the model first if that is still to do."""
        with _lock:
            if spark not in self.sent:
                self.sent[spark] = _send(spark, shipping.pack(self.value, same_host=False))
            return self.sent[spark]

    def __reduce__(self) -> tuple[Any, ...]:
        return Sender, (self.value,)


def _send(spark: SparkSession, data: bytes) -> BroadcastModel:
    name = f"colonnade-{hashlib.sha256(data).hexdigest()[:32]}"
    if not is_connect(spark):
        return BroadcastModel(name, spark.sparkContext.broadcast(data))
    with temporary_folder() as folder:
        Path(folder, name).write_bytes(data)
        spark.addArtifacts(str(Path(folder, name)), file=True)
    return BroadcastModel(name, None)
