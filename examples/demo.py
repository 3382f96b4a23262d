"""What `make demo` runs: five short scenes, each told with the product's real output."""

import os
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

EXAMPLES = Path(__file__).parent
PROVED, REFUTED = 0, 1
WIDTH = min(shutil.get_terminal_size((100, 0)).columns, 100)
#: Each stage's forward, input gradient and weight gradient, for one microbatch.
COSTS = """{"stages": [[130, 0, 260], [100, 120, 80], [100, 120, 80], [130, 150, 110]],
 "transfer": 50}
"""


def heading(title):
    print(f"\n\n=== {title} ===", flush=True)


def say(text):
    print(f"\n{textwrap.fill(text, WIDTH)}", flush=True)


def run(command, folder, expected=PROVED):
    """Shows a command and runs it. The story stops if the result is not the one that it tells."""
    print(f"\n$ {command}", flush=True)
    words = shlex.split(command.removeprefix("python -m "))
    environment = os.environ | {"COLUMNS": str(WIDTH)}
    done = subprocess.run([sys.executable, "-m", *words], cwd=folder, env=environment, check=False)
    if done.returncode != expected:
        sys.exit(f"The demo expected status {expected} from that command, not {done.returncode}.")


def training_script(folder):
    heading("1 of 5: Find a fault in a training script")
    say(
        "train.py is written for GPUs and NCCL. It has a mistake that raises no error. "
        "schedproof runs it on this CPU, and checks every order in which its work "
        "could finish."
    )
    script, source = folder / "train.py", (EXAMPLES / "missing_wait.py").read_text()
    script.write_text(source)
    run("schedproof run --nproc 2 train.py", folder, REFUTED)

    say("We follow the hint, and put work.wait() before optimizer.step().")
    script.write_text(source.replace("optimizer.step()", "work.wait()\n    optimizer.step()"))
    run("schedproof run --nproc 2 train.py", folder)


def planned_pipeline(folder):
    heading("2 of 5: Plan a pipeline")
    say(
        "costs.json has the times of four uneven stages. schedproof searches for the quickest "
        "schedule that keeps at most 6 activations on a rank, and proves it."
    )
    (folder / "costs.json").write_text(COSTS)
    sizes = "--ranks 4 --stages 4 --microbatches 8 --costs costs.json --memory 6"
    run(f"schedproof plan pipeline {sizes} -o plan.csv", folder)


def broken_pipeline(folder):
    heading("3 of 5: Break the pipeline")
    say(
        "Each row of the plan is a rank. To save memory, we edit it so that rank 0 starts its "
        "first backward pass (0I0) straight after its first forward pass (0F0)."
    )
    plan = (folder / "plan.csv").read_text()
    (folder / "edited.csv").write_text(plan.replace(",0I0", "").replace("0F0,", "0F0,0I0,"))
    compared = "edited.csv --against plan.csv --costs costs.json"
    run(f"schedproof verify {compared}", folder, REFUTED)
    say("schedproof has tried the hint's edit on a copy. It can also draw the cycle.")
    run(f"schedproof show {compared} -o timeline.html", folder)


def graph():
    heading("4 of 5: Overlap a graph's communication with its compute")
    say(
        "This traces a training step that waits for each collective as soon as it has started it. "
        "schedproof's pass moves work in between, and the checker proves the new order."
    )
    run("python -m examples.overlap_llama", EXAMPLES.parent)


def megakernel(folder):
    heading("5 of 5: Plan a megakernel")
    say(
        "A megakernel runs a whole mixture-of-experts layer as queues of small tasks, which only "
        "counters keep in order. schedproof plans the queues for 4 devices, and proves them."
    )
    run("schedproof plan moe", folder)


def what_next(folder):
    heading("What to try next")
    program = Path(sys.executable).with_name("schedproof")
    print(f"""
Open the timeline of the pipeline's deadlock in a browser:
    {(folder / "timeline.html").resolve().as_uri()}

Check a script of your own, with the arguments that you give to torchrun:
    {os.path.relpath(program)} run --nproc 2 --steps 3 your_script.py

Find a real race in PyTorch's FSDP2:
    {os.path.relpath(program)} run --nproc 2 examples/fsdp2_train.py --hook

docs/tutorial.md takes ten minutes, and README.md says what to type for other schedules.
The files of this demo are in {folder}. Step times are simulated, and nothing ran on a GPU.""")


def main(folder=Path("demo-output")):
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    training_script(folder)
    planned_pipeline(folder)
    broken_pipeline(folder)
    graph()
    megakernel(folder)
    what_next(folder)


if __name__ == "__main__":
    main()
