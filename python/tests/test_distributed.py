import json
import socket

import pytest
import torch.distributed
from harness import WATCH, marked_lines, script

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
