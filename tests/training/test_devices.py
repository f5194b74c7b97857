import json
import socket

import numpy as np
import pytest

import dtjax
from dtjax.runs.folder import open_run
from tests.support import TINY, arrays, finish, flags, start

pytestmark = pytest.mark.slow
CONFIG = TINY["dt"].replace(dropout=0.1)
EVALUATION = ["--episodes", "5", "--json"]


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    np.savez(folder / "data.npz", **arrays())
    dtjax.train(CONFIG, folder / "data.npz", folder / "run")
    return folder


def training(single, out):
    return [
        "-m",
        "dtjax",
        "train",
        "dt",
        single / "data.npz",
        "--out",
        out,
        "--env",
        "Pendulum-v1",
        *flags(CONFIG),
    ]


def check(single, out, evaluated):
    found, expected = (
        [[r["loss"], r["held_out_loss"]] for r in open_run(run).records("metrics")]
        for run in (out, single / "run")
    )
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    on_one_device = dtjax.evaluate(dtjax.restore(out).policy(), "Pendulum-v1", 5)
    np.testing.assert_allclose(
        json.loads(evaluated.splitlines()[-1])["returns"], on_one_device.returns, rtol=1e-4
    )


def test_four_devices_reproduce_one(single, tmp_path):
    finish(start(*training(single, tmp_path / "run"), JAX_NUM_CPU_DEVICES="4"))
    check(
        single,
        tmp_path / "run",
        finish(
            start("-m", "dtjax", "eval", tmp_path / "run", *EVALUATION, JAX_NUM_CPU_DEVICES="4")
        ),
    )


def test_two_processes_reproduce_one(single, tmp_path):
    def both(*command):
        with socket.create_server(("127.0.0.1", 0)) as free:
            cluster = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2]
        processes = [start(*command, *cluster, "--process-id", index) for index in range(2)]
        try:
            return [finish(process) for process in processes]
        finally:
            for process in processes:
                process.kill()

    both(*training(single, tmp_path / "run"))
    first, second = both("-m", "dtjax", "eval", tmp_path / "run", *EVALUATION)
    assert "returns" not in second
    check(single, tmp_path / "run", first)
