"""A conv net for digits, as Lightning's tutorials write one. lightning_ours.py differs only in its imports.

In an environment of its own: pip install lightning tensorboard scikit-learn
"""

import json
import tempfile
import time

import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchmetrics.classification import MulticlassAccuracy


class Digits(L.LightningDataModule):
    def __init__(self, batch_size: int = 32) -> None:
        super().__init__()
        self.save_hyperparameters()

    def setup(self, stage: str) -> None:
        x, y = load_digits(return_X_y=True)
        images = TensorDataset(torch.tensor(x / 16, dtype=torch.float32).view(-1, 1, 8, 8), torch.tensor(y))
        self.train, self.val, self.test = random_split(
            images, [1097, 300, 400], torch.Generator().manual_seed(0)
        )

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train, self.hparams.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val, self.hparams.batch_size)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(self.test, self.hparams.batch_size)


class Classifier(L.LightningModule):
    def __init__(self, channels: int = 16, lr: float = 0.01) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(
            nn.Conv2d(1, channels, 3, padding=1),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Linear(16 * channels, 10),
        )
        self.val_accuracy = MulticlassAccuracy(10, average="micro")
        self.test_accuracy = MulticlassAccuracy(10, average="micro")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.net(x)

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        loss = cross_entropy(self(batch[0]), batch[1])
        self.log("train_loss", loss, on_step=True, on_epoch=True, prog_bar=True)
        return loss

    def score(self, batch: list[torch.Tensor], part: str, accuracy: MulticlassAccuracy) -> None:
        logits = self(batch[0])
        accuracy(logits, batch[1])
        self.log_dict({f"{part}_loss": cross_entropy(logits, batch[1]), f"{part}_accuracy": accuracy})

    def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        self.score(batch, "val", self.val_accuracy)

    def test_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        self.score(batch, "test", self.test_accuracy)

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val_loss"}}


with tempfile.TemporaryDirectory() as folder:
    L.seed_everything(0)
    model, data = Classifier(), Digits()
    checkpoint = ModelCheckpoint(monitor="val_loss", filename="{epoch}-{val_loss:.4f}", save_last=True)
    trainer = L.Trainer(
        accelerator="cpu",
        devices=1,
        max_epochs=40,
        gradient_clip_val=1.0,
        log_every_n_steps=10,
        logger=[CSVLogger(folder, "csv"), TensorBoardLogger(folder, "events")],
        callbacks=[checkpoint, EarlyStopping("val_loss", patience=4), LearningRateMonitor()],
        enable_progress_bar=False,
    )
    model.configure_optimizers()  # torch imports its compiler with the first optimizer, which isn't timed.
    start = time.process_time()
    trainer.fit(model, datamodule=data)
    seconds = time.process_time() - start
    best = Classifier.load_from_checkpoint(checkpoint.best_model_path)
    figures = {
        "epochs": trainer.current_epoch,
        "best": checkpoint.best_model_path.rpartition("/")[2],
        **trainer.test(best, datamodule=data, verbose=False)[0],
        "sum_of_weights": sum(each.abs().sum().item() for each in best.parameters()),
        "fit_cpu_seconds": round(seconds, 2),
    }
print(json.dumps(figures))
