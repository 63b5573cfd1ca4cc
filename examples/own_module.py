"""Train your own torch module with Colonnade's Trainer: a small conv net that reads digits.

    python examples/own_module.py [predictions.parquet]

The data is the copy of UCI's "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak)
that comes with scikit-learn, so this needs `pip install scikit-learn` and downloads nothing.
"""

import sys
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import Subset, TensorDataset, random_split

import colonnade


class Digits(colonnade.Task):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),  # [batch, 16, 8, 8]
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),  # [batch, 32, 4, 4]
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(32 * 4 * 4, 10),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        images, labels, _ = batch
        return cross_entropy(self(images), labels)

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        images, labels, _ = batch
        self.log("val_loss", cross_entropy(self(images), labels))

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        images, labels, rows = batch
        probabilities = self(images).softmax(1)
        predicted = probabilities.argmax(1)
        self.log("accuracy", (predicted == labels).float().mean())
        self.write_prediction_dict(
            {"row": rows, "label": labels, "predicted": predicted, "probabilities": probabilities}
        )

    def configure_optimizers(self) -> dict[str, Any]:
        optimizer = torch.optim.AdamW(self.parameters())
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cycle, "interval": "step"}}


def splits() -> list[Subset[Any]]:
    """Rows for training, validation and the test. Each is an image, its label and its row number."""
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    rows = TensorDataset(images, torch.tensor(digits.target), torch.arange(len(images)))
    return random_split(rows, [0.7, 0.1, 0.2])


def main(predictions: str = "digits_predictions.parquet") -> None:
    torch.manual_seed(0)
    training, validation, test = splits()
    trainer = colonnade.Trainer(max_epochs=15, batch_size=64, monitor="val_loss", threads=1)
    trainer.fit(Digits(), training, validation)
    results = trainer.test(data=test, predictions=predictions)
    print(f"Accuracy on {len(test)} held-out digits: {results['accuracy']:.1%}")
    print(f"Predictions: {predictions}")


if __name__ == "__main__":
    main(*sys.argv[1:])
