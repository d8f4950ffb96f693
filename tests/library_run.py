"""A run of a real library, of which each test judges only the results that it needs."""

from stepspec.conformance.areas.catalog import MAIN_RULES
from stepspec.conformance.known_failures.baseline import shipped
from stepspec.conformance.report import report_of
from stepspec.conformance.runner.run import Options, Run
from stepspec.conformance.runner.targets import resolve
from support import PROFILE, SAMPLED

# Its first result builds C++ code, which is too slow for a sampled run.
_INDUCTOR = "compile"


class LibraryRun:
    """One worker, as `stepspec run` starts it. Each result is judged once, when it is first asked for."""

    def __init__(self, target):
        self.target = target
        self._run = Run(resolve([target]), Options(profile=PROFILE, jobs=1)).__enter__()
        assert self._run.import_errors() == []
        self._keys, self._judged = self._run.plan[target], {}

    def close(self):
        self._run.close()

    def results(self, where):
        """Every result whose key satisfies `where`."""
        return [self._judge(key) for key in self._keys if where(key)]

    def sample(self, where):
        """The same, or in a sampled run only those up to the first that is supported."""
        if not SAMPLED:
            return self.results(where)
        judged = []
        for key in sorted(filter(where, self._keys), key=self._cost):
            judged.append(self._judge(key))
            if judged[-1].verdict != "unsupported":
                break
        return judged

    def main_results(self):
        """Each subject under its area's main rule, in full precision."""
        keys = [key for key in self._keys if key.rule in MAIN_RULES and key.dtype in ("float32", "float64")]
        subjects = dict.fromkeys(key.subject for key in keys)
        return [
            result
            for name in subjects
            for result in self.sample(lambda key, name=name: key.subject == name and key in keys)
        ]

    def report(self):
        """The whole run. A sampled one has each subject's main rule, and a result for each known failure and mode."""
        if SAMPLED:
            self.main_results()
            for failure in shipped(self.target).failure:
                self.sample(lambda key, seen=failure.seen: any(occurrence.concerns(key) for occurrence in seen))
            for mode in sorted({key.mode for key in self._keys} - {_INDUCTOR}):
                self.sample(lambda key, mode=mode: key.mode == mode)
        else:
            self.results(lambda key: True)
        return report_of(self._run)

    def _judge(self, key):
        if key not in self._judged:
            self._judged[key] = self._run.judge(self.target, key)
        return self._judged[key]

    def _cost(self, key):
        # Starting ranks takes seconds. The hash spreads the rest over the dtypes and modes.
        return key not in self._judged, key.mode == _INDUCTOR, "sharded" in key.mode, key.seed(0)
