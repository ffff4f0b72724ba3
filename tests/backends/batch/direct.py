"""A scheduler that is called directly, on stand-ins that answer within the test's process."""

import contextlib
import getpass
import io
import os
import random
from unittest import mock

from servers.batch_standins import TIME

from gridkit.backends.batch.scheduler import JobRequest
from gridkit.base.unix.programs import ProgramFailed


class Direct:
    """No job runs."""

    def __init__(self, scheduler, stand_ins, folder, **settings):
        self.cluster = stand_ins(folder).install(**{"waits": stand_ins.WAITS, **settings})
        self.system = scheduler(self._run, getpass.getuser)
        self.options = {"shared": "/shared", "queue": "grid", **vars(self.system.limits())}

    def _run(self, name, *words, stdin="", harmless=(), variables=()):
        output, errors = io.StringIO(), io.StringIO()
        streams = {"stdin": io.StringIO(stdin), "stdout": output, "stderr": errors}
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.multiple("sys", argv=[name, *words], **streams))
            stack.enter_context(mock.patch.dict(os.environ, variables, clear=True))
            try:
                self.cluster.main()
            except SystemExit as ended:
                if ended.code not in harmless:
                    raise ProgramFailed(f"{name}: {' '.join(errors.getvalue().split())}") from None
        return output.getvalue()

    def request(self, options=(), **fields):
        fields = {"name": "gk-site-1", "log": "/shared/1+", "script": "true\n", **fields}
        return JobRequest(options={**self.options, **dict(options)}, **fields)

    def submit(self, options=(), **fields):
        """The words that the system was given, each between spaces."""
        self.system.submit(self.request(options, **fields))
        return f" {' '.join([*self.cluster.jobs().values()][-1]['words'])} "

    def damage(self, element):
        """Cut pieces out of the answers. Returns how many calls failed, each as it should."""
        self.submit(indexes=range(1, 3), seconds=60)
        self.cluster.end(element, TIME)
        chance, answers, failures, system = random.Random(14), {}, 0, self.system

        def damaged(*words, **more):
            if words not in answers:
                answers[words] = self._run(*words, **more)
            text = answers[words]
            at = chance.randrange(2 * len(text) + 1)
            return text[:at] + text[at + chance.choice([1, 9, 999]) :]

        system.run = damaged
        calls = (system.limits, system.queues, system.jobs, lambda: system.history([element]))
        for call in calls * 40:
            try:
                call()
            except ProgramFailed:
                failures += 1
        return failures
