"""DTensors, sharded over two processes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")

SOURCE = """
    import os, torch, arrayops as ao
    from torch.distributed import destroy_process_group, init_device_mesh, init_process_group
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    rank = int(os.environ["RANK"])
    init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    logits, labels, weight = torch.randn(4, 6), torch.tensor([5, 0, -100, 3]), torch.rand(6)
    options = {"weight": weight, "ignore_index": -100, "label_smoothing": 0.1}
    wanted = torch.nn.functional.cross_entropy(logits.requires_grad_(), labels, **options)
    wanted.backward()

    for of_logits, of_labels in [(Shard(0), Shard(0)), (Shard(1), Replicate()), (Shard(1), None)]:
        x = distribute_tensor(logits.detach(), mesh, [of_logits]).requires_grad_()
        target = distribute_tensor(labels, mesh, [of_labels]) if of_labels else labels
        loss = ao.cross_entropy(x, target, **options)
        loss.backward()
        torch.testing.assert_close(loss.full_tensor(), wanted)
        torch.testing.assert_close(x.grad.full_tensor(), logits.grad)
        print(x.grad.placements == x.placements)
    destroy_process_group()
"""


def test_cross_entropy_sharded_by_row_or_by_class(python):
    with ThreadPoolExecutor(2) as pool:
        printed = pool.map(lambda rank: python(SOURCE, RANK=rank, GLOO_SOCKET_IFNAME="lo"), [0, 1])
    assert [each.split() for each in printed] == [["True"] * 3] * 2
