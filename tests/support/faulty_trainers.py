"""A driver whose trainers have faulty kernels and then stall. It prints the results as JSON."""

import json
import os
import time

import ray

from triveni.errors import WorkerLostError
from triveni.jobs.cli.console import configure_console
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.runtime.cluster import connect_to_ray
from triveni.jobs.runtime.waiting import Waiter
from triveni.jobs.training import actors, preflight, trainer_group


class FaultyTrainerActor(actors.TrainerActor):
    """Uses simulated GPUs. On GPU 1, one kernel returns wrong values and another crashes."""

    def initialize_gpu(self, node_gpu_ids, compute, recorded_backend):
        kernels = ("attention", "subsampler", "ctc")
        disabled = compute.disabled_kernels or ()
        return f"GPUs {node_gpu_ids}", [kernel for kernel in kernels if kernel not in disabled]

    def check_kernel(self, kernel):
        if ray.get_runtime_context().get_accelerator_ids()["GPU"] == ["1"]:
            return os._exit(1) if kernel == "ctc" else "wrong values" * (kernel == "subsampler")
        return None

    def join_process_group(self, rendezvous_store, rank, world_size, on_cuda, timeout_s):
        self.rank = rank
        super().join_process_group(rendezvous_store, rank, world_size, False, timeout_s)

    def call_method(self, method_name, delay_s):
        import torch

        time.sleep(delay_s * self.rank)
        self._all_reduce(total := torch.ones(()))
        return total.item()


def main():
    configure_console()
    trainer_group.TrainerActor, host = FaultyTrainerActor, HostSettings()
    with (
        connect_to_ray(),
        (group := trainer_group.TrainerGroup(host, 8, True, Waiter())).allocate_actors(None),
    ):
        findings = {"disabled": preflight.check_gpus(group, host, None).disabled_kernels}
        group._host = HostSettings(deadline_minutes=0.01)
        findings["slow_sums"] = group.call_method("train_step", 2, is_slow=True)
        try:
            group.call_method("train_step", 600)
        except WorkerLostError as error:
            findings["stall"] = str(error)
    print(json.dumps(findings))


if __name__ == "__main__":
    main()
