"""A vendor's plug-in in miniature: it registers the PyTorch device `npu`, which computes in the host's memory.

It has no float64 and no kernel for `clamp_min`, it warns that `stack` falls back to the CPU, and its `clamp_` of a
bfloat16 tensor forgets the lower bound.
"""

import warnings
import weakref

import torch
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("npu")
aten = torch.ops.aten
MEMORY = weakref.WeakKeyDictionary()


def on_npu(host):
    if host.dtype == torch.float64:
        raise TypeError("the npu has no double precision")
    tensor = torch._C._acc.create_empty_tensor(tuple(host.shape), host.dtype)
    MEMORY[tensor.untyped_storage()] = host.contiguous()
    return tensor


def on_host(value):
    if isinstance(value, torch.Tensor) and value.device.type == "npu":
        return MEMORY[value.untyped_storage()].view(value.shape)
    return torch.device("cpu") if isinstance(value, torch.device) else value


def kernel(operation, *args, **kwargs):
    if operation is aten._copy_from.default:
        on_host(args[1]).copy_(on_host(args[0]))
        return args[1]
    if operation is aten.clamp_.default and args[0].dtype == torch.bfloat16:
        args = (args[0], None, args[2])
    if operation is aten.stack.default:
        warnings.warn("aten::stack will fall back to run on the CPU", stacklevel=1)
    with torch.device("cpu"):
        result = operation(*tree_map(on_host, args), **tree_map(on_host, kwargs))
    if operation._schema.name.endswith("_"):
        return args[0]
    return tree_map(lambda each: on_npu(each) if isinstance(each, torch.Tensor) else each, result)


KERNELS = [
    aten.empty.memory_format, aten.empty_strided.default, aten._copy_from.default, aten._local_scalar_dense.default,
    aten.zero_.default, aten.fill_.Scalar, aten.stack.default, aten.add.Tensor, aten.mul.Tensor, aten.mul_.Tensor,
    aten.reciprocal.default, aten.clamp.default, aten.clamp_.default, aten.linalg_vector_norm.default,
    aten.as_strided.default,
]  # fmt: skip
LIBRARY = torch.library.Library("aten", "IMPL")
for each in KERNELS:
    LIBRARY.impl(each, lambda *args, operation=each, **kwargs: kernel(operation, *args, **kwargs), "PrivateUse1")
