"""Choose the lines to examine, so that they cover every element and lead to any wrong one."""

from collections import Counter, defaultdict

import numpy as np

from .finding import Examiner, Finding
from .line import Line
from .problem import Indices, Problem, joined
from .slope import Floats

ONE_BY_ONE = 24  # more elements than this are moved together, along random directions
GROUPS = 12  # directions to start with
MAX_SPLITS = 100  # for each input; narrowing down to one of a million elements takes 20
NOISY_SPLITS = 2  # of those, for groups that noise leaves in doubt: halving seldom cures that
EXHAUSTIVE = 256  # an input of up to this many elements may be split without limit


class Search:
    """Measures slopes until each input is covered, or one of its elements refutes the claim."""

    def __init__(self, problem: Problem, claims: list[Floats], scale: float) -> None:
        self.problem, self.claims = problem, joined(claims)
        self.examiner = Examiner(problem, self.claims, scale)
        self.rng = np.random.default_rng(0)
        self.findings: defaultdict[int, list[Finding]] = defaultdict(list)  # by input
        self.wrong: dict[int, Finding] = {}
        self.unsure: dict[int, Finding] = {}
        self.gave_up: set[int] = set()  # the inputs that have used up their splits
        self.pending: list[Indices] = []
        self._splits: Counter[int] = Counter()
        self._noisy: Counter[int] = Counter()
        # An input of one sign may be a rate or a variance, which has to keep that sign.
        self._signed = np.array([(x > 0).all() or (x < 0).all() for x in problem.point])
        self._sizes = joined(
            [_sizes(*pair) for pair in zip(problem.point, self._signed, strict=True)]
        )

    def run(self, inputs: list[int]) -> None:
        """Sort these inputs into `wrong`, `unsure` and the rest, which are right."""
        owner, free = self.problem.owner, self.problem.free
        self.pending = self._groups(free[np.isin(owner[free], inputs)])
        while self.pending and not (self.gave_up and self.problem.movable):
            elements = self.pending[-1]
            elements = elements[~np.isin(owner[elements], list(self.wrong))]
            self.pending[-1:] = self._visit(elements) if elements.size else []

    def unvisited(self) -> set[int]:
        """The inputs with elements that the search did not get to."""
        return {
            int(i) for elements in self.pending for i in np.unique(self.problem.owner[elements])
        }

    def _visit(self, elements: Indices) -> list[Indices]:
        """Examine some elements together, and return the parts that need a visit of their own."""
        owners = self.problem.owner[elements]
        inputs = np.unique(owners).tolist()
        line = self.line(elements)
        # Where a pass is already out of reach, only a plain error can still change the verdict.
        hopeless = all(which in self.unsure for which in inputs)
        if hopeless and not self.examiner.glance(line).refuted:
            return []
        finding = self.examiner.examine(line, self._room(line))
        which = inputs[0]
        small = self.problem.point[which].size <= EXHAUSTIVE
        can_split = small or self._splits[which] < MAX_SPLITS
        noisy = bool(finding.slope.jump) and not finding.refuted and not small
        # A gap that is too small to refute a sweep of many elements may refute one of them.
        hint = finding.slope.limit and not finding.single and not finding.within(3) and can_split
        if self.examiner.settles(finding) and not hint:
            for which in inputs:
                self.findings[which].append(finding)
        elif len(inputs) > 1:
            later = owners >= inputs[len(inputs) // 2]
            return [elements[later], elements[~later]]
        elif finding.single and finding.refuted:
            self.wrong[which] = finding
        elif finding.single or (noisy and self._noisy[which] >= NOISY_SPLITS):
            self.unsure.setdefault(which, finding)
        # Only a single element can refute: across several kinks, a direction proves nothing.
        elif can_split:
            self._splits[which] += 1
            self._noisy[which] += noisy
            return np.array_split(elements, 2)
        else:
            self.gave_up.add(which)
            self.unsure.setdefault(which, finding)
        return []

    def line(self, elements: Indices) -> Line:
        """The axis of one element, or a random direction through several."""
        x = self.problem.flat[elements]
        if len(elements) == 1:
            return Line(self.problem, elements, np.ones(1), float(abs(x[0])))
        sizes = self._sizes[elements]
        signs = self.rng.choice([-1.0, 1.0], len(elements))
        # Those next to a bound all move away from it, which leaves the line one free side.
        below, above = x - self.problem.box[0][elements], self.problem.box[1][elements] - x
        cramped = np.minimum(below, above) < 0.1 * sizes
        signs = np.where(cramped, np.where(below < above, 1.0, -1.0), signs)
        direction = sizes / sizes.max() * signs * self.rng.uniform(0.5, 1.0, len(elements))
        return Line(self.problem, elements, direction, float(sizes.max()))

    def examine(self, element: int) -> Finding:
        line = self.line(np.array([element]))
        return self.examiner.examine(line, self._room(line))

    def _room(self, line: Line) -> float:
        """The step at which an element that should keep its sign reaches zero."""
        keeps = self._signed[self.problem.owner[line.elements]] | (len(line.elements) == 1)
        distances = abs(line.start / line.direction)
        return float(distances[keeps & (distances > 0)].min(initial=np.inf))

    def _groups(self, elements: Indices) -> list[Indices]:
        """The elements to move together. The last group is visited first."""
        if len(elements) <= ONE_BY_ONE:
            return list(elements[::-1, None])
        # Group by order of magnitude, so that large elements do not drown the errors of small ones.
        effects = np.log10(abs(self.claims[elements])) + np.log10(self._sizes[elements])
        some = np.isfinite(effects)
        top = effects[some].max(initial=-400.0)
        width = np.clip((top - effects[some].min(initial=top)) / GROUPS, 0.5, 1.5)  # in decades
        ranks = np.where(some, np.minimum((top - effects) // width, GROUPS - 1), GROUPS)
        return [elements[ranks == rank] for rank in np.unique(ranks)[::-1]]


def _sizes(x: Floats, signed: bool) -> Floats:
    """How far each element moves, beside the others: by its own size, unless that is near zero."""
    sizes = abs(x)
    usual = sizes[np.isfinite(sizes) & (sizes > 0)]
    floor = min(float(np.median(usual)), 1.0) if usual.size else 1.0
    return np.asarray(np.maximum(sizes, np.minimum(floor, 1000 * sizes) if signed else floor))
