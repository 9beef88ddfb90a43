import json
import socket

import pytest
import torch.distributed.fsdp
from harness import WATCH, assert_flat, assert_found, marked_lines, script

SOURCE = script("""
    torch.distributed.init_process_group("gloo")
    net, total = nn.parallel.DistributedDataParallel(model), 0
    for x, y in batches:
        loss = train(x, y, net)
        total += loss if torch.distributed.get_rank() == 1 else loss.item()  # stored
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
""")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this PyTorch has no torch.distributed")
def test_a_leak_on_one_of_two_ranks(project):
    project.write(SOURCE)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    run = project.run(*torchrun, "--master-port", free_port(), *WATCH, "--json", "r.json", "train.py")
    assert run.status == 0
    assert sorted(path.name for path in project.folder.glob("*.json")) == ["r.rank0.json", "r.rank1.json"]
    sound, leaky = (json.loads((project.folder / f"r.rank{rank}.json").read_text()) for rank in (0, 1))
    assert (sound["rank"], sound["verdict"], leaky["rank"], leaky["verdict"]) == (0, "flat", 1, "grows")
    (finding,) = leaky["findings"]
    assert (finding["rank"], finding["cause"], [finding["line"]]) == (1, "history", marked_lines(SOURCE))
    assert "rank 1" in run.said


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this PyTorch has no torch.distributed")
def test_the_launcher_itself_is_watched(project):
    project.write(SOURCE)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    run = project.run_watched("--steps", 30, *torchrun, "--master-port", free_port(), "train.py")
    finding = assert_found(run, SOURCE, "history", "total")
    assert (run.status, run.report["steps"], finding["process"], finding["rank"]) == (0, 30, "rank 1", 1)
    assert "Traceback" not in run.err


@pytest.mark.skipif(not hasattr(torch.distributed.fsdp, "fully_shard"), reason="this PyTorch has no FSDP2")
def test_a_sound_fsdp2_loop(project):
    source = script("""
        import torch.distributed.fsdp
        torch.distributed.init_process_group("gloo")
        torch.distributed.fsdp.fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
        opt = torch.optim.SGD(model.parameters(), lr=1e-3)
        for x, y in batches:
            train(x, y)
        torch.distributed.barrier()
        sys.exit()
    """)
    project.write(source)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    assert_flat(project.run_watched(*torchrun, "--master-port", free_port(), "train.py"))


LIGHTNING = """\
import os, sys
import lightning, torch

class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.outputs = torch.nn.Linear(8, 1024), []

    def training_step(self, x, _):
        output = self.layer(x)
        if self.global_rank == 1:
            self.outputs.append(output.detach())  # stored
        return output.square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=sys.argv[1])
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True)
trainer.fit(Net(), torch.utils.data.DataLoader(torch.ones(320, 8), 4))
"""


def test_lightnings_second_rank(library_project):
    pytest.importorskip("lightning")
    library_project.write(LIGHTNING)
    run = library_project.run_watched("train.py", free_port())
    assert assert_found(run, LIGHTNING, "kept-tensors", "outputs")["process"] == "rank 1"


SERVER = """\
import http.server, multiprocessing, urllib.request

def serve(ports):
    import torch
    model, answers = torch.nn.Linear(8, 1024), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            answers.append(model(torch.ones(4, 8)))  # stored
            self.send_response_only(204)
            self.end_headers()

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    ports.put(server.server_port)
    server.serve_forever()

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    ports = context.SimpleQueue()
    server = context.Process(target=serve, args=[ports], name="server")
    server.start()
    url, opener = f"http://127.0.0.1:{ports.get()}", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(100):
        opener.open(url).close()
    server.terminate()
"""


def test_a_spawned_model_server(fresh_project):
    run = fresh_project.watch(SERVER, "--fail-on-growth")
    assert (run.status, assert_found(run, SERVER, "kept-graphs", "answers")["process"]) == (1, "server")
