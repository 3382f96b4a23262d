"""Where a schedule's stages lie, and which actions it therefore ought to have."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from schedproof.specs.errors import InputError
from schedproof.specs.pipeline.actions import RECEIVES, SENDS, SHARDING, STAGE_WIDE, Action, Cell
from schedproof.specs.pipeline.loops import RecordedLoop
from schedproof.specs.pipeline.schedule import PipelineSchedule, Provenance
from schedproof.specs.text.prose import counted

_MOST_FORWARDS = 200_000


class Layout:
    def __init__(
        self,
        schedule: PipelineSchedule,
        *,
        loaded: bool = False,
        fsdp: Collection[int] = (),
        loop: RecordedLoop | None = None,
        inference: bool = False,
    ) -> None:
        """`loaded` says that torch has taken these rows, and adds nothing to them.

        `fsdp` has the stages that are known to be wrapped in FSDP, and `loop` gave the rows.
        With `inference`, the rows ought to have no backward, so that any they have is a stray.
        """
        self.rows = schedule.actions()
        self.origin = schedule.origin
        self.loop = loop
        self.inference = inference
        self._given = schedule.microbatches, loaded, fsdp
        # Once a pass has edited a row, the file no longer says where its cells are.
        self._lines = {
            rank: line
            for rank, (line, read) in enumerate(self.origin.lines[: len(self.rows)])
            if read == self.rows[rank]
        }
        self.present = {action for row in self.rows for cell in row for action in cell}
        self.rank_of = self._placement()
        self.stages = len(self.rank_of)
        self.microbatches = schedule.microbatches or self._usual_forwards()
        # A single rank has nothing to send, so only its other actions tell the two forms apart.
        telling = SENDS + RECEIVES + (STAGE_WIDE if len(self.rows) == 1 else ())
        #: Whether torch runs the rows as they are, and adds no action: its `compute_comms`.
        self.communicates = loaded or any(action.kind in telling for action in self.present)
        #: The stages that gather and release their parameters.
        self.sharded = {
            stage
            for stage in self.rank_of
            if stage in fsdp or any(Action(stage, kind) in self.present for kind in SHARDING)
        }
        self._check_size()

    @property
    def has_backward(self) -> bool:
        return any(action.kind in ("B", "I", "W") for action in self.present)

    def with_row(self, rank: int, row: list[Cell]) -> "Layout":
        return self.with_rows([*self.rows[:rank], row, *self.rows[rank + 1 :]])

    def with_rows(self, rows: list[list[Cell]]) -> "Layout":
        """Another table, read as this one was."""
        microbatches, loaded, fsdp = self._given
        schedule = PipelineSchedule.from_origin(Provenance(lines=[(0, each) for each in rows]))
        schedule.microbatches = microbatches
        return Layout(schedule, loaded=loaded, fsdp=fsdp, inference=self.inference)

    def where(self, rank: int, index: int) -> str | None:
        line = self._lines.get(rank)
        return f"{self.origin.path}:{line}:{index + 1}" if line else None

    def place(self, rank: int, index: int) -> str:
        line = self._lines.get(rank)
        row = f"line {line}" if line else f"rank {rank}"
        return f"{row}, column {index + 1}"

    def cells(self) -> Iterator[tuple[tuple[int, int], Cell]]:
        """Each cell, with its rank and index."""
        for rank, row in enumerate(self.rows):
            for index, cell in enumerate(row):
                yield (rank, index), cell

    def places(self, cells: Mapping[str, tuple[int, int]]) -> dict[str, str]:
        """The `where` of a finding that has these names for these cells."""
        return {name: place for name, cell in cells.items() if (place := self.where(*cell))}

    def error(self, cell: tuple[int, int], cause: str) -> InputError:
        """An error in the cell at this rank and index."""
        return InputError(f"{self.place(*cell)}: {cause}", line=self._lines.get(cell[0]))

    def backward(self, stage: int, microbatch: int) -> Action:
        """The action that gives the stage's input gradient: `I` where it is split, else `B`."""
        full = Action(stage, "B", microbatch)
        if full in self.present:
            return full
        split = any(Action(stage, kind, microbatch) in self.present for kind in "IW")
        return Action(stage, "I", microbatch) if split else full

    def computation(self) -> dict[Action, list[Action]]:
        """Each compute action that ought to exist, with those of its own stage that it needs."""
        needs: dict[Action, list[Action]] = {}
        for stage in range(self.stages):
            for microbatch in range(self.microbatches):
                needs[forward := Action(stage, "F", microbatch)] = []
                if self.inference:
                    continue
                needs[backward := self.backward(stage, microbatch)] = [forward]
                if backward.kind == "I":
                    needs[Action(stage, "W", microbatch)] = [backward]
        return needs

    def last_backwards(self) -> dict[int, tuple[Action, tuple[int, int]]]:
        """Each stage's last action that adds to its weights' gradients, with its cell."""
        return {
            action.stage: (action, at)
            for at, cell in self.cells()
            for action in cell
            if action.kind in ("B", "W")
        }

    def hops(self) -> Iterator[tuple[Action, Action]]:
        """Each producer of an activation or a gradient, with its consumer in the next stage."""
        for stage in range(self.stages - 1):
            for microbatch in range(self.microbatches):
                yield Action(stage, "F", microbatch), Action(stage + 1, "F", microbatch)
                if not self.inference:
                    yield self.backward(stage + 1, microbatch), self.backward(stage, microbatch)

    def _check_size(self) -> None:
        """Each action that ought to exist becomes a task, also one that the rows lack."""
        forwards = self.stages * self.microbatches
        shape = f"{counted(self.stages, 'stage')} with {self.microbatches:,} microbatches each"
        if forwards > _MOST_FORWARDS:
            raise InputError(f"{shape} are past the limit of {_MOST_FORWARDS:,} forwards")
        if forwards > max(1_000, 10 * len(self.present)):
            raise InputError(
                f"{shape} need {forwards:,} forwards, but the schedule has only "
                f"{counted(len(self.present), 'different action')}; most of it is missing"
            )

    def _placement(self) -> dict[int, int]:
        first: dict[int, tuple[int, int]] = {}
        for rank, row in enumerate(self.rows):
            if self.present and not any(row):
                raise InputError(f"rank {rank} has no action")
            for index, cell in enumerate(row):
                for action in cell:
                    owner = first.setdefault(action.stage, (rank, index))
                    if owner[0] != rank:
                        raise self.error(
                            (rank, index),
                            f"{action} puts stage {action.stage} on "
                            f"rank {rank}, but {self.place(*owner)} puts it on rank {owner[0]}; "
                            "each row is one rank, and a stage has one rank",
                        )
        if not first:
            raise InputError("the schedule has no action")
        for expected, stage in enumerate(sorted(first)):
            if stage != expected:
                raise self.error(
                    first[stage],
                    f"there is a stage {stage} but no stage "
                    f"{expected}; stages count from 0, so a row is missing or a number is wrong",
                )
        return {stage: rank for stage, (rank, _) in first.items()}

    def _usual_forwards(self) -> int:
        """The most common number of forwards, so that one wrong stage is the one that is blamed."""
        forwards = Counter(action.stage for action in self.present if action.kind == "F")
        stages = Counter(forwards.values())
        return max(stages, key=lambda count: (stages[count], count), default=1)
