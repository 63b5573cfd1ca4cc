"""Callbacks that record a run for TensorBoard or MLflow. Each needs the extra of its name."""

from colonnade.tracking.event_files import TensorBoard
from colonnade.tracking.mlflow_runs import MLflow

__all__ = ["MLflow", "TensorBoard"]
