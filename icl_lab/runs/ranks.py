"""Several processes on one cell. They exchange only small objects, on the CPU; rows go through the store."""

import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from icl_lab.errors import UserError


class Failure(Exception):
    """An error on some rank, raised on all of them."""

    def __init__(self, cause: str, trace: str, expected: bool) -> None:
        super().__init__(cause, trace, expected)
        self.cause, self.trace = cause, trace
        self.expected = expected  # a UserError, whose message says it all

    def __str__(self) -> str:
        return self.cause


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    local_index: int = 0
    count: int = 1

    @staticmethod
    def join() -> "Ranks":
        """From the variables that `accelerate launch` and torchrun set."""
        if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
            return Ranks()
        from accelerate import PartialState

        # A rank may wait long for the others, which can have more left to do after a resume.
        state = PartialState(cpu=True, backend="gloo", timeout=timedelta(days=7))
        return Ranks(state.process_index, state.local_process_index, state.num_processes)

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def on_all(self, action: Callable[[], Any]) -> Any:
        """Run on every rank and return the main rank's result. An error on any rank is raised on all."""
        result = failure = None
        try:
            result = action()
        except Exception as error:
            expected = isinstance(error, UserError)
            cause = str(error) if expected else f"{type(error).__name__}: {error}"
            where = f"Rank {self.index}: " if self.count > 1 else ""
            failure = Failure(where + cause, where + traceback.format_exc(), expected)
        outcomes = self._gather((result, failure))
        for _, failure in outcomes:
            if failure:
                raise failure
        return outcomes[0][0]

    def on_main(self, action: Callable[[], Any]) -> Any:
        return self.on_all(action if self.is_main else lambda: None)

    def _gather(self, value: Any) -> list[Any]:
        if self.count == 1:
            return [value]
        from accelerate.utils import gather_object

        try:
            return gather_object([value])
        except RuntimeError as error:
            cause = "Another rank died, perhaps for lack of memory. See the job's log."
            raise Failure(cause, traceback.format_exc(), expected=False) from error
