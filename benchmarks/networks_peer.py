"""The peers of `benchmarks.networks`: PyTorch's epochs, and FedAvg in Flower's simulation, in their environment."""

import json
import os
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn


class LstmBlock(nn.Module):
    """PyTorch's fused LSTM. It has no peepholes, so it does less work than Vedette's."""

    def __init__(self, inputs: int, hidden: list[int], dropout: float) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, hidden[0], len(hidden), batch_first=True, dropout=dropout * (len(hidden) > 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.pad(x, (0, -x.shape[1] % self.lstm.input_size))
        return self.lstm(x.view(len(x), -1, self.lstm.input_size))[0][:, -1]


def build_network(kind: str, inputs: int, classes: int, hidden: list[int], dropout: float = 0, **sizes) -> nn.Module:
    if kind == "lstm":
        recurrent = LstmBlock(sizes["lstm_inputs"], hidden, dropout)
        return nn.Sequential(recurrent, nn.Dropout(dropout), nn.Linear(hidden[-1], classes))
    layers: list[nn.Module] = []
    if kind == "cnn":
        layers.append(nn.Unflatten(1, (1, inputs)))
        for channels, filters in pairwise([1, *sizes["filters"]]):
            layers += [nn.Conv1d(channels, filters, sizes["kernel"], padding="same"), nn.ReLU()]
        flat = sizes["pooling"] == "flatten"
        layers += [nn.Identity() if flat else nn.AdaptiveAvgPool1d(1), nn.Flatten()]
        inputs = sizes["filters"][-1] * (inputs if flat else 1)
    for input_count, units in pairwise([inputs, *hidden]):
        layers += [nn.Linear(input_count, units), nn.ReLU(), *([nn.Dropout(dropout)] if dropout else [])]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], classes))


def train_epoch(model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    optimiser = torch.optim.Adam(model.parameters(), lr=0.001)
    for batch in torch.randperm(len(y)).split(100):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()


def load_arrays(directory: str, name: str, rows: slice = slice(None)) -> list[torch.Tensor]:
    return [torch.tensor(np.load(Path(directory, f"{name}-{part}.npy"), mmap_mode="r")[rows]) for part in "xy"]


def time_epoch(directory: str, rows: str, sizes: str) -> None:
    torch.set_flush_denormal(True)  # As JAX does. A long LSTM is several times slower without it.
    model, (x, y) = build_network(**json.loads(sizes)), load_arrays(directory, "train", slice(int(rows)))
    train_epoch(model, x[:300], y[:300])
    started = time.perf_counter()
    train_epoch(model, x, y)
    print(time.perf_counter() - started)


def disable_external_connections(home: str) -> None:
    """Disable telemetry. Ray queries cloud metadata services unless it finds a cluster configuration in `home`."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    off = ("FLWR_TELEMETRY_ENABLED", "RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    os.environ.update(dict.fromkeys(off, "0"), HOME=home, FLWR_DISABLE_UPDATE_CHECK="1")


def run_fedavg(directory: str, sites: int, rounds: int) -> None:
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client, server = ClientApp(), ServerApp()
    test_x, test_y = load_arrays(directory, "test")
    sizes = "dnn", test_x.shape[1], int(test_y.max()) + 1, [128, 128]

    @client.train()
    def train(message, context):
        torch.set_num_threads(1)
        model = build_network(*sizes)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        x, y = load_arrays(directory, "train", slice(int(context.node_config["partition-id"]), None, sites))
        train_epoch(model, x, y)
        reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(y)})}
        return Message(RecordDict(reply), reply_to=message)

    @server.main()
    def serve(grid, context):
        model = build_network(*sizes)
        strategy = FedAvg(fraction_evaluate=0, min_train_nodes=sites, min_available_nodes=sites)
        result = strategy.start(grid, ArrayRecord(model.state_dict()), num_rounds=rounds)
        model.load_state_dict(result.arrays.to_torch_state_dict())
        print(f"\n{(model(test_x).argmax(dim=1) == test_y).float().mean().item()}")

    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": {"num_cpus": torch.get_num_threads()}}
    run_simulation(server, client, sites, backend_config=resources)


if __name__ == "__main__":
    if sys.argv[1] == "epoch":
        time_epoch(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            disable_external_connections(temporary_directory)
            run_fedavg(sys.argv[2], *map(int, sys.argv[3:]))
