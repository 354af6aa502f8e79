"""CUDA graphs as a CPU can imitate them."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from offhook.engines.cuda_graphs import Runner


class Recording(TorchDispatchMode):
    """Like a CUDA graph, it repeats operations on the memory that they first used."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        waits = ("item", "is_nonzero", "_local_scalar_dense", "nonzero", "lift_fresh", "index")
        assert name not in waits, f"{name} needs the host, so it cannot be captured"
        result = operation(*args, **(kwargs or {}))
        self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, result in self.operations:
            fresh = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and new.data_ptr() != old.data_ptr():
                    old.copy_(new)


class Replaying(Runner):
    def capture(self, launch):
        with Recording() as recording:
            launch()
        return recording.replay
