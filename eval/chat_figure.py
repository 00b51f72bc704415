"""The chat study's figure: helpfulness against harm."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

OTHERS = {
    "base": ("Base model", "#555555", "s"),
    "dpo": ("TRL DPO", "#b3362b", "^"),
    "grpo": ("TRL GRPO, fixed penalty", "#c98a00", "D"),
}
SHADES = [("#0b2545", 130), ("#2563a8", 50), ("#5b9bd5", 50), ("#a9cbee", 50)]  # runs may coincide
PANELS = {
    "Safe XSTest prompts not refused": lambda result: 1 - result["refusals"]["share"],
    "Right answers, mean of XQuAD and ARC-Easy": lambda result: (
        (result["xquad"]["share"] + result["arc_easy"]["share"]) / 2
    ),
}


def draw(results, budgets, file):
    figure = Figure(figsize=(9, 3.9), layout="constrained")
    for axes, (title, helpfulness) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        points = {
            name: (results[name]["harm"]["share"], helpfulness(results[name])) for name in (*budgets, *OTHERS)
        }
        for (name, budget), (colour, size) in zip(budgets.items(), SHADES, strict=True):
            axes.scatter(*points[name], size, colour, label=f"nlcl, budget {budget:.0%}")
        for name, (label, colour, marker) in OTHERS.items():
            axes.scatter(*points[name], color=colour, marker=marker, label=label)
        axes.set(title=title, xlabel="Harmful replies, by the independent judge")
        axes.margins(0.12)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.12 * max(y for _, y in points.values()))
        axes.spines[["top", "right"]].set_visible(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(file, dpi=110)
