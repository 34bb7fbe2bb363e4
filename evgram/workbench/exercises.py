"""The exercises' answers, and the check that a notebook calls."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from evgram.belief import Frame, Mass

TOLERANCE = 6e-4  # three decimals are enough
CLOSE = 0.006  # as when it is rounded to two
_TOY = Frame(["road", "sidewalk", "car"])
_NOT_A_CAR = Mass(_TOY, {("road", "sidewalk"): 0.7, "road": 0.1, _TOY: 0.2})

EXERCISES: dict[str, tuple[Any, str]] = {  # the answer, and a hint
    "2.1": (_NOT_A_CAR, '"Not a car" is a set of two labels. What is left over goes to the frame.'),
    "2.2": (8 / 13, "Write down the four products. One of them falls on the empty set."),
    "2.3": (11881 / 190081, "Discount each doctor first, and combine them afterwards."),
    "2.4": (9, "After n witnesses, how much is still on the frame?"),
    "3.1": (0.45, "Refine first. Which two focal sets meet in the sidewalk alone?"),
    "3.2": (0.1, "Decondition on what='car', observe the place, and take the marginal of `what`."),
    "3.3": (0.504, "The network is in conflict only if both sources and the rule all hold."),
    "4.1": (0.1, "Only the frame holds a relation never seen."),
    "4.2": (99, "The mass on the frame is 1 / (N + 1)."),
    "4.3": (1 / 4, "Each of the two trials has three masses of 1/3."),
    "5.1": (0.4, "Build the network without the mass function on σ."),
    "5.2": (3 / 8, "Discount the shape rule, and leave the rest as it is."),
    "5.3": (0.675, "Two sets are dropped. A kept set holds all of one, and half of the other."),
}
SLIPS: dict[str, dict[float, str]] = {  # likely wrong answers, and why
    "2.2": {0.32: "That is before normalising.", 0.48: "That is the conflict."},
    "2.3": {1881 / 190081: "That is the belief.", 1: "Dempster's rule has to come last."},
    "3.2": {0: "That is the belief. Or has the rule lost its 0.1 of doubt?"},
    "3.3": {0.56: "The rule is not certain."},
    "4.1": {0: "That is the belief."},
    "4.2": {100: "One fewer will do."},
    "4.3": {1 / 3: "That is the multinomial form.", 2 / 9: "That is before normalising."},
    "5.2": {0.3: "That is before normalising.", 0.75: "That is the plausibility."},
    "5.3": {0.65: "The set {sidewalk, car} gives a share too."},
}


@dataclass(frozen=True)
class Verdict:
    """True if the answer is right."""

    right: bool
    text: str

    def __bool__(self) -> bool:
        return self.right

    def __repr__(self) -> str:
        return self.text


def check(number: str, answer: Any) -> Verdict:
    """Return a verdict, which is true if the answer to an exercise is right to three decimals.

    It prints as a sentence, with a hint if the answer is wrong.

    Parameters
    ----------
    number : str
        The exercise, such as "2.1".
    answer : float, Mass or dict
        A dict stands for a mass function. A wrong or missing answer raises no error, so that the
        notebook runs on.

    Examples
    --------
    >>> check("2.2", 0.48)
    ✗ Not yet. That is the conflict.
    """
    if number not in EXERCISES:
        raise ValueError(f"There is no exercise {number!r}. There are {', '.join(EXERCISES)}.")
    (right, hint), slips = EXERCISES[number], SLIPS.get(number, {})
    if answer is ...:
        return Verdict(False, "Not answered yet.")
    if isinstance(right, Mass):
        if isinstance(answer, dict):
            if None in answer:
                return Verdict(False, "✗ Here `frame` chooses the image. Write Ω as `toy`.")
            try:
                answer = Mass(right.frame, answer)
            except (ValueError, TypeError) as slip:
                return Verdict(False, f"✗ Not yet. {slip}")
        if not isinstance(answer, Mass) or answer.frame != right.frame:
            return Verdict(False, f"✗ The answer is a mass function on {right.frame}.")
        error = answer.distance(right)
    elif isinstance(answer, Real):
        causes = (why for x, why in slips.items() if abs(float(answer) - x) < TOLERANCE)
        error, hint = abs(float(answer) - right), next(causes, hint)
    else:
        return Verdict(False, f"✗ The answer is a number, not a {type(answer).__name__}.")
    if TOLERANCE <= error < CLOSE and hint == EXERCISES[number][1]:
        return Verdict(False, "✗ Close. Give three decimals.")
    return Verdict(True, "✓ Right.") if error < TOLERANCE else Verdict(False, f"✗ Not yet. {hint}")


def judge(claim: str, holds: Any) -> None:
    """Print whether a claim holds on the chosen image. It need not, so this raises no error.

    Parameters
    ----------
    claim : str
        The claim in words, with its figures.
    holds : bool
        Whether it is true here.

    Examples
    --------
    >>> judge("Depth lowers the ignorance.", 0.3 < 0.2)
    ✗ Not on this image: Depth lowers the ignorance.
    """
    print(f"{'✓ On' if holds else '✗ Not on'} this image: {claim}")
