"""The section `compute` of params.yaml: where the runs are trained."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from ppo_anneal.config.value_types import AnyCase, Positive, Section, count, matching


def _workers(value: Any) -> Any:
    try:
        return value if value == "auto" else count(1, 1024).func(value)  # type: ignore[call-arg]
    except ValueError as error:
        raise ValueError(f"{error}, or auto") from None


Device = Annotated[str, AnyCase, matching(r"cpu|auto|cuda(:\d+)?", "cpu, cuda, cuda:N or auto")]
Address = Annotated[str, matching(r"(?i:tcp|tls)://\S+:\d+", "tcp://host:port, tls://… or null")]


class Compute(Section):
    workers: Annotated[int | Literal["auto"], BeforeValidator(_workers), AnyCase] = "auto"
    device: Device = "cpu"
    scheduler: Address | None = None
    backend: Annotated[Literal["auto", "compiled", "torch"], AnyCase] = "auto"
    store_gb: Positive = 10.0
