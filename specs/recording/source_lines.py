"""The text of the lines from which a recorded program acts."""

from schedproof.specs.io.code_lines import code_lines
from schedproof.specs.recording.events import CallSite
from schedproof.specs.recording.recording import Recording


def source_lines(recording: Recording) -> dict[str, str]:
    """By `file:line`, for the user's own code. A line that is in doubt is left out."""
    frames = {
        (frame.file, frame.function, frame.line)
        for trace in recording.ranks.values()
        for event in trace.events
        if isinstance(event, CallSite)
        for frame in event.frames
        if not frame.package
    }
    return code_lines(frames, recording.made_at)
