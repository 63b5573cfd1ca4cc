"""Small Lightning programs. Each takes the library as `L`, so that it runs on the real one and on ours."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def loader(rows=52, seed=0, **options):
    x = torch.randn(rows, 4, generator=torch.Generator().manual_seed(seed))
    return DataLoader(TensorDataset(x, (x[:, 0] > x[:, 1]).long()), **{"batch_size": 8} | options)


def classifier(L):
    class Classifier(L.LightningModule):
        def __init__(self, width=8, lr=0.05):
            super().__init__()
            self.save_hyperparameters()
            layers = nn.Linear(4, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.3)
            self.net = nn.Sequential(*layers, nn.Linear(width, 2))

        def forward(self, x):
            return self.net(x)

        def loss(self, batch):
            return cross_entropy(self(batch[0]), batch[1])

        def training_step(self, batch, batch_idx):
            loss = self.loss(batch)
            self.log("train_loss", loss, on_step=True, on_epoch=True, prog_bar=True)
            return loss

        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            self.log("val_loss", self.loss(batch))

        def test_step(self, batch, batch_idx, dataloader_idx=0):
            self.log("test_loss", self.loss(batch))

        def predict_step(self, batch, batch_idx, dataloader_idx=0):
            return self(batch[0])

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.9)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]

    return Classifier


def adversaries(L):
    class Adversaries(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False
            self.maker, self.judge = nn.Linear(4, 4), nn.Linear(4, 1)

        def training_step(self, batch):
            real, (making, judging) = batch[0], self.optimizers()
            self.toggle_optimizer(making)
            self.manual_backward(self.judge(self.maker(real.flip(1))).sigmoid().mean())
            making.step()
            making.zero_grad()
            self.untoggle_optimizer(making)
            fake = self.maker(real.flip(1)).detach()
            self.manual_backward((self.judge(real).sigmoid() - self.judge(fake).sigmoid()).mean())
            self.clip_gradients(judging, 0.05, "norm")
            judging.step()
            judging.zero_grad()

        def on_train_epoch_end(self):
            self.lr_schedulers().step()

        def configure_optimizers(self):
            both = [torch.optim.SGD(each.parameters(), 0.3, 0.5) for each in (self.maker, self.judge)]
            return both, [torch.optim.lr_scheduler.StepLR(both[0], 1, 0.5)]

    return Adversaries


def fit(L, kind=None, data=None, ckpt_path=None, seed=0, **options):
    """Train a module from one seed, and return it with its Trainer."""
    torch.manual_seed(seed)
    module = (kind or classifier(L))()
    trainer = L.Trainer(**QUIET | {"max_epochs": 2} | options)
    trainer.fit(module, *(data or (loader(shuffle=True), loader(20, 1))), ckpt_path=ckpt_path)
    return module, trainer


def changed(kind, **methods):
    return type(kind.__name__, (kind,), methods)


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=tolerance, atol=tolerance)
