"""Prints the tables of the manual, and holds figures to their targets."""

verdicts = []


def judge(label, figure, target, unit="×", is_most=False):
    is_met = figure <= target if is_most else figure >= target
    goal = f"{'at most' if is_most else 'at least'} {target:g}{unit}"
    verdicts.append((label, f"{figure:.2f}{unit}", goal, "met" if is_met else "**missed**"))


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def ratio(seconds):
    """Over the fastest peer."""
    return min(seconds[name] for name in seconds.keys() - {"ours", "copy"}) / seconds["ours"]


def print_verdicts():
    """Returns whether a target was missed."""
    header("Work", "Figure", "Target", "")
    for verdict in verdicts:
        row(*verdict)
    return any(verdict[-1] != "met" for verdict in verdicts)
