"""The section `compute` of params.yaml: where the runs are trained."""

from typing import Annotated, Any, Literal

from pydantic import ValidationInfo, field_validator

from ppo_anneal.config.value_types import AnyCase, Positive, Section, matching, number_in

GPU_VARIABLE = "PPO_ANNEAL_GPU"  # in a worker, its entry of `gpus`


Device = Annotated[str, AnyCase, matching(r"cpu|auto|cuda(:\d+)?", "cpu, cuda, cuda:N or auto")]
Address = Annotated[str, matching(r"(?i:tcp|tls)://\S+:\d+", "tcp://host:port, tls://… or null")]


class Compute(Section):
    workers: Annotated[int | Literal["auto"], number_in(1, 1024, whole=True, auto=True)] = "auto"
    device: Device = "cpu"
    scheduler: Address | None = None
    backend: Annotated[Literal["auto", "compiled", "torch"], AnyCase] = "auto"
    store_gb: Positive = 10.0
    gpus: tuple[int, ...] | None = None

    @field_validator("gpus", mode="before")
    @classmethod
    def _one_gpu_each(cls, given: Any, info: ValidationInfo) -> Any:
        if given is None:
            return None
        is_list = isinstance(given, list | tuple) and 1 <= len(given) <= 1024
        if not is_list or not all(type(entry) is int and entry >= 0 for entry in given):
            raise ValueError("must be a list of GPUs' numbers, such as [0, 1], or null")
        if ":" in info.data.get("device", ""):
            raise ValueError("gives each worker its own GPU, so set compute.device to cuda")
        return given
