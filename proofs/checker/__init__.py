"""The `graph` engine: decides a plan's five claims with no solver, exactly but for ready windows.

This is the argument for it. Each part names the module that it is about.

Definitions
-----------
A task *starts* once the task before it in its queue has finished, and each event that it waits for
has reached the stated count. It runs for any length of time. When it *finishes*, it adds 1 to each
event that it signals. Counters start at 0 and never fall. A *run* is any sequence of starts and
finishes that obeys this, continued until nothing more can happen.

Task a *precedes* b, or a < b, if a finishes before b starts in every run. That is transitive.
a <= b means that a precedes b or is b. A wait is *full* if it asks for all the signals that its
event ever gets, and *partial* if it asks for fewer. A task that signals an event is a *giver* of
it. Two accesses *conflict* if they share an element, unless both read or both accumulate.

`permutation` and `messages` compare tables, and need no argument. The rest is asked only of a plan
that queues each task once, and < only of one that does not deadlock.

One greedy run decides deadlock (execution.py)
----------------------------------------------
Counters only rise, so a task that can start stays able to, whatever else happens. Suppose that one
run finishes a task that another does not, and take the first such task. All that it waited for was
given by earlier tasks, which the other run finishes too. So the other run could have gone on.
Hence all runs finish the same tasks, and one of them says whether that is every task.

Four ways to decide a < b (precedence.py)
-----------------------------------------
1. The greedy run. If b comes before a there, a < b is false. Otherwise, if they share a queue, it
   is true.
2. Chains (chains.py). A *link* joins a task to the next of its queue, or a giver to a task whose
   wait for that event is full. Every run obeys every link, so a chain of links from a to b shows
   a < b. The search for one is bounded, and to find none shows nothing.
3. Clocks. A pass through the greedy run gives each task, for each watched queue, the last task of
   that queue from which a chain leads to it. So clocks find every chain. A chain only goes forward
   in the run, so the pass may skip what lies before each a and after each b. If no wait is partial,
   chains are all the order that there is: the tasks with a chain to b include all that any of them
   waits for, so they can run, and b can start, while no other task has run.
4. Holding back. a < b is true just if b cannot start in a run where a never finishes. By the
   argument for the greedy run, one such run decides that. A run that lets a task of a's queue
   finish only when nothing else can happen is that run for each task of the queue in turn. This
   is exact for any waits, but costs a pass for each queue, so it gets only what is still open.

Before any of this, semaphores are rewritten (semaphores.py). If all of an event's givers are in one
queue, its signals come in that queue's order, so it reaches k just when the giver of the k-th
signal finishes. A wait for k becomes a full wait for a new event that only this giver signals. The
plan has the same runs as before, and fewer partial waits. A wait for 0 is dropped.

From all conflicting pairs to a few orderings (conflicts.py)
------------------------------------------------------------
Fix a total order of the tasks. An *ordering* S <= T demands s <= t for all s in S and t in T. We
want orderings that all hold just if a < b for each conflicting pair, where a is the earlier one.
There may be n^2 such pairs, but the orderings have about n log n members.

A *line* is a sequence of accesses, in the order of their tasks, that is split into *phases* so
that each access of a phase conflicts with each of the next. It gives the ordering of each phase
before the next. That demands nothing but conflicting pairs, so a broken ordering is a real fault.
No phase is empty, so by transitivity any two accesses in different phases are ordered. It remains
to put each conflicting pair into different phases of some line.

A *group* is a set of accesses, at first all those of one buffer. An access is *wide* in its group
if it overlaps every access there, and *narrow* if not. A group has four lines:

- All its wide accesses. A phase is one write, or consecutive reads, or consecutive accumulations.
  Two accesses of one phase do not conflict, so this line covers all pairs of wide ones.
- For each mode, the wide accesses of that mode, and the narrow ones whose mode conflicts with it.
  A phase is one wide write, or other consecutive wide accesses, or consecutive narrow ones. These
  lines cover all pairs of a wide access and a narrow one.

That leaves pairs of narrow accesses. Choose a point: those that reach below it form one new group,
and those that reach above it another. Two that conflict share an element, which lies on one side,
so they meet again. A group is dropped if it plainly has no conflict between two tasks: its
accesses are of one task, or all commute, or each lies above the one before.

Any point would be sound. We take the middle of the span from the group's first stop to its last
start. A narrow access has an end in that span, and the new groups' spans lie in its two halves. So
an access is narrow in at most two groups of each depth, and the depth is the logarithm of the span.

Deciding an ordering (orderings.py)
-----------------------------------
S <= T is decided pair by pair, after two reductions that keep the pairs few.

- Gates (`gated`). A gate has entries and exits, and x <= y for each entry x and exit y. An event is
  a gate from its givers to the tasks whose wait for it is full. A task is a gate from itself to
  itself. If each task of S is an entry or has a chain to one, and each task of T is an exit or has
  a chain from one, then S <= T. Which gates are tried is a guess, and has no bearing on soundness.
- Ends (`_ends`). If the last task of S in a queue is <= t, so are the earlier ones there. Likewise
  the first task of T in a queue stands for the later ones. These ends belong to S and T, so the
  ordering holds just if it holds for them.

The search stops at the first batch of pairs that has a fault, and may try a few likely pairs
before all of them. So it lists at least one fault if there is any, but may not list each.

The claims (engine.py)
----------------------
`race-free` takes the order of the greedy run. If a comes before b there, b < a is false, so a
conflicting pair is ordered just if a < b. The plan is thus race-free just if it keeps the orderings
of that order. If it keeps those of any other order, such as a serial one, it is race-free too.

`dependencies` asks needed < task of each need, and that the plan keep the orderings of the serial
order, if there is one. A baseline (`_baseline_faults`) adds its own needs, and its order of each
conflicting pair. `permutation` has shown that both plans have the same tasks and accesses, so
orderings made for one speak of the other too. If both keep the plan's orderings, both are race-free
and order each pair alike, and we are done. Otherwise we take the orderings of the baseline's greedy
run. If the baseline breaks them, it has a race and defines no order, so the claim is unknown.
If it keeps them, they say just what it demands, and each one that the plan breaks is a fault.

Ready windows (windows.py)
--------------------------
All of the above is about queues in plain order. `specs/plan/workers.py` gives the rule of a window.
A task there is *prompt* if the prompt tasks ahead of it in its queue give all that it waits for. By
induction, the first unfinished prompt task is ready whenever its worker becomes free, so no task
behind it starts first. Nor does a task start before all those a whole window ahead have finished.

The *loosened* plan (window_bounds.py) demands these two things and the waits, and nothing else. It
has plain queues, and every real run is one of its runs. So a < b there shows a < b here. One more
way finds chains in it (relays.py): if a full waiter of e gives f, then each giver of e precedes
each full waiter of f, and that is transitive.

The converse fails, so a pair that it leaves unordered is only a suspect. It is a fault if a search
(window_runs.py) finds a real run that reverses it, and for a race, one for each order. With no
fault and some suspect, the claim is unknown. `messages` is as for plain queues if each queue with a
window keeps the order of its unlike posts, and otherwise needs a whole run that has a mismatch.

A rescanning worker stops only when nothing in its window is ready. So where a real run ends, the
loosened plan can do no more either, and both finish the same tasks: deadlock is decided exactly.
A blocking worker can only stop sooner, so a deadlock of the loosened plan is still real. Where it
stops, its oldest task is not ready, and no prompt task is left in its window. So a real run ends
with all that can run if, in blocking queues, only prompt tasks go ahead of their turn. If that is
every task, there is no deadlock. In between, it takes a real run that stops, or is unknown.

What is left out
----------------
A verdict holds for every interleaving and every duration of the tasks, within the model. The model
has no counters that fall, wrap or are compared for equality, no memory fences, and no workers that
never become resident. It takes on trust that tasks touch only what they declare.

Running out of time gives `unknown`, never a verdict. The thresholds in these modules choose only
among ways to the same verdict, and the tests compare each way with an exhaustive search. Kernels
have one source, which numba compiles for large plans (jit.py). Compiled code checks no bounds, so
`Plan` checks every index when it is made. causes.py only groups the faults for the report.
"""
