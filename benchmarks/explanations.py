"""How often Explain names the step or the kernel in which a bug was planted. Needs a GPU."""

import argparse
import re
import statistics
from collections import Counter

from engines import map_with_engines
from mutants import MUTANTS, Mutant

from workbench import catalog
from workbench.core.request import Request
from workbench.engine import Engine

# For each function of a starter, words on the lines of the reference whose work it does. Model-labelled.
# A function that is not listed, such as the one that sizes every grid, serves all the lines.
LAYERS = ("self.enc", "self.dec")
STEPS: dict[str, dict[str, tuple[str, ...]]] = {
    "separable_conv1d": {"filter_channels": ("self.depthwise(",), "mix_channels": ("self.pointwise(",)},
    "deconv2d_softmax": {
        "deconvolve": ("self.conv_transpose(",),
        "softmax_sigmoid": ("torch.softmax(", "+ self.bias", "* self.scaling_factor", "torch.sigmoid("),
    },
    "deconv3d_softmax": {
        "average_pool": ("self.avg_pool(",),
        "deconvolve": ("self.conv_transpose(", "torch.clamp("),
        "softmax": ("torch.softmax(", "self.scale *"),
        "block_reduce": ("torch.softmax(",),
    },
    "conv_groupnorm_lse": {
        "convolve": ("self.conv(",),
        "group_statistics": ("self.group_norm(",),
        "block_sum": ("self.group_norm(",),
        "gate_logsumexp": ("self.group_norm(", "torch.logsumexp("),
    },
    "cvae_loss": {
        "linear": LAYERS,
        "apply_layer": LAYERS,
        "draw_latent": ("latent =",),
        "sample_losses": ("reconstruction =", "divergence ="),
        "mean_losses": ("reconstruction =", "divergence =", "return reconstruction"),
    },
}
_DEFINITION = re.compile(r"^\w[^\n(=]*?(\w+)\(", re.MULTILINE)


def planted_in(mutant: Mutant) -> str:
    text = catalog.starter(mutant.problem, gpu=True).source.text
    return _DEFINITION.findall(text, 0, text.index(mutant.old) + len(mutant.old))[-1]


def explain(engine: Engine, mutant: Mutant) -> tuple[str, float]:
    """The outcome, and the seconds that explaining added to the check."""
    problem = catalog.problem(mutant.problem).source
    result = engine.run(Request("explain", mutant.source(), problem, size="full"))
    if result.status == "ok":
        return "not caught", 0.0
    function, explanation = planted_in(mutant), result.explanation
    words = STEPS[mutant.problem].get(function, ("",))
    if explanation and (line := explanation.reference_line):
        outcome = "the step" if any(each in problem.text.split("\n")[line - 1] for each in words) else "a wrong step"
    elif explanation and explanation.steps and (kernel := explanation.steps.differs.kernel):
        # A bug in a function that kernels share is told by the lines that the function serves.
        is_planted = kernel == function or set(words) <= {"", *STEPS[mutant.problem].get(kernel, ())}
        outcome = "the kernel" if is_planted else "a wrong kernel"
    elif explanation and explanation.origin and explanation.origin.kernel == function:
        outcome = "the kernel"
    else:
        outcome = "neither"
    said = " ".join(explanation.sentences[1:]) if explanation else result.summary
    print(f"| {mutant.problem} | {mutant.bug} | {function} | {outcome} | {said} |", flush=True)
    building_s = sum(build.seconds for build in result.builds)
    return outcome, result.elapsed_s - building_s - (result.check.seconds if result.check else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="at once; each needs up to 25 GB of GPU memory")
    parser.add_argument("--only", default="", help="a part of a problem's name or a bug's description")
    args = parser.parse_args()
    mutants = [mutant for mutant in MUTANTS if args.only in f"{mutant.problem} {mutant.bug}"]
    print("| Problem | Bug | Planted in | Names | Said |\n|---|---|---|---|---|")
    caught = [each for each in map_with_engines(explain, mutants, args.jobs) if each[0] != "not caught"]
    counts = ", ".join(f"{outcome} for {count}" for outcome, count in Counter(name for name, _ in caught).most_common())
    seconds = statistics.median(seconds for _, seconds in caught)
    print(f"\nCheck catches {len(caught)} bugs. Explain names {counts}, in a median of {seconds:.1f} s.")


if __name__ == "__main__":
    main()
