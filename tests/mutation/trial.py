"""A pytest plugin that runs its tests once as they are, and then against each mutant in a fork."""

import ast
import functools
import gc
import os
import resource
import signal
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType

import coverage
import psutil
import pytest
from _pytest.runner import runtestprotocol

_SPARE_BYTES = 2**31
_WALL_SECONDS = 600
_IDLE_SECONDS = 10


class Trial:
    def __init__(self, mutants, killers, survived):
        self._mutants, self._survived = mutants, survived
        #: The test that killed each mutant, or None. Earlier results say what to try first.
        self.killers = killers
        self.survivors = None
        self._kills = Counter()

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            pytest.exit("the tests cannot be collected", 2)
        tests = session.items
        self._seconds, reached = self._baseline(tests)
        objects = _objects()
        # A fork that walked all functions would copy most of our memory, to count references.
        self._functions = defaultdict(list)
        for item in objects:
            if type(item) is FunctionType:
                self._functions[item.__code__.co_qualname].append(item)
        self._caches = [item for item in objects if _is_our_cache(item)]
        gc.freeze()
        # Or a test that cannot run twice, or in a fork, would seem to kill every mutant.
        first = self._mutants[0]
        if test := self._killer(replace(first, source=first.path.read_text()), tests):
            pytest.exit(f"{test.nodeid} fails in a fork with no mutant", 2)
        survivors = []
        for mutant in self._mutants:
            lines = reached[mutant.path]
            ids = {id for line in mutant.lines for id in lines.get(line, ())}
            order = self._order(mutant, [test for test in tests if test.nodeid in ids])
            killer = self._killer(mutant, order) if order else None
            self.killers[mutant.name] = killer and killer.nodeid
            if killer:
                self._kills.update(_kinships(mutant, killer))
            else:
                survivors.append(mutant)
                self._survived(mutant)
        self.survivors = survivors
        return True

    def _order(self, mutant, tests):
        """Its earlier killer, and then the quick tests that are like those that killed its like."""

        def rank(test):
            same, table, file = (self._kills[each] for each in _kinships(mutant, test))
            mirrors = test.path.stem == f"test_{mutant.path.stem}"
            promise = 1 + 50 * same + 5 * bool(table) + 2 * bool(file) + 5 * mirrors
            return test.nodeid != self.killers.get(mutant.name), self._seconds[test] / promise

        return sorted(tests, key=rank)

    def _baseline(self, tests):
        """Each test's CPU time, and the tests that reach each line."""
        paths = {mutant.path for mutant in self._mutants}
        tracer = coverage.Coverage(data_file=None, include=[str(path.resolve()) for path in paths])
        files = {path.resolve() for path in paths}
        caches = [item for item in _objects() if _is_our_cache(item) and _file_of(item) in files]
        tracer.start()
        seconds = {}
        for test, following in zip(tests, [*tests[1:], None], strict=True):
            tracer.switch_context(test.nodeid)
            for cache in caches:  # or only the first test to miss it would reach its lines
                cache.cache_clear()
            start = time.process_time()
            if not _passes(test, following):
                pytest.exit(f"{test.nodeid} fails with no mutant", 2)
            seconds[test] = time.process_time() - start + 0.002
        tracer.stop()
        data = tracer.get_data()
        return seconds, {path: data.contexts_by_lineno(str(path.resolve())) for path in paths}

    def _killer(self, mutant, tests):
        """The first test that fails, crashes, blocks or runs away."""
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                os.setpgid(0, 0)
                self._run(mutant, tests, writer)
            finally:
                os._exit(0)
        os.close(writer)
        try:
            _wait(child)
        finally:
            with suppress(ProcessLookupError):  # a mutant may leave a solver or a worker behind
                os.killpg(child, signal.SIGKILL)
        with os.fdopen(reader, "rb") as pipe:
            marks = pipe.read()
        assert marks, f"{mutant.key} could not be put in place"
        return tests[len(marks) - 1] if len(marks) <= len(tests) else None

    def _run(self, mutant, tests, marks):
        """Writes one mark once the mutant is in place, and one for each test that passes."""
        _install(mutant, self._functions[mutant.function])
        for cache in self._caches:
            cache.cache_clear()
        limit = psutil.Process().memory_info().vms + _SPARE_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        signal.alarm(_WALL_SECONDS)
        os.write(marks, b".")
        for test, following in zip(tests, [*tests[1:], None], strict=True):
            # The slowest test's time allows for a fixture that another test had paid for.
            spare = 2 * max(self._seconds.values()) + 1
            signal.setitimer(signal.ITIMER_PROF, 3 * self._seconds[test] + spare)
            if not _passes(test, following):
                return
            os.write(marks, b".")


def _kinships(mutant, test):
    """The test and the function, the test's table of cases and the file, and the two files."""
    table = test.path, test.originalname
    return (test, mutant.function), (table, mutant.path), (test.path, mutant.path)


def _wait(child):
    """Waits for the child, and ends it if it blocks, as on a pipe that nobody writes to."""
    used = [None]

    def look(*_):
        with suppress(psutil.Error):  # one of them has just ended, so they are not idle
            family = [psutil.Process(child), *psutil.Process(child).children(recursive=True)]
            used.append(sum(sum(each.cpu_times()[:2]) for each in family))
            # On a busy machine, a process that has had no turn is still `running`.
            is_asleep = all(each.status() == psutil.STATUS_SLEEPING for each in family)
            if is_asleep and used[-1] == used[-2]:
                os.kill(child, signal.SIGKILL)

    before = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _IDLE_SECONDS, _IDLE_SECONDS)
    try:
        os.waitpid(child, 0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _passes(test, following):
    return not any(report.failed for report in runtestprotocol(test, False, following))


def _objects():
    gc.unfreeze()  # the suite freezes what it has collected, and frozen objects are not listed
    return gc.get_objects()


def _file_of(cache):
    return Path(sys.modules[cache.__module__].__file__).resolve()


def _is_our_cache(item):
    ours = ("schedproof", "tests", "examples")
    return type(item) is type(functools.cache(id)) and item.__module__.startswith(ours)


def _install(mutant, namesakes):
    """Swaps the function's code, so that every reference to it sees the mutant."""
    live = [
        function
        for function in namesakes
        if Path(function.__code__.co_filename).resolve() == mutant.path.resolve()
    ]
    tree, original = ast.parse(mutant.source), live[0].__code__
    if "__class__" in original.co_freevars:
        _keep_class_cell(tree, original.co_name)
    module = compile(tree, original.co_filename, "exec", dont_inherit=True)
    *_, code = (code for code in _codes(module) if code.co_qualname == mutant.function)
    for function in live:
        function.__code__ = code


def _keep_class_cell(tree, name):
    """A function takes only code with its own free variables, and `super()` adds one."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == name:
            node.body += ast.parse("if False: __class__").body


def _codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
