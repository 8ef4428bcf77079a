"""Staging, with the meta device in the place of a GPU that MPI cannot read."""

import torch

from netsim.tensors import TensorPort


def test_a_staged_tensor_waits_in_host_memory_and_ends_on_the_device():
    port = TensorPort.open("meta", staged=True)
    *description, on_device = port.describe(torch.empty(2, 3, dtype=torch.bfloat16, device="meta"))
    buffer = port.allocate(*description, on_device)
    assert (buffer.device.type, port.bytes_of(buffer).shape) == ("cpu", (12,))
    delivered = port.deliver(buffer, on_device)
    assert (delivered.device.type, delivered.dtype, delivered.shape) == ("meta", torch.bfloat16, (2, 3))


def test_without_staging_mpi_is_given_the_devices_memory():
    port = TensorPort.open("meta", staged=False)
    assert port.allocate(*port.describe(torch.empty(2, device="meta"))).is_meta


def test_a_host_tensor_stays_on_the_host():
    port = TensorPort.open("meta", staged=True)
    tensor = torch.arange(3.0)
    assert port.deliver(port.export(tensor), port.describe(tensor)[-1]).tolist() == [0, 1, 2]
